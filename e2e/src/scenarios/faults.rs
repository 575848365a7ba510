//! Faults of the node and of its neighbours, and an upgrade.

use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::Scenario;
use super::changes::BAD_FLAG;
use crate::cluster::{APISERVER, CONTROLLER_MANAGER, Cluster, Node, Role, Service, Start};
use crate::install::CONTROL_PLANE;
use crate::wait;

const UPGRADE: (&str, &str) = ("1.33.4", "1.34.3");
const POWER_CUTS: u32 = 100;

pub(super) fn scenarios() -> Vec<Scenario> {
    let scenario = |name, run| Scenario::new(name, Start::SelfHosted, run);
    vec![
        scenario("faults_containerd_restart", containerd_restart).tidy().soak(),
        scenario("faults_new_address", new_address).soak(),
        scenario("faults_three_masters", three_masters).three_masters().soak(),
        scenario("faults_upgrade", upgrade).upgrading(UPGRADE.0, UPGRADE.1).soak(),
        scenario("faults_hundred_power_cuts", power_cuts).soak(),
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

/// Every fifth cut follows a rollout, by turns good, bad and undone. The others strike a boot.
fn power_cuts(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let seed = fastrand::u64(..);
    wait::note(format!("the moments come from the seed {seed}"));
    let mut luck = fastrand::Rng::with_seed(seed);
    for cut in 0..POWER_CUTS {
        match cut % 15 {
            0 => until_done(|| {
                cluster.roll_out_flag(APISERVER, &format!("--event-ttl={}m", 61 + cut))
            })?,
            5 => until_done(|| cluster.roll_out_flag(APISERVER, BAD_FLAG))?,
            10 => until_done(|| drop_bad_flag(cluster))?,
            _ => {}
        }
        let longest = if cut % 5 == 0 { 10_000 } else { 6_000 };
        std::thread::sleep(Duration::from_millis(luck.u64(..longest)));
        wait::note(format!("power cut {}", cut + 1));
        node.power_cycle()?;
    }
    until_done(|| drop_bad_flag(cluster))?;
    cluster.wait_until_at_rest()
}

/// The change goes through only if the API has come back, whatever was cut short.
fn until_done(change: impl FnMut() -> Result<()>) -> Result<()> {
    wait::until("the API returns and takes a change", change)
}

fn drop_bad_flag(cluster: &Cluster) -> Result<()> {
    cluster.roll_out(APISERVER, |container| {
        for list in ["command", "args"] {
            if let Some(words) = container.get_mut(list).and_then(|words| words.as_array_mut()) {
                words.retain(|word| word != BAD_FLAG);
            }
        }
    })
}
