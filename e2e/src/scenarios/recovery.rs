//! A self-hosted control plane comes back by itself.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Scenario;
use crate::cluster::{APISERVER, CONTROLLER_MANAGER, Cluster, Role, Service, Start};
use crate::install::CONTROL_PLANE;
use crate::shell::Run;
use crate::wait;

const PARENTS: &str = "pods -l tier=control-plane,component!=etcd";
const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

pub(super) fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("recovery_power_cut", Start::SelfHosted, power_cut).tidy(),
        Scenario::new("recovery_all_pods_deleted", Start::SelfHosted, all_pods_deleted).tidy(),
        Scenario::new("recovery_kubelet_without_api", Start::SelfHosted, kubelet_without_api)
            .tidy(),
        Scenario::new("recovery_graceful_shutdown", Start::SelfHosted, graceful_shutdown)
            .tidy()
            .soak(),
    ]
}

/// How a self-hosted node came back from a power cut.
pub(crate) struct Recovery {
    pub(crate) to_ready_api: Duration,
    /// Until every one of the control plane's serves.
    pub(crate) to_serving_parents: Duration,
    pub(crate) away_in_handover: Duration,
}

/// Cuts the power, and gives the time from power-on to a ready API.
pub(crate) fn reboot(cluster: &Cluster) -> Result<Duration> {
    let start = cluster.node().power_cycle()?;
    cluster.wait_for_api()?;
    Ok(start.elapsed())
}

pub(crate) fn recover(cluster: &Cluster) -> Result<Recovery> {
    let to_ready_api = reboot(cluster)?;
    let (api, ready) = (cluster.watch_api(), Instant::now());
    wait::until("every parent serves", || {
        let status = cluster.node().status()?;
        ensure!(status.workloads.iter().all(|it| it.served_by == "parent"), "{status:?}");
        CONTROL_PLANE
            .iter()
            .try_for_each(|name| cluster.node().running(name, Role::Parent).map(drop))
    })?;
    let to_serving_parents = to_ready_api + ready.elapsed();
    cluster.wait_until_parent_serves(APISERVER)?;
    Ok(Recovery { to_ready_api, to_serving_parents, away_in_handover: api.stop()?.total() })
}

fn power_cut(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    require_awkward_apiserver(cluster)?;
    let parents = parent_uids(cluster)?;
    recover(cluster)?;
    cluster.wait_until_settled()?;

    node.power_cycle()?;
    wait::until("the apiserver's checkpoint runs, with a token", || {
        ensure!(node.only(APISERVER, Role::Checkpoint)?.read(TOKEN)?.starts_with("ey"));
        Ok(())
    })?;
    wait::until("the checkpoint steps aside", || {
        ensure!(node.active_revisions(APISERVER).is_empty(), "it is active");
        Ok(())
    })?;
    node.power_cycle()?;
    cluster.wait_until_at_rest()?;
    ensure!(parent_uids(cluster)? == parents, "the kubelet refused a parent, and it was replaced");
    Ok(())
}

fn require_awkward_apiserver(cluster: &Cluster) -> Result<()> {
    let pods = cluster.list("pods -l component=kube-apiserver")?;
    let container = &pods.first().context("no apiserver pod")?["spec"]["containers"][0];
    ensure!(container["ports"][0]["hostPort"] == 6443);
    ensure!(container["readinessProbe"]["httpGet"]["port"] == "https");
    ensure!(container["resources"]["requests"]["memory"].is_string());
    cluster.node().only(APISERVER, Role::Parent)?.read(TOKEN).map(drop)
}

fn all_pods_deleted(cluster: &Cluster) -> Result<()> {
    let old = parent_uids(cluster)?;
    // One request, since the apiserver may be gone before a second.
    let all = "/api/v1/namespaces/kube-system/pods?labelSelector=tier%3Dcontrol-plane";
    cluster.kubectl(&format!("delete --raw {all}"))?;
    wait_for_successors(cluster, &old)
}

fn kubelet_without_api(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let parent = node.only(APISERVER, Role::Parent)?;
    node.freeze(&parent)?;
    node.restart(Service::Kubelet)?;
    wait::until("the new kubelet is up", || node.sh("curl -fs 127.0.0.1:10248/healthz"))?;
    node.kill(&parent)?;
    // This kubelet has never heard of the parent, and will not restart it.
    node.wait_for(APISERVER, Role::Checkpoint)?;
    cluster.wait_until_at_rest()
}

/// The worst that a graceful shutdown can leave: the API has heard that every parent has ended.
fn graceful_shutdown(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let old = parent_uids(cluster)?;
    node.stop(Service::Kubelet)?;
    // In a shutdown it is gone before it can replace anything.
    node.freeze(&node.only(CONTROLLER_MANAGER, Role::Parent)?)?;
    let failed = json!({"status": {
        "phase": "Failed",
        "reason": "Terminated",
        "message": "Pod was terminated in response to imminent node shutdown.",
    }});
    let names = cluster.kubectl(&format!("get -o name {PARENTS}"))?
        + &cluster.kubectl("get -o name pods -l app.kubernetes.io/name=pod-checkpointer")?;
    for name in names.lines() {
        let patch = format!("patch {name} --subresource=status --patch-file=/dev/stdin");
        cluster.kubectl_command(&patch).feed(&failed.to_string())?;
    }
    node.sync()?;
    node.power_off()?;
    node.enable(Service::Kubelet)?;
    node.power_on()?;
    wait_for_successors(cluster, &old)
}

fn wait_for_successors(cluster: &Cluster, old: &[Value]) -> Result<()> {
    wait::until("each parent has a successor", || {
        let new = parent_uids(cluster)?;
        let all_new = new.iter().all(|uid| !old.contains(uid));
        ensure!(all_new && new.len() == CONTROL_PLANE.len(), "were {old:?}, are {new:?}");
        Ok(())
    })?;
    cluster.wait_until_at_rest()
}

fn parent_uids(cluster: &Cluster) -> Result<Vec<Value>> {
    Ok(cluster.list(PARENTS)?.iter_mut().map(|pod| pod["metadata"]["uid"].take()).collect())
}
