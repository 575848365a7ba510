//! Faults of the node and of its neighbours, and an upgrade.

use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::Scenario;
use crate::cluster::{APISERVER, CONTROLLER_MANAGER, Cluster, Node, Role, Service, Start};
use crate::install::CONTROL_PLANE;
use crate::wait;

const UPGRADE: (&str, &str) = ("1.33.4", "1.34.3");
/// Long enough for the first master's kubelet to back off from an apiserver that has no etcd.
const BETWEEN_MASTERS: Duration = Duration::from_mins(3);

pub(super) fn scenarios() -> Vec<Scenario> {
    let scenario = |name, run| Scenario::new(name, Start::SelfHosted, run);
    vec![
        scenario("faults_containerd_restart", containerd_restart).tidy().soak(),
        scenario("faults_new_address", new_address).soak(),
        scenario("faults_three_masters", three_masters).three_masters().soak(),
        scenario("faults_upgrade", upgrade).upgrading(UPGRADE.0, UPGRADE.1).soak(),
        Scenario::new("faults_masters_return_apart", Start::Pivoted, masters_return_apart)
            .three_masters()
            .soak(),
    ]
}

fn containerd_restart(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let (parent, manifests) = (node.only(APISERVER, Role::Parent)?, node.manifests());
    node.stop(Service::Containerd)?;
    wait::throughout(cluster.pace().grace_period(), "a silent runtime changes nothing", || {
        ensure!(node.manifests() == manifests, "{:?}", node.manifests());
        Ok(())
    })?;
    node.start(Service::Containerd)?;
    cluster.wait_until_settled()?;
    ensure!(node.only(APISERVER, Role::Parent)?.id == parent.id, "the parent was disturbed");

    // Only a daemon that has found the new socket can see this, and act on it.
    cluster.kubectl("delete pods --wait=false -l component=kube-apiserver")?;
    node.wait_for(APISERVER, Role::Checkpoint)?;
    cluster.wait_until_at_rest()
}

fn new_address(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let revisions = || -> Result<Vec<_>> {
        let stored = node.workload(CONTROLLER_MANAGER)?.revisions;
        Ok(stored.into_iter().map(|revision| revision.id).collect())
    };
    let before = revisions()?;
    node.power_off()?;
    node.move_to_spare_address()?;
    node.power_on()?;
    let advertised = format!("--advertise-address={}", node.address());
    wait::until("the checkpoint advertises the new address", || {
        let checkpoint = node.running(APISERVER, Role::Checkpoint)?;
        ensure!(checkpoint.has_flag(&advertised), "{checkpoint:?}");
        Ok(())
    })?;
    cluster.wait_until_at_rest()?;
    ensure!(revisions()? == before, "a client of the API was saved with the node's address");
    Ok(())
}

fn three_masters(cluster: &Cluster) -> Result<()> {
    let [first, second, third] = cluster.nodes() else { bail!("there are not three masters") };
    let revisions = |node: &Node| -> Result<Vec<_>> {
        CONTROL_PLANE.iter().map(|name| Ok(node.workload(name)?.last_known_good)).collect()
    };
    let proven = revisions(second)?;

    wait::note("one master is cut alone");
    let others =
        [second.only(APISERVER, Role::Parent)?.id, third.only(APISERVER, Role::Parent)?.id];
    first.power_cycle()?;
    cluster.wait_until_settled()?;
    ensure!(
        others
            == [second.only(APISERVER, Role::Parent)?.id, third.only(APISERVER, Role::Parent)?.id]
    );

    wait::note("one master is partitioned");
    second.partition()?;
    wait::throughout(cluster.handover_timeout() * 3 / 2, "it erases and blames nothing", || {
        ensure!(revisions(second)? == proven, "{:?}", second.status()?);
        Ok(())
    })?;
    cluster.wait_for_api()?;
    second.rejoin()?;
    cluster.wait_until_settled()?;

    wait::note("all three are cut at once");
    cluster.nodes().iter().try_for_each(Node::power_off)?;
    cluster.nodes().iter().try_for_each(|node| node.power_on().map(drop))?;
    cluster.wait_until_at_rest()?;
    ensure!(revisions(second)? == proven);
    Ok(())
}

fn masters_return_apart(cluster: &Cluster) -> Result<()> {
    let [first, second, third] = cluster.nodes() else { bail!("there are not three masters") };
    let verdicts = |node: &Node| -> Result<Vec<_>> {
        let revisions = node.status()?.workloads.into_iter().flat_map(|it| it.revisions);
        Ok(revisions.map(|revision| (revision.id, revision.verdict)).collect())
    };
    let before = cluster.nodes().iter().map(verdicts).collect::<Result<Vec<_>>>()?;
    let is_unchanged = |index: usize| {
        let node = &cluster.nodes()[index];
        ensure!(verdicts(node)? == before[index], "{:?}", node.status()?);
        Ok(())
    };
    cluster.nodes().iter().try_for_each(Node::power_off)?;

    first.power_on()?;
    wait::throughout(BETWEEN_MASTERS, "one master has no quorum, and blames nothing", || {
        ensure!(cluster.api_ready().is_err() && !first.status()?.safe_to_reboot);
        is_unchanged(0)
    })?;
    second.power_on()?;
    cluster.wait_until_pods_are_scheduled()?;
    wait::throughout(BETWEEN_MASTERS, "two masters blame nothing", || {
        (0..2).try_for_each(is_unchanged)
    })?;
    third.power_on()?;
    cluster.wait_until_at_rest()?;
    (0..3).try_for_each(is_unchanged)
}

/// In Kubernetes' own order: the control plane, then the kubelet.
fn upgrade(cluster: &Cluster) -> Result<()> {
    let (node, version) = (cluster.node(), UPGRADE.1);
    node.power_cycle()?;
    cluster.wait_until_settled()?;

    node.install(version)?;
    for component in CONTROL_PLANE {
        let before = node.workload(component)?.last_known_good;
        let image = format!("localhost/{component}:v{version}");
        cluster.roll_out(component, |container| container["image"] = image.as_str().into())?;
        node.wait_for_status(component, "is proven on the new version", |w| {
            w.last_known_good != before
        })?;
        cluster.wait_until_settled()?;
    }
    node.restart(Service::Kubelet)?;
    wait::until("the node reports the new kubelet", || {
        let reported = &cluster.get("node/n1")?["status"]["nodeInfo"]["kubeletVersion"];
        ensure!(*reported == format!("v{version}"), "it reports {reported}");
        Ok(())
    })?;
    cluster.wait_until_settled()?;

    node.power_cycle()?;
    cluster.wait_until_at_rest()?;
    let served = cluster.kubectl("get --raw /version")?;
    ensure!(served.contains(&format!("v{version}")), "{served}");
    Ok(())
}
