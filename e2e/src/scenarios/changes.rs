//! Changes to the apiserver, good and bad. Each ends when the right copy serves, and gives the time
//! that the API was away. Scenarios go on from there, and the benchmark takes the time.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::cluster::{APISERVER, Cluster, Role};
use crate::image::BUSYBOX;
use crate::shell::Run;
use crate::wait;

pub(crate) const BAD_FLAG: &str = "--no-such-flag";
pub(super) const MISSING_IMAGE: &str = "localhost/no-such-image:1";

fn away_during(cluster: &Cluster, change: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let api = cluster.watch_api();
    change()?;
    Ok(api.stop()?.total())
}

pub(super) fn last_known_good(cluster: &Cluster, name: &str) -> Result<String> {
    cluster.node().workload(name)?.last_known_good.context("no revision is proven")
}

pub(super) fn start_with_flag(cluster: &Cluster, name: &str, flag: &str) -> Result<()> {
    cluster.roll_out_flag(name, flag)?;
    wait::until("a parent runs with the flag", || {
        ensure!(cluster.node().running(name, Role::Parent)?.has_flag(flag), "the old one runs");
        Ok(())
    })
}

pub(crate) fn good_flag(cluster: &Cluster, flag: &str) -> Result<Duration> {
    away_during(cluster, || {
        start_with_flag(cluster, APISERVER, flag)?;
        cluster.wait_until_parent_serves(APISERVER)
    })
}

/// The port is shared only when both copies have the flag, so it takes a rollout to get there.
pub(crate) fn good_flag_on_shared_port(cluster: &Cluster) -> Result<Duration> {
    good_flag(cluster, "--permit-port-sharing")?;
    cluster.wait_until_settled()?;
    good_flag(cluster, "--v=1")
}

pub(crate) fn bad_flag(cluster: &Cluster) -> Result<Duration> {
    let good = last_known_good(cluster, APISERVER)?;
    away_during(cluster, || {
        cluster.roll_out_flag(APISERVER, BAD_FLAG)?;
        wait_for_fallback(cluster, APISERVER, &good)
    })
}

pub(crate) fn missing_image(cluster: &Cluster) -> Result<Duration> {
    let (node, good) = (cluster.node(), last_known_good(cluster, APISERVER)?);
    away_during(cluster, || {
        roll_out_missing_image(cluster)?;
        let checkpoint =
            wait::until("a checkpoint runs", || node.running(APISERVER, Role::Checkpoint))?;
        wait::until("the kubelet backs off from pulling the image", || {
            let reasons = "jsonpath={.items[*].status.containerStatuses[0].state.waiting.reason}";
            let reason =
                cluster.kubectl(&format!("get pods -l component={APISERVER} -o {reasons}"))?;
            ensure!(reason == "ImagePullBackOff", "the pod waits for {reason:?}");
            Ok(())
        })?;
        wait_until_checkpoint_serves(cluster, APISERVER, &good)?;
        ensure!(node.only(APISERVER, Role::Checkpoint)?.id == checkpoint.id, "it stepped aside");
        Ok(())
    })
}

pub(super) fn roll_out_missing_image(cluster: &Cluster) -> Result<()> {
    cluster.roll_out(APISERVER, |container| container["image"] = MISSING_IMAGE.into())
}

/// The new pod holds the apiserver's port, and speaks no TLS on it.
pub(crate) fn never_serves(cluster: &Cluster) -> Result<Duration> {
    let good = last_known_good(cluster, APISERVER)?;
    away_during(cluster, || {
        cluster.roll_out(APISERVER, |container| {
            container["image"] = BUSYBOX.into();
            container["command"] = json!(["httpd", "-f", "-p", "6443", "-h", "/bin"]);
        })?;
        // kubeadm's start-up probe allows over four minutes.
        wait::within(Duration::from_mins(8), "its time is up", || {
            ensure!(cluster.node().workload(APISERVER)?.state == "fellBack", "it is waited for");
            Ok(())
        })?;
        wait_for_fallback(cluster, APISERVER, &good)
    })
}

/// Cuts the power while the parent is broken. The time is from power-on.
pub(crate) fn power_cut_while_broken(cluster: &Cluster) -> Result<Duration> {
    let good = last_known_good(cluster, APISERVER)?;
    cluster.node().power_cycle()?;
    away_during(cluster, || {
        wait_until_checkpoint_serves(cluster, APISERVER, &good)?;
        // The parent arrives only now, and may still get a try.
        cluster.node().wait_until_manifests_rest(cluster.pace().grace_period())?;
        wait_until_checkpoint_serves(cluster, APISERVER, &good)
    })
}

/// The running apiserver keeps its old key, so nothing shows until the power is cut.
pub(crate) fn ruined_key_then_power_cut(cluster: &Cluster) -> Result<Duration> {
    let (node, good) = (cluster.node(), last_known_good(cluster, APISERVER)?);
    let parent = node.only(APISERVER, Role::Parent)?;
    let ruin = json!({"stringData": {"tls.key": "ruined"}}).to_string();
    cluster.kubectl_command("patch secret/kube-apiserver --patch").arg(ruin).run()?;
    let saved =
        node.wait_for_status(APISERVER, "is saved anew", |w| w.assigned != w.last_known_good)?;
    wait::throughout(
        cluster.pace().grace_period() * 3 / 2,
        "the ruined key is not proven",
        || {
            ensure!(node.only(APISERVER, Role::Parent)?.id == parent.id);
            ensure!(last_known_good(cluster, APISERVER)? == good);
            Ok(())
        },
    )?;

    let away = power_cut_while_broken(cluster)?;
    let after = node.workload(APISERVER)?;
    ensure!(after.failed_revisions() == [saved.assigned.context("no revision")?], "{after:?}");
    Ok(away)
}

/// Waits until the newest revision has failed, status says so, and the good one serves.
pub(super) fn wait_for_fallback(cluster: &Cluster, name: &str, good: &str) -> Result<()> {
    cluster.node().wait_for_status(name, "has fallen back", |w| {
        let blamed =
            w.assigned.as_deref().is_some_and(|newest| w.failed_revisions().contains(&newest));
        blamed && w.state == "fellBack" && w.reason() == Some("RevisionFailed")
    })?;
    wait_until_checkpoint_serves(cluster, name, good)
}

pub(super) fn wait_until_checkpoint_serves(
    cluster: &Cluster,
    name: &str,
    good: &str,
) -> Result<()> {
    wait::until(&format!("the last known good of {name} serves"), || {
        checkpoint_serves(cluster, name, good)
    })
}

pub(super) fn checkpoint_serves(cluster: &Cluster, name: &str, good: &str) -> Result<()> {
    let node = cluster.node();
    let checkpoint = node.running(name, Role::Checkpoint)?;
    ensure!(checkpoint.revision.as_deref() == Some(good), "{checkpoint:?} runs");
    ensure!(node.active_revisions(name) == [good], "{:?}", node.manifests());
    let workload = node.workload(name)?;
    ensure!(workload.served_by == "checkpoint", "{workload:?}");
    ensure!(workload.last_known_good.as_deref() == Some(good), "{workload:?}");
    cluster.api_ready()
}
