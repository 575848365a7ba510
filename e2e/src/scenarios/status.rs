//! What an operator sees: the command, the Node, Events and metrics must all tell the same truth.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Scenario, sample};
use crate::cluster::{APISERVER, CHECKPOINTER, Cluster, Node, OPT_IN, Role, Service, Start};
use crate::install::CONTROL_PLANE;
use crate::shell::Run;
use crate::wait;

const ANNOTATION: &str = "pod-checkpointer/status";
const CONDITION: &str = "PodCheckpointsReady";
const ADMIN: &str = "/etc/kubernetes/admin.conf";

pub(super) fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("status_of_a_control_plane", Start::SelfHosted, control_plane).tidy(),
        Scenario::new("status_follows_the_node", Start::Installed, follows_the_node),
        Scenario::new("status_is_repaired", Start::Installed, is_repaired).soak(),
    ]
}

fn control_plane(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let table = node.command(CHECKPOINTER).words("status --wait 2m").run()?;
    ensure!(table.starts_with("NAMESPACE") && table.ends_with("\nSafe to reboot.\n"), "{table}");
    cluster.kubectl(&format!("wait node/n1 --for=condition={CONDITION} --timeout=2m"))?;
    let status = all_agree(cluster, &[])?;

    // kubeadm's certificates, in a Secret, in files and in kubeconfigs, last a year.
    ensure!(status["kubeletCertificateExpiry"].is_string(), "{status}");
    for name in CONTROL_PLANE {
        ensure!(workload(&status, name)?["certificateExpiry"].is_string(), "{status}");
    }

    let plugin = node.sh(&format!(
        "folder=$(mktemp -d /run/plugin.XXXX)
         ln -s $(command -v {CHECKPOINTER}) $folder/kubectl-checkpoints
         PATH=$folder:$PATH KUBECONFIG={ADMIN} kubectl checkpoints --wait 2m"
    ))?;
    let rows = plugin.lines().filter(|line| line.starts_with("n1 "));
    ensure!(rows.count() >= 4 && plugin.ends_with("Every node is safe to reboot.\n"), "{plugin}");
    wait::note(format!("kubectl checkpoints says\n{plugin}"));
    Ok(())
}

fn follows_the_node(cluster: &Cluster) -> Result<()> {
    all_agree(cluster, &[])?;
    pods_that_would_not_come_back(cluster)?;
    events_outlast_an_outage(cluster)?;
    a_dead_daemon_is_not_safe(cluster)?;

    cluster.kubectl(&format!("delete daemonset/{CHECKPOINTER}"))?;
    cluster.node().wait_for_none(CHECKPOINTER)?;
    let object = cluster.get("node/n1")?;
    ensure!(object["metadata"]["annotations"][ANNOTATION].is_null(), "the annotation stays");
    ensure!(condition(&object).is_err(), "the condition stays");
    let all = cluster.node().checkpointer(&format!("status -A --kubeconfig {ADMIN}"))?;
    ensure!(!all.success && all.stdout.contains("NoStatus"), "{all:?}");
    Ok(())
}

fn pods_that_would_not_come_back(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    sample::create(cluster, "expiring", &certificate(node, 10)?)?;
    sample::create(cluster, "expired", &certificate(node, -1)?)?;
    let mut essential = sample::pod("essential");
    essential["metadata"]["annotations"]["pod-checkpointer/essential"] = "true".into();
    let mut refused = sample::pod("refused");
    refused["spec"]["volumes"] = json!([{"name": "secret", "csi": {"driver": "example.com"}}]);
    cluster.apply(&[sample::secret("essential", "value"), essential, refused])?;

    let status = all_agree(cluster, &["CertificateExpired", "NotSaved", "TokenBound"])?;
    ensure!(words(&status["warnings"]) == ["CertificateExpiring"], "{status}");
    for (pod, reason) in [("essential", "Saved"), ("essential", "Proven"), ("refused", "Refused")] {
        wait_for_event(cluster, pod, reason)?;
    }
    cluster.kubectl(&format!("annotate pods expired essential refused {OPT_IN}-"))?;
    all_agree(cluster, &[]).map(drop)
}

fn events_outlast_an_outage(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let parent = node.wait_for("expiring", Role::Parent)?;
    node.stop(Service::Kubelet)?;
    node.kill(&node.running(APISERVER, Role::Static)?)?;
    node.kill(&parent)?;
    node.wait_for_status("expiring", "is activated", |w| w.state == "standingIn")?;
    ensure!(cluster.api_ready().is_err(), "there is no outage");
    node.start(Service::Kubelet)?;
    cluster.wait_for_api()?;
    wait_for_event(cluster, "expiring", "Activated")?;
    wait_for_event(cluster, "expiring", "HandedOver")?;
    wait_for_event(cluster, "expired", "Erased")?;
    all_agree(cluster, &[]).map(drop)
}

fn a_dead_daemon_is_not_safe(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    node.stop(Service::Kubelet)?;
    node.kill(&node.running(CHECKPOINTER, Role::Checkpoint)?)?;
    all_agree(cluster, &["StaticCopyNotRunning"])?;
    node.kill(&node.running(CHECKPOINTER, Role::Parent)?)?;
    wait::until("status says that the daemon has died", || {
        let status = local_status(node)?;
        ensure!(words(&status["reasons"]) == ["NoDaemon", "StaticCopyNotRunning"], "{status}");
        ensure!(workload(&status, CHECKPOINTER)?["servedBy"] == "none", "{status}");
        ensure!(workload(&status, "expiring")?["servedBy"] == "parent", "{status}");
        Ok(())
    })?;
    node.start(Service::Kubelet)?;
    node.command(CHECKPOINTER).words("status --wait 2m").run().map(drop)
}

fn is_repaired(cluster: &Cluster) -> Result<()> {
    cluster.wait_until_at_rest()?;
    all_agree(cluster, &[])?;
    let loss = json!({
        "metadata": {"annotations": {ANNOTATION: null}},
        "status": {"conditions": [{"type": CONDITION, "$patch": "delete"}]},
    });
    let patch = "patch node/n1 --subresource=status -o json -p";
    let object = cluster.kubectl_command(patch).arg(loss.to_string()).run()?;
    ensure!(condition(&serde_json::from_str(&object)?).is_err(), "the condition is not lost");
    all_agree(cluster, &[])?;

    let written = condition(&cluster.get("node/n1")?)?.clone();
    wait::throughout(std::time::Duration::from_secs(40), "it is not written again", || {
        ensure!(*condition(&cluster.get("node/n1")?)? == written);
        Ok(())
    })
}

/// Waits until the command gives just these reasons, and the Node and the metrics say the same.
fn all_agree(cluster: &Cluster, reasons: &[&str]) -> Result<Value> {
    wait::until(&format!("the command, the Node and the metrics all say {reasons:?}"), || {
        let status = local_status(cluster.node())?;
        ensure!(words(&status["reasons"]) == reasons, "{status}");
        ensure!(status["safeToReboot"] == reasons.is_empty(), "{status}");

        let object = cluster.get("node/n1")?;
        let annotation = object["metadata"]["annotations"][ANNOTATION].as_str().unwrap_or("null");
        ensure!(serde_json::from_str::<Value>(annotation)? == status, "{annotation} != {status}");
        let condition = condition(&object)?;
        ensure!((condition["status"] == "True") == reasons.is_empty(), "{condition}");

        let metrics = cluster.node().sh("curl -fsS 127.0.0.1:10271/metrics")?;
        let verdict = format!("pod_checkpointer_safe_to_reboot {}\n", u8::from(reasons.is_empty()));
        let counts = |reason| metrics.contains(&format!("unsafe_reasons{{reason=\"{reason}\"}}"));
        ensure!(metrics.contains(&verdict) && reasons.iter().all(counts), "{metrics}");
        Ok(status)
    })
}

fn local_status(node: &Node) -> Result<Value> {
    let outcome = node.checkpointer("status -o json")?;
    serde_json::from_str(&outcome.stdout).with_context(|| format!("{outcome:?}"))
}

fn wait_for_event(cluster: &Cluster, pod: &str, reason: &str) -> Result<()> {
    wait::until(&format!("{pod} has the Event {reason}"), || {
        let selector = format!("involvedObject.name={pod},reason=Checkpoint{reason}");
        ensure!(!cluster.list(&format!("events --field-selector {selector}"))?.is_empty());
        Ok(())
    })
}

fn certificate(node: &Node, days: i32) -> Result<String> {
    node.sh(&format!(
        "openssl genpkey -algorithm ed25519 -out /run/sample.key
         openssl x509 -new -key /run/sample.key -subj /CN=sample -days {days}"
    ))
}

fn words(findings: &Value) -> Vec<&str> {
    let findings = findings.as_array().into_iter().flatten();
    let mut words: Vec<_> = findings.filter_map(|finding| finding["reason"].as_str()).collect();
    words.sort_unstable();
    words
}

fn workload<'a>(status: &'a Value, name: &str) -> Result<&'a Value> {
    let mut workloads = status["workloads"].as_array().into_iter().flatten();
    workloads.find(|w| w["name"] == name).with_context(|| format!("status does not list {name}"))
}

fn condition(node: &Value) -> Result<&Value> {
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|c| c["type"] == CONDITION).context("the Node has no such condition")
}
