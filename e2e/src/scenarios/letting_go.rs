//! What looks like the end of a self-hosted control plane on a node, and mostly is not.

use std::fs;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::manual::Section;
use super::{Scenario, pivot, sample};
use crate::cluster::{
    APISERVER, CHECKPOINTER, CONTROLLER_MANAGER, Cluster, ETCD_DATA, Node, ROLE_LABEL, Role,
    SCHEDULER, STORE, Start, WITH_LEASES,
};
use crate::install::CONTROL_PLANE;
use crate::{shell, wait};

const AGENT: &str = "agent";
const WORKLOADS: [&str; 5] = [APISERVER, SCHEDULER, CONTROLLER_MANAGER, CHECKPOINTER, AGENT];
const FAILED_EXPERIMENT: &str = "it was stopped";
const NO_OTHER_APISERVER: &str = "no other apiserver";

pub(super) fn scenarios() -> Vec<Scenario> {
    let scenario = |name, run| Scenario::new(name, Start::SelfHosted, run);
    vec![
        scenario("letting_go_node_deleted", node_deleted).soak(),
        scenario("letting_go_etcd_lost", etcd_lost).soak(),
        scenario("letting_go_only_master_demoted", only_master_demoted).soak(),
        scenario("letting_go_node_long_deleted", node_long_deleted).soak(),
        scenario("letting_go_forget", forget).soak(),
        scenario("letting_go_master_demoted", master_demoted).three_masters().soak(),
        Scenario::new("letting_go_only_master_drained", Start::Installed, drained).soak(),
    ]
}

/// The kubelet registers the Node again while its pods are still in the API.
fn node_deleted(cluster: &Cluster) -> Result<()> {
    add_agent(cluster)?;
    cluster.kubectl("delete node/n1")?;
    cluster.node().power_cycle()?;
    keeps_everything(cluster, "NodeDeleted")?;
    promote(cluster, cluster.node())
}

/// The Node's pods are collected before the kubelet registers it again.
fn node_long_deleted(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let mut runbook = Section::open(cluster, "The Node was deleted")?;
    add_agent(cluster)?;
    cluster.kubectl("delete node/n1")?;
    // The controller manager waits a minute first, and again if it has collected its own pod.
    wait::within(Duration::from_mins(10), "the Node's pods are collected", || {
        ensure!(cluster.list("pods")?.is_empty(), "some are left");
        Ok(())
    })?;
    keeps_everything(cluster, "NodeDeleted")?;
    runbook.step()?;
    wait::until("the Node is back", || cluster.get("node/n1"))?;
    keeps_everything(cluster, "NodeDeleted")?;
    node.power_cycle()?;
    keeps_everything(cluster, "NodeDeleted")?;
    runbook.last_step()?;
    wait_until_it_works(cluster)
}

fn etcd_lost(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let (data, backup) = (node.path(ETCD_DATA), node.path("/etc/kubernetes/etcd-backup"));
    add_agent(cluster)?;
    node.power_off()?;
    fs::rename(&data, &backup)?;
    node.power_on()?;
    keeps_everything(cluster, "ClusterStateLost")?;

    node.power_off()?;
    fs::remove_dir_all(&data)?;
    fs::rename(backup, data)?;
    node.power_on()?;
    wait_until_it_works(cluster)
}

fn only_master_demoted(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    demote(cluster, node)?;
    let apiserver =
        wait::until("its checkpoint runs", || node.running(APISERVER, Role::Checkpoint))?;
    wait_until_still_needed(node, &[APISERVER], NO_OTHER_APISERVER)?;
    wait_until_still_needed(node, &WITH_LEASES, FAILED_EXPERIMENT)?;
    let before = checkpoints(node)?;
    ensure!(before.contains(&apiserver.id), "the only apiserver was stopped");

    wait::note("a new leader repeats no experiment");
    node.kill(&node.wait_for(CHECKPOINTER, Role::Checkpoint)?)?;
    node.wait_for(CHECKPOINTER, Role::Checkpoint)?;
    wait::throughout(time_to_let_go(cluster), "the same checkpoints run", || {
        ensure!(checkpoints(node)? == before, "{:?}", node.containers());
        Ok(())
    })?;
    promote(cluster, node)
}

/// The scheduler and the controller manager are Deployments, whose replacements need them.
fn drained(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let names = pivot::to_deployments(cluster, &WITH_LEASES)?;
    cluster.wait_until_settled()?;
    cluster.kubectl("drain n1 --ignore-daemonsets --request-timeout=0")?;
    wait_until_still_needed(node, &names, FAILED_EXPERIMENT)?;
    cluster.kubectl("uncordon n1")?;
    wait_until_it_works(cluster)
}

fn master_demoted(cluster: &Cluster) -> Result<()> {
    let [first, second, third] = cluster.nodes() else { bail!("there are not three masters") };
    let api = cluster.watch_any_apiserver();

    wait::note("a master whose kubelet uses the load balancer is left with nothing");
    third.point_kubelet_at(&cluster.address())?;
    demote(cluster, third)?;
    wait_until_empty(third)?;

    wait::note("one whose kubelet uses its own apiserver keeps that, for as long as it does");
    second.point_kubelet_at(&second.address())?;
    demote(cluster, second)?;
    let apiserver =
        wait::until("its checkpoint runs", || second.running(APISERVER, Role::Checkpoint))?;
    wait::until("the other two components are erased", || {
        ensure!(
            WITH_LEASES.iter().all(|name| second.stored(name).is_none()),
            "{:?}",
            second.status()
        );
        Ok(())
    })?;
    wait_until_still_needed(second, &[APISERVER], NO_OTHER_APISERVER)?;
    ensure!(second.only(APISERVER, Role::Checkpoint)?.id == apiserver.id, "it was stopped");
    second.point_kubelet_at(&cluster.address())?;
    wait_until_empty(second)?;

    wait::until("the last master is settled", || first.settled())?;
    cluster.wait_until_pods_are_scheduled()?;
    ensure!(api.stop()?.total().is_zero(), "at one time no apiserver was ready");
    Ok(())
}

fn forget(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    cluster.kubectl(&format!("delete daemonset/{SCHEDULER}"))?;
    node.wait_for(SCHEDULER, Role::Checkpoint)?;
    pivot::refused(node, &format!("forget {SCHEDULER} --yes"), "is not seen to work elsewhere")?;
    node.only(SCHEDULER, Role::Checkpoint)?;

    pivot::run(node, &format!("forget {SCHEDULER} --force"))?;
    ensure!(node.stored(SCHEDULER).is_none() && node.copies(SCHEDULER).is_empty());
    let manifests = node.manifests();
    pivot::refused(node, "unpivot", SCHEDULER)?;
    ensure!(node.manifests() == manifests, "a refusal changed the manifests");

    node.kubeadm_init_phase("control-plane scheduler")?;
    pivot::run(node, "unpivot")?;
    cluster.wait_until_pods_are_scheduled()
}

fn add_agent(cluster: &Cluster) -> Result<()> {
    sample::create_daemon_set(cluster, AGENT, |_| {})
}

/// Longer than the wait before a checkpoint is stopped, and the wait before it is erased.
fn time_to_let_go(cluster: &Cluster) -> Duration {
    cluster.pace().grace_period() * 5
}

fn keeps_everything(cluster: &Cluster, reason: &str) -> Result<()> {
    let node = cluster.node();
    let has_all = || {
        let lost: Vec<_> = WORKLOADS.iter().filter(|name| node.stored(name).is_none()).collect();
        ensure!(lost.is_empty(), "{lost:?} are erased");
        Ok(())
    };
    let before = wait::until(&format!("checkpoints stand in, and status says {reason}"), || {
        has_all()?;
        let running = checkpoints(node)?;
        let said = node.checkpointer("status")?;
        ensure!(!said.success && !said.stdout.contains("purge"), "{}", said.stdout);
        for name in WORKLOADS {
            ensure!(node.workload(name)?.reason() == Some(reason), "{}", said.stdout);
        }
        cluster.api_ready()?;
        Ok(running)
    })?;
    wait::throughout(time_to_let_go(cluster), "nothing is stopped or erased", || {
        ensure!(checkpoints(node)? == before, "{:?}", node.containers());
        has_all()
    })
}

/// The containers of the control plane, each of which must be a checkpoint that runs alone.
fn checkpoints(node: &Node) -> Result<Vec<String>> {
    CONTROL_PLANE.iter().map(|name| Ok(node.only(name, Role::Checkpoint)?.id)).collect()
}

fn wait_until_still_needed(node: &Node, names: &[impl AsRef<str>], why: &str) -> Result<()> {
    for name in names {
        node.wait_for_status(name.as_ref(), "serves, and is still needed", |workload| {
            let error = workload.error.as_ref().filter(|error| error.reason == "StillNeeded");
            workload.served_by == "checkpoint" && error.is_some_and(|e| e.message.contains(why))
        })?;
    }
    Ok(())
}

fn wait_until_empty(node: &Node) -> Result<()> {
    wait::until(&format!("nothing is left on {}", node.name), || {
        let left = (node.manifests(), shell::files_under(node.path(STORE)).len());
        ensure!(left == (vec!["etcd.yaml".into()], 0), "{}", node.checkpointer("status")?.stdout);
        ensure!(
            WORKLOADS.iter().all(|name| node.copies(name).is_empty()),
            "{:?}",
            node.containers()
        );
        Ok(())
    })
}

fn demote(cluster: &Cluster, node: &Node) -> Result<()> {
    cluster.insist(&format!("label node/{} {ROLE_LABEL}-", node.name))
}

fn promote(cluster: &Cluster, node: &Node) -> Result<()> {
    cluster.insist(&format!("label node/{} {ROLE_LABEL}=", node.name))?;
    wait_until_it_works(cluster)
}

fn wait_until_it_works(cluster: &Cluster) -> Result<()> {
    cluster.wait_until_settled()?;
    cluster.wait_until_pods_are_scheduled()
}
