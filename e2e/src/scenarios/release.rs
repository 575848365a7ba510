//! From the released version to today's, on the store and the DaemonSets that the release wrote.

use anyhow::{Result, ensure};

use super::{Scenario, changes, pivot, sharing};
use crate::cluster::{APISERVER, CHECKPOINTER, Cluster, Node, Role, Start};
use crate::image::{self, Image};
use crate::install::CONTROL_PLANE;
use crate::shell::Run;
use crate::{released, wait};

const IMAGE: &str = "localhost/pod-checkpointer:released";
const PROGRAM: &str = "/var/lib/released";

pub(super) fn scenarios() -> Vec<Scenario> {
    let scenario = |name, run| Scenario::new(name, Start::Static, run).with_release().soak();
    vec![scenario("release_upgrade", upgrade), scenario("release_frozen", frozen)]
}

fn upgrade(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    self_host_with_release(cluster)?;
    let revisions = || -> Result<Vec<_>> {
        let workloads = CONTROL_PLANE.iter().map(|name| node.workload(name));
        workloads.map(|w| w.map(|w| (w.assigned, w.last_known_good))).collect()
    };
    let before = revisions()?;
    ensure!(pivot::run(node, "pivot")?.contains("too old to steer"), "nobody would open a gate");
    cluster.kubectl(&format!("set image ds/{CHECKPOINTER} *={}", image::CHECKPOINTER))?;
    wait_until_upgraded(cluster)?;
    ensure!(revisions()? == before, "the upgrade changed a revision");

    node.power_cycle()?;
    cluster.wait_until_at_rest()?;
    ensure!(revisions()? == before, "the boot changed a revision");
    changes::good_flag(cluster, "--v=2")?;
    cluster.wait_until_settled()?;
    ensure!(node.workload(APISERVER)?.not_steered.is_some(), "the release's pod shares its port");

    pivot::run(node, "pivot")?;
    cluster.wait_until_settled()?;
    ensure!(node.only(APISERVER, Role::Parent)?.has_flag("--v=2"), "the edit is lost");
    ensure!(!pivot::run(node, "pivot")?.contains("surges"), "it upgrades twice");
    sharing::good_rollout(cluster)?;
    cluster.wait_until_pods_are_scheduled()
}

/// The released copy has no watchdog, so the new one must end it.
fn frozen(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    self_host_with_release(cluster)?;
    cluster.kubectl(&format!("delete ds/{CHECKPOINTER}"))?;
    node.wait_for_status(CHECKPOINTER, "is led by the static copy", |w| {
        w.reason() == Some("UninstallBlocked")
    })?;
    node.freeze(&node.wait_for(CHECKPOINTER, Role::Checkpoint)?)?;
    cluster.install_checkpointer()?;
    wait_until_upgraded(cluster)
}

fn self_host_with_release(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    cluster.import(&Image::checkpointer(IMAGE, &released::binary()))?;
    std::fs::copy(released::binary(), node.path(PROGRAM))?;
    let manifest = run_release(node, &format!("manifest --image {IMAGE}"))?;
    cluster.apply(&[cluster.at_pace(serde_saphyr::from_str(&manifest)?)])?;
    run_release(node, "pivot")?;
    // Today's `status` needs an answer that the release's daemon does not give.
    run_release(node, "status --wait 3m")?;
    node.wait_for_status(CHECKPOINTER, "is proven", |w| w.last_known_good.is_some()).map(drop)
}

fn run_release(node: &Node, words: &str) -> Result<String> {
    node.command(PROGRAM).words(words).run()
}

fn wait_until_upgraded(cluster: &Cluster) -> Result<()> {
    wait::until("both copies are today's", || {
        let copies = cluster.node().copies(CHECKPOINTER);
        let is_new = copies.iter().all(|copy| copy.image == image::CHECKPOINTER);
        ensure!(copies.len() == 2 && is_new, "{copies:?}");
        Ok(())
    })?;
    cluster.wait_until_at_rest()
}
