//! `pivot` and `unpivot`, on kubeadm's own manifests.

mod commands;
mod installer;
mod interruptions;
mod kubeadm;
mod masters;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use self::commands::{
    BACKUPS, PIVOT, has_no_parent, has_no_pivoted_daemon_set, self_hosted, wait_until_static,
};
pub(crate) use self::commands::{Running, measure, refused, run};
pub(super) use self::installer::to_deployments;
use super::{Scenario, changes, manual};
use crate::cluster::{APISERVER, CHECKPOINTER, Cluster, Role, SCHEDULER, STORE, Start, manifest};
use crate::install::CONTROL_PLANE;
use crate::{image, shell, wait};

const FLAG: &str = "--max-requests-inflight=321";
pub(super) const SECRET: &str = "a-value-for-root-alone";

pub(super) fn scenarios() -> Vec<Scenario> {
    let installed = |name, run| Scenario::new(name, Start::Installed, run);
    vec![
        Scenario::new("pivot_installs_the_checkpointer", Start::Static, installs).soak(),
        Scenario::new("pivot_quick_start", Start::Static, quick_start).soak(),
        installed("pivot_bad_installer", installer::cannot_start).tidy(),
        installed("pivot_there_and_back", there_and_back),
        installed("pivot_good_installer", installer::own_workloads).soak(),
        installed("pivot_interrupted", interruptions::interrupted).tidy().soak(),
        Scenario::new("pivot_back_interrupted", Start::SelfHosted, interruptions::way_back)
            .tidy()
            .soak(),
        installed("pivot_killed_at_each_step", interruptions::killed).tidy().soak(),
        installed("pivot_power_cut_at_each_step", interruptions::power_cuts).tidy().soak(),
        installed("pivot_three_masters", masters::in_turn).three_masters().soak(),
    ]
}

fn there_and_back(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let originals = CONTROL_PLANE.map(|name| node.read(&manifest(name)).unwrap_or_default());
    // Found by content, not by name.
    node.sh("cd /etc/kubernetes/manifests; mv kube-scheduler.yaml 30-third; sync .")?;
    node.wait_for(SCHEDULER, Role::Static)?;
    measure(cluster, "pivot")?;
    ensure!(node.status()?.safe_to_reboot, "{:?}", node.status()?);
    node.power_cycle()?;
    cluster.wait_until_settled()?;
    self_hosted(node)?;
    ensure!(node.read(&format!("{BACKUPS}/{APISERVER}.yaml"))? == originals[0]);

    let before = changeable(cluster)?;
    run(node, "pivot")?;
    ensure!(changeable(cluster)? == before, "a second pivot changed something");

    give_scheduler_a_secret(cluster)?;
    changes::good_flag(cluster, FLAG)?;
    cluster.wait_until_settled()?;
    edit_schedulers_secret(cluster)?;
    measure(cluster, "unpivot")?;
    has_no_parent(cluster, node)?;
    has_no_pivoted_daemon_set(cluster)?;
    ensure!(cluster.list("validatingadmissionpolicies")?.is_empty(), "the policy is left");

    cluster.kubectl("delete daemonset/pod-checkpointer")?;
    node.wait_for_none(CHECKPOINTER)?;
    ensure!(shell::files_under(node.path(STORE)).is_empty(), "the store is not empty");
    node.power_cycle()?;
    wait_until_static(cluster)?;
    ensure!(node.only(APISERVER, Role::Static)?.has_flag(FLAG), "the flag is lost");
    let scheduler = node.only(SCHEDULER, Role::Static)?;
    ensure!(scheduler.read("/secret/key")? == SECRET);
    ensure!(scheduler.read("/secret/later")? == SECRET, "the edit of the Secret is lost");
    wait::until("the scheduler has its variable", || {
        ensure!(shell::read(scheduler.process.join("environ"))?.contains(SECRET));
        Ok(())
    })?;
    node.has_only_kubeadms_manifests()?;
    ensure!(shell::files_containing(node.path("/etc/kubernetes/manifests"), SECRET).is_empty());
    for (name, original) in CONTROL_PLANE.iter().zip(originals) {
        let metadata = |yaml: &str| -> Result<Value> {
            Ok(serde_saphyr::from_str::<Value>(yaml)?["metadata"].take())
        };
        let (old, new) = (metadata(&original)?, metadata(&node.read(&manifest(name))?)?);
        let same = ["name", "namespace", "labels", "annotations"].map(|f| old[f] == new[f]);
        ensure!(same == [true; 4], "{old} became {new}");
        ensure!(!node.read(&manifest(name))?.contains("port-sharing"), "{name} shares its port");
        ensure!(!node.read(&manifest(name))?.contains("preStop"), "{name} has the hook");
    }
    Ok(())
}

/// What a pivot could touch.
fn changeable(cluster: &Cluster) -> Result<Value> {
    let node = cluster.node();
    let mut containers: Vec<String> = node.containers().into_iter().map(|c| c.id).collect();
    containers.sort();
    Ok(json!([
        cluster.kubectl("get daemonsets -o jsonpath={.items[*].metadata['uid','generation']}")?,
        cluster.get("node/n1")?["metadata"]["labels"],
        node.manifests(),
        shell::files_under(node.path(PIVOT)),
        containers,
    ]))
}

pub(super) fn give_scheduler_a_secret(cluster: &Cluster) -> Result<()> {
    let metadata = json!({"name": "extra"});
    let data = json!({"key": SECRET});
    cluster.apply(&[
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
    ])?;
    let patch = json!({"spec": {"template": {"spec": {
        "volumes": [{"name": "extra", "secret": {"secretName": "extra"}}],
        "containers": [{
            "name": SCHEDULER,
            "volumeMounts": [{"name": "extra", "mountPath": "/secret"}],
            "env": [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "extra", "key": "key"}}}],
        }],
    }}}});
    cluster.kubectl(&format!("patch daemonset/{SCHEDULER} --patch {patch}"))?;
    wait::until("the scheduler runs with its Secret", || {
        cluster.node().only(SCHEDULER, Role::Parent)?.read("/secret/key")
    })?;
    Ok(())
}

/// Under the running pod, so the revision that has the edit is not the one that it started with.
fn edit_schedulers_secret(cluster: &Cluster) -> Result<()> {
    let patch = json!({"stringData": {"later": SECRET}});
    cluster.kubectl(&format!("patch secret/extra --patch {patch}"))?;
    cluster.node().wait_for_status(SCHEDULER, "is saved anew", |w| w.assigned != w.active)?;
    Ok(())
}

fn installs(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let before = changeable(cluster)?;
    refused(node, "pivot", "--image")?;
    let pivot = format!("pivot --image {}", image::CHECKPOINTER);
    let plan = node.sh(&format!("KUBECONFIG= {CHECKPOINTER} {pivot} --dry-run"))?;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&plan).context("the plan is not YAML")?;
    ensure!(objects.len() == 4 && plan.matches("# Move ").count() == 3, "{plan}");
    ensure!(changeable(cluster)? == before, "a refusal or a dry run changed something");

    measure(cluster, &pivot)?;
    self_hosted(node)?;
    node.power_cycle()?;
    cluster.wait_until_parent_serves(APISERVER)?;
    wait::until("the control plane is self-hosted", || self_hosted(node))?;
    kubeadm::behaves_as_the_manual_says(cluster)
}

/// The README's first block. The harness has built the image, and given the node the binary.
fn quick_start(cluster: &Cluster) -> Result<()> {
    const STAND_INS: &str = r#"make() { :; }; scp() { :; }
        ssh() { env -u CONTAINERD_NAMESPACE -u KUBECONFIG "${@:2}"; }"#;
    let (node, block) = (cluster.node(), manual::blocks(manual::README)[0]);
    node.sh(&format!("ctr images rm --sync {}", image::CHECKPOINTER))?;
    let archive = std::fs::read(cluster.checkpointer_archive()?)?;
    node.write("/var/lib/dist/pod-checkpointer.tar", archive)?;
    wait::note(node.sh(&format!("cd /var/lib\n{STAND_INS}\n{block}"))?);
    ensure!(node.status()?.safe_to_reboot, "{:?}", node.status()?);
    node.power_cycle()?;
    wait::until("the control plane is self-hosted", || self_hosted(node))
}
