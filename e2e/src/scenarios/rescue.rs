//! The runbook, run as it is written, and the rescue commands.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::manual::Section;
use super::{Scenario, sample};
use crate::cluster::{APISERVER, CHECKPOINTER, Cluster, Role, STORE, Start};
use crate::image::{self, Image};
use crate::install::CONTROL_PLANE;
use crate::shell::{self, Run};
use crate::wait;

pub(super) fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("rescue_export_and_purge", Start::Installed, export_and_purge),
        Scenario::new("runbook_expired_certificate", Start::SelfHosted, expired_certificate)
            .tidy()
            .soak(),
        Scenario::new("runbook_harmful_change", Start::SelfHosted, harmful_change).tidy().soak(),
        Scenario::new("runbook_no_daemon", Start::SelfHosted, no_daemon).tidy().soak(),
    ]
}

fn harmful_change(cluster: &Cluster) -> Result<()> {
    // It passes every probe, and leaves no way to undo it.
    const FLAG: &str = "--runtime-config=apps/v1=false";
    let node = cluster.node();
    let mut runbook = Section::open(cluster, "A change broke the API")?;
    let good = node.workload(APISERVER)?.last_known_good;
    cluster.roll_out_flag(APISERVER, FLAG)?;
    node.wait_for_status(APISERVER, "is proven anew", |w| w.last_known_good != good)?;
    cluster.wait_until_parent_serves(APISERVER)?;
    ensure!(cluster.kubectl("get --raw /apis/apps/v1/daemonsets").is_err(), "it did no harm");

    let output = runbook.step()?;
    ensure!(output.contains(&format!("added \"{FLAG}\"")), "history does not show the flag");
    ensure!(node.running(APISERVER, Role::Checkpoint)?.revision == good);
    ensure!(node.workload(APISERVER)?.reason() == Some("Pinned"));
    runbook.last_step()?;
    cluster.wait_until_settled()?;
    ensure!(!node.only(APISERVER, Role::Parent)?.has_flag(FLAG));
    Ok(())
}

fn no_daemon(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let mut runbook = Section::open(cluster, "Nothing starts after a reboot")?;
    node.remove_image(image::CHECKPOINTER)?;
    node.power_cycle()?;
    wait::until("the kubelet is up", || node.sh("curl -fs 127.0.0.1:10248/healthz"))?;
    node.wait_for("etcd", Role::Static)?;
    ensure!(node.containers().len() == 1, "{:?}", node.containers());

    runbook.step()?;
    cluster.api_ready()?;
    node.running(APISERVER, Role::Checkpoint)?;
    ensure!(node.copies(CHECKPOINTER).is_empty());
    node.import(&Image::checkpointer(image::CHECKPOINTER, cluster.binary()))?;
    wait::until("the checkpointer runs", || node.running(CHECKPOINTER, Role::Parent))?;
    runbook.last_step()?;
    cluster.wait_until_settled()
}

fn expired_certificate(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let mut runbook = Section::open(cluster, "A certificate has expired")?;
    let expired = node.sh("cd /etc/kubernetes/pki
         openssl x509 -x509toreq -in apiserver.crt -key apiserver.key -copy_extensions copyall |
           openssl x509 -req -copy_extensions copyall -CA ca.crt -CAkey ca.key -set_serial 1 -days 0")?;
    let earlier = node.workload(APISERVER)?.assigned;
    let patch = json!({"stringData": {"tls.crt": expired}}).to_string();
    cluster.kubectl_command("patch secret/kube-apiserver --patch-file=/dev/stdin").feed(&patch)?;
    let spoilt = node.wait_for_status(APISERVER, "is saved", |w| w.assigned != earlier)?.assigned;
    // Any change to the pod makes the kubelet refresh its volumes, and the apiserver reloads them.
    cluster.kubectl("annotate pods -l component=kube-apiserver refresh=now --overwrite")?;
    wait::until("clients refuse the apiserver", || {
        let refusal = cluster.kubectl("get --raw /version").err().context("it is accepted")?;
        ensure!(refusal.to_string().contains("expired"), "{refusal}");
        Ok(())
    })?;
    ensure!(!node.status()?.safe_to_reboot);

    runbook.step()?;
    // The export is of the last known good, whose certificate would by now have expired too.
    node.write("/etc/kubernetes/rescue/files/volumes/tls/tls.crt", &expired)?;
    runbook.step()?;
    runbook.step()?;
    wait::until("clients accept the exported apiserver", || cluster.kubectl("get --raw /readyz"))?;
    node.running(APISERVER, Role::Static)?;
    ensure!(node.active_revisions(APISERVER).is_empty(), "the daemon did not stand down");

    runbook.step()?;
    let renewed = node.read("/etc/kubernetes/pki/apiserver.crt")?;
    node.wait_for_status(APISERVER, "is saved again", |w| w.assigned != spoilt)?;
    let history = node.checkpointer("history kube-apiserver")?.stdout;
    ensure!(history.contains("Secret kube-apiserver, key tls.key: changed"), "{history}");
    runbook.last_step()?;
    cluster.wait_until_settled()?;
    ensure!(node.only(APISERVER, Role::Parent)?.read("/tls/tls.crt")? == renewed);
    Ok(())
}

fn export_and_purge(cluster: &Cluster) -> Result<()> {
    const EXPORTED: &str = "/etc/kubernetes/manifests/sample.yaml";
    let node = cluster.node();
    let run = |words: &str| node.command(CHECKPOINTER).words(words).run();
    let mut pod = sample::pod("sample");
    let from_secret = json!({"secretKeyRef": {"name": "sample", "key": "value"}});
    pod["spec"]["containers"][0]["env"] = json!([{"name": "VALUE", "valueFrom": from_secret}]);
    cluster.apply(&[sample::secret("sample", "sample-value"), pod])?;
    node.wait_for("sample", Role::Parent)?;
    node.wait_for_status("sample", "is saved", |w| w.assigned.is_some())?;
    let runbook = Section::open(cluster, "The node is leaving")?;

    run("rollback sample")?;
    node.running("sample", Role::Checkpoint)?;
    let refusal = node.checkpointer("purge --yes")?;
    ensure!(!refusal.success && refusal.stderr.contains("stands in"), "{refusal:?}");

    run("export sample --to /var/lib/exported")?;
    node.write(EXPORTED, node.read("/var/lib/exported/sample.yaml")?)?;
    let exported = wait::until("the export takes the checkpoint's place", || {
        ensure!(node.running("sample", Role::Checkpoint).is_err(), "the checkpoint runs");
        node.running("sample", Role::Static)
    })?;

    runbook.last_step()?;
    wait::throughout(cluster.pace().grace_period(), "nothing comes back", || {
        let left = shell::files_under(node.path(STORE));
        ensure!(left.is_empty(), "the store has {left:?}");
        ensure!(node.manifests().len() == CONTROL_PLANE.len() + 2, "{:?}", node.manifests());
        node.only(CHECKPOINTER, Role::Parent).map(drop)
    })?;
    ensure!(shell::files_containing(node.path("/etc/kubernetes"), "sample-value").is_empty());
    let said = cluster.get("node/n1")?.to_string();
    ensure!(!said.contains("PodCheckpointsReady"), "the Node still has our condition");

    node.kill(&exported)?;
    wait::until("the export starts again with no store", || {
        let again = node.running("sample", Role::Static)?;
        ensure!(again.id != exported.id && again.read(sample::SECRET_FILE)? == "sample-value");
        ensure!(shell::read(again.process.join("environ"))?.contains("VALUE=sample-value"));
        Ok(())
    })
}
