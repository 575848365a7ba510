//! A master is shut down in good order, and comes back.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Scenario, sample, saving};
use crate::cluster::{CHECKPOINTER, Cluster, Role, Start};
use crate::wait;

pub(super) fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("shutdown_plain", Start::Pivoted, plain).soak(),
        Scenario::new("shutdown_graceful", Start::Pivoted, graceful).soak(),
        // The API outlasts the node's pods, and so hears that they have ended.
        Scenario::new("shutdown_one_of_three", Start::Pivoted, graceful).three_masters().soak(),
        Scenario::new("shutdown_slow", Start::SelfHosted, slow).soak(),
        Scenario::new("shutdown_of_a_replica", Start::Installed, replica).soak(),
    ]
}

/// A pod that is on trial answers SIGTERM with an error, which the runtime still shows after the boot.
fn plain(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    sample::create_daemon_set(cluster, "sample", |_| {})?;
    cluster.roll_out("sample", |container| {
        container["command"] = json!(["sh", "-c", "trap 'exit 1' TERM; sleep inf & wait"]);
    })?;
    node.wait_for_status("sample", "is on trial", |it| {
        it.active.is_some() && it.active != it.last_known_good
    })?;
    node.shut_down()?;
    come_back(cluster)
}

fn graceful(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    begin(cluster)?;
    node.wait_until_kubelet_allows_shutdown()?;
    ensure!(node.containers().is_empty(), "the kubelet has left {:?}", node.containers());
    node.shut_down()?;
    come_back(cluster)
}

/// The daemon is among the last to stop. Until then it sees a parent gone, and no checkpoint admitted.
fn slow(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    // One loses its pod to its controller. The other's stays, so its checkpoint is activated.
    sample::create_daemon_set(cluster, "sample", |_| {})?;
    sample::create(cluster, "bare", "old")?;
    node.wait_for_status("bare", "is proven", |it| it.last_known_good.is_some())?;
    let mut lingering = sample::pod("lingering");
    lingering["metadata"]["annotations"].take();
    lingering["spec"]["terminationGracePeriodSeconds"] = 600.into();
    lingering["spec"]["containers"][0]["command"] = json!(["sleep", "infinity"]);
    cluster.apply(&[sample::secret("lingering", ""), lingering, sample::secret("bare", "new")])?;
    node.wait_for("lingering", Role::Parent)?;
    node.wait_for_status("bare", "has a new revision", |it| it.assigned != it.last_known_good)?;

    begin(cluster)?;
    node.wait_for_status("bare", "stands in", |it| it.state == "standingIn")?;
    wait::throughout(cluster.handover_timeout() * 2, "nothing is blamed or erased", || {
        ensure!(node.stored("sample").is_some(), "the checkpoint is gone");
        node.status()?.blames_nothing()
    })?;
    node.kill(&node.only("lingering", Role::Parent)?)?;
    node.wait_until_kubelet_allows_shutdown()?;
    node.shut_down()?;
    node.power_on()?;
    wait::until("the newest revision stands in", || {
        ensure!(node.only("bare", Role::Checkpoint)?.read(sample::SECRET_FILE)? == "new");
        Ok(())
    })?;
    cluster.insist("delete pod/bare")?;
    node.wait_for("sample", Role::Parent)?;
    cluster.wait_until_at_rest()
}

/// The pod stays in the API when it has ended, whatever becomes of the replica that it was.
fn replica(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    sample::create_deployment(cluster, "sample")?;
    begin(cluster)?;
    node.wait_until_kubelet_allows_shutdown()?;
    node.shut_down()?;
    come_back(cluster)?;
    node.wait_for("sample", Role::Parent)?;

    cluster.kubectl("scale deployment/sample --replicas 0")?;
    saving::wait_until_erased(node, "sample")?;
    ensure!(!cluster.list("pods -l app=sample")?.is_empty(), "no pod was left behind");
    node.wait_for_none("sample")
}

fn begin(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    node.enable_graceful_shutdown()?;
    // A kubelet that has just started would stop only the pods that it has heard of.
    wait::until("the kubelet knows its pods again", || {
        let pods = cluster.kubectl(&format!("get --raw /api/v1/nodes/{}/proxy/pods", node.name))?;
        let pods: Value = serde_json::from_str(&pods)?;
        let pods = pods["items"].as_array().context("no list of pods")?;
        let is_known = |name: &String| pods.iter().any(|pod| pod["metadata"]["name"] == *name);
        ensure!(node.containers().iter().all(|it| is_known(&it.pod)), "it has {}", pods.len());
        Ok(())
    })?;
    node.announce_shutdown()
}

fn come_back(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    node.power_on()?;
    wait::until("the static copy runs", || node.running(CHECKPOINTER, Role::Checkpoint))?;
    node.status()?.blames_nothing()?;
    cluster.wait_until_at_rest()?;
    cluster.wait_until_pods_are_scheduled()
}
