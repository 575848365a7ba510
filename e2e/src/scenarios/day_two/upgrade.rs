//! To static pods and back, with and without an upgrade in between.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::encryption;
use crate::cluster::{APISERVER, CHECKPOINTER, Cluster, Role, SCHEDULER, STORE};
use crate::install::CONTROL_PLANE;
use crate::scenarios::manual::{DAY_TWO, Section};
use crate::scenarios::pivot;
use crate::{image, shell, wait};

pub(super) const FROM: &str = "1.33.4";
pub(super) const TO: &str = "1.34.3";

fn specs(cluster: &Cluster) -> Result<Vec<Value>> {
    let spec = |name| Ok(cluster.get(&format!("daemonset/{name}"))?["spec"].take());
    CONTROL_PLANE.into_iter().map(spec).collect()
}

/// A volume, and a variable that needs the launcher.
fn give_secrets(cluster: &Cluster) -> Result<()> {
    encryption::turn_on(cluster)?;
    pivot::give_scheduler_a_secret(cluster)?;
    cluster.wait_until_settled()
}

pub(super) fn round_trip(cluster: &Cluster) -> Result<()> {
    give_secrets(cluster)?;
    let before = specs(cluster)?;
    for _ in 0..2 {
        pivot::run(cluster.node(), "unpivot")?;
        pivot::run(cluster.node(), "pivot")?;
        let after = specs(cluster)?;
        ensure!(after == before, "{before:?} became {after:?}");
    }
    encryption::add_key(cluster)
}

pub(super) fn with_kubeadm(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    give_secrets(cluster)?;
    let mut manual =
        Section::of(cluster, DAY_TWO, "Upgrade Kubernetes")?.with("VERSION", format!("v{TO}"));
    manual.step()?;
    node.install(TO)?;
    manual.step()?;
    encryption::can_be_read(cluster)?;
    let said = manual.last_step()?;

    for component in CONTROL_PLANE {
        let image = format!("localhost/{component}:v{TO}");
        ensure!(node.only(component, Role::Parent)?.image == image && said.contains(&image));
    }
    let [apiserver, _, scheduler] = &specs(cluster)?[..] else { anyhow::bail!("not three") };
    ensure!(apiserver.to_string().contains(r#""secretName":"encryption""#), "{apiserver}");
    ensure!(!scheduler.to_string().contains("/etc/kubernetes/pivot"), "{scheduler}");
    ensure!(cluster.get("node/n1")?["status"]["nodeInfo"]["kubeletVersion"] == format!("v{TO}"));

    node.power_cycle()?;
    cluster.wait_until_settled()?;
    ensure!(node.only(SCHEDULER, Role::Parent)?.read("/secret/key")? == pivot::SECRET);
    ensure!(node.only(APISERVER, Role::Parent)?.has_flag(encryption::FLAG));
    encryption::add_key(cluster)
}

/// With timers of a minute, a command that returns early is plain to see.
pub(super) fn there_and_gone(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    pivot::run(node, &format!("pivot --image {}", image::CHECKPOINTER))?;
    ensure!(node.status()?.safe_to_reboot, "{:?}", node.status()?);

    let mut manual = Section::of(cluster, DAY_TWO, "Go back to static pods")?;
    manual.step()?;
    manual.last_step()?;
    let mut was_blocked = false;
    wait::until("nothing of the checkpointer is left", || {
        was_blocked |=
            node.workload(CHECKPOINTER).is_ok_and(|it| it.reason() == Some("UninstallBlocked"));
        ensure!(shell::files_under(node.path(STORE)).is_empty(), "{:?}", node.status()?);
        node.has_only_kubeadms_manifests()
    })?;
    ensure!(!was_blocked, "it said that the control plane needs it");
    Ok(())
}
