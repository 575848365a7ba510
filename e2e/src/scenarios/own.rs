//! The checkpointer's own life: rollouts and uninstalling.

use anyhow::{Result, ensure};

use super::{Scenario, recovery, sample};
use crate::cluster::{APISERVER, CHECKPOINTER, Cluster, Node, Role, STORE, Start};
use crate::image::Image;
use crate::install::CONTROL_PLANE;
use crate::{shell, wait};

const UNINSTALL: &str = "delete daemonset/pod-checkpointer";

pub(super) fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("uninstall_leaves_nothing", Start::Installed, uninstall),
        Scenario::new("uninstall_holds_back", Start::SelfHosted, uninstall_holds_back)
            .tidy()
            .soak(),
        Scenario::new("checkpointer_rollouts", Start::SelfHosted, rollouts).soak(),
    ]
}

fn uninstall(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    sample::create(cluster, "bystander", "bystander-value")?;
    node.wait_for("bystander", Role::Parent)?;
    node.wait_for_status("bystander", "is saved", |w| w.assigned.is_some())?;
    let others = |node: &Node| -> Result<Vec<String>> {
        let static_pods = CONTROL_PLANE.map(|name| node.only(name, Role::Static));
        let all = static_pods.into_iter().chain([node.only("bystander", Role::Parent)]);
        all.map(|container| Ok(container?.id)).collect()
    };
    let before = others(node)?;

    cluster.kubectl(UNINSTALL)?;
    node.wait_for_none(CHECKPOINTER)?;
    let left = shell::files_under(node.path(STORE));
    ensure!(left.is_empty(), "the store still has {left:?}");
    node.has_only_kubeadms_manifests()?;
    ensure!(shell::files_containing(node.path("/etc/kubernetes"), "bystander-value").is_empty());
    ensure!(others(node)? == before, "another pod was disturbed");
    Ok(())
}

fn uninstall_holds_back(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    cluster.kubectl(UNINSTALL)?;
    node.wait_for(CHECKPOINTER, Role::Checkpoint)?;
    wait::throughout(cluster.pace().grace_period() * 3, "it keeps protecting the node", || {
        ensure!(CONTROL_PLANE.iter().all(|name| node.stored(name).is_some()));
        node.only(CHECKPOINTER, Role::Checkpoint).map(drop)
    })?;
    node.wait_for_status(CHECKPOINTER, "says how to uninstall", |own| {
        own.error.as_ref().is_some_and(|fault| fault.message.contains("unpivot"))
    })?;

    recovery::reboot(cluster)?;
    CONTROL_PLANE.iter().try_for_each(|name| cluster.wait_until_parent_serves(name))?;
    node.only(CHECKPOINTER, Role::Checkpoint)?;
    cluster.install_checkpointer()?;
    cluster.wait_until_settled()
}

fn rollouts(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let (good, broken) = ("localhost/pod-checkpointer:good", "localhost/pod-checkpointer:broken");
    cluster.import(&Image::checkpointer(good, cluster.binary()))?;
    cluster.import(&Image::busybox(broken, "exit 1")?)?;
    let roll_to = |image| cluster.kubectl(&format!("set image ds/{CHECKPOINTER} *={image}"));

    roll_to(good)?;
    let static_copy = wait::until("the static copy follows", || {
        let copies = node.copies(CHECKPOINTER);
        ensure!(copies.len() == 2 && copies.iter().all(|copy| copy.image == good), "{copies:?}");
        node.running(CHECKPOINTER, Role::Checkpoint)
    })?;
    let static_copy_stays = || {
        let now = node.only(CHECKPOINTER, Role::Checkpoint)?;
        ensure!(now.revision == static_copy.revision, "it moved to {now:?}");
        Ok(())
    };

    roll_to(broken)?;
    node.wait_for_status(CHECKPOINTER, "is saved anew", |w| w.assigned != static_copy.revision)?;
    wait::throughout(cluster.pace().grace_period() * 2, "the static copy stays", || {
        let now = node.running(CHECKPOINTER, Role::Checkpoint)?;
        ensure!(now.id == static_copy.id, "it is now {now:?}");
        Ok(())
    })?;
    node.power_cycle()?;
    cluster.wait_until_parent_serves(APISERVER)?;
    wait::until("the static copy is still the good one", static_copy_stays)?;

    cluster.undo(CHECKPOINTER)?;
    cluster.wait_until_at_rest()
}
