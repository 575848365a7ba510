//! The runbook's two drills, on stacked etcd.

use anyhow::{Result, ensure};

use super::encryption;
use crate::cluster::{APISERVER, Cluster, Node, Role};
use crate::install::CONTROL_PLANE;
use crate::scenarios::manual::{BACKUPS, DAY_TWO, RUNBOOK, Section};
use crate::wait;

const WITNESS: &str = "configmap before-the-snapshot";

/// Every master gets the first one's snapshot.
fn back_up(cluster: &Cluster) -> Result<()> {
    cluster.kubectl(&format!("create {WITNESS}"))?;
    Section::of(cluster, DAY_TWO, "Back up")?.step_on(cluster.nodes())?;
    let snapshot = format!("{BACKUPS}/etcd.db");
    let bytes = std::fs::read(cluster.node().path(&snapshot))?;
    cluster.nodes().iter().try_for_each(|node| node.write(&snapshot, &bytes))
}

fn etcd_section(cluster: &Cluster) -> Result<Section<'_>> {
    let member = |node: &Node| format!("{}=https://{}:2380", node.name, node.address());
    let members: Vec<String> = cluster.nodes().iter().map(member).collect();
    Ok(Section::of(cluster, RUNBOOK, "etcd must be restored")?.with("MEMBERS", members.join(",")))
}

fn wait_until_restored(cluster: &Cluster) -> Result<()> {
    cluster.wait_until_settled()?;
    cluster.kubectl(&format!("delete {WITNESS}"))?;
    cluster.wait_until_pods_are_scheduled()
}

pub(super) fn etcd_restore(cluster: &Cluster) -> Result<()> {
    back_up(cluster)?;
    cluster.kubectl(&format!("delete {WITNESS}"))?;
    let mut runbook = etcd_section(cluster)?;
    runbook.step_on(cluster.nodes())?;
    cluster.node().power_cycle()?;
    wait::throughout(
        cluster.pace().grace_period(),
        "the control plane and etcd stay down",
        || {
            let names = || CONTROL_PLANE.into_iter().chain(["etcd"]);
            let copies =
                cluster.nodes().iter().flat_map(|node| names().flat_map(|it| node.copies(it)));
            let copies: Vec<_> = copies.collect();
            ensure!(copies.is_empty(), "{copies:?}");
            Ok(())
        },
    )?;
    runbook.step_on(cluster.nodes())?;
    runbook.step_on(cluster.nodes())?;
    wait_until_restored(cluster)
}

/// The last master loses its disk.
pub(super) fn lost_disk(cluster: &Cluster) -> Result<()> {
    let node = &cluster.nodes()[cluster.nodes().len() - 1];
    let warns = || {
        let warnings = node.status()?.warnings;
        anyhow::Ok(warnings.iter().any(|it| it.reason == "EncryptionKeyNotBackedUp"))
    };
    encryption::turn_on(cluster)?;
    ensure!(warns()?, "nothing says that the key is only in etcd");
    back_up(cluster)?;
    ensure!(!warns()?, "the backup does not count");

    cluster.replace_disk(node)?;
    let mut runbook = Section::of(cluster, RUNBOOK, "A master's disk is lost")?
        .with("OTHER", cluster.node().address());
    runbook.step_on([node])?;
    if cluster.nodes().len() == 1 {
        let mut etcd = etcd_section(cluster)?.skip();
        etcd.step()?;
        etcd.last_step()?;
    } else {
        runbook.step_on([node])?;
    }
    wait_until_restored(cluster)?;
    ensure!(node.only(APISERVER, Role::Parent)?.has_flag(encryption::FLAG) && !warns()?);
    encryption::can_be_read(cluster)
}
