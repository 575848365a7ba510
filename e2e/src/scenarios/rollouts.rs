//! A bad rollout undoes itself, and a good one is proven.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Scenario;
use super::changes::{self, BAD_FLAG, last_known_good};
use crate::cluster::{APISERVER, CONTROLLER_MANAGER, Cluster, Role, SCHEDULER, Start};
use crate::wait;

/// Longer than the kubelet's first back-off, so that it spans a restart of a failing parent.
const A_RESTART: Duration = Duration::from_secs(12);

pub(super) fn scenarios() -> Vec<Scenario> {
    let scenario = |name, run| Scenario::new(name, Start::SelfHosted, run);
    vec![
        scenario("rollout_good", good).tidy(),
        scenario("rollout_shared_port", shared_port).soak(),
        scenario("rollout_bad_flag", bad_flag).tidy(),
        scenario("rollout_missing_image", missing_image).tidy().soak(),
        scenario("rollout_never_serves", never_serves).tidy().soak(),
        scenario("rollout_cut_before_verdict", cut_before_verdict).tidy().soak(),
        scenario("rollout_ruined_key", ruined_key),
        scenario("rollout_etcd_away", etcd_away).external_etcd().soak(),
        scenario("rollout_held_back", held_back).tidy().soak(),
        scenario("rollout_bad_scheduler", |c| bad_controller(c, SCHEDULER)).tidy().soak(),
        scenario("rollout_bad_controller_manager", |c| bad_controller(c, CONTROLLER_MANAGER))
            .soak()
            .tidy(),
    ]
}

fn good(cluster: &Cluster) -> Result<()> {
    proves(cluster, || changes::good_flag(cluster, "--v=2"))
}

fn shared_port(cluster: &Cluster) -> Result<()> {
    proves(cluster, || changes::good_flag_on_shared_port(cluster))
}

fn proves(cluster: &Cluster, change: impl FnOnce() -> Result<Duration>) -> Result<()> {
    let old = cluster.node().workload(APISERVER)?;
    change()?;
    cluster.wait_until_at_rest()?;
    let new = cluster.node().workload(APISERVER)?;
    ensure!(
        new.last_known_good != old.last_known_good && new.last_known_good == new.assigned,
        "{new:?}"
    );
    let blamed = new.failed_revisions();
    ensure!(blamed.iter().all(|id| old.failed_revisions().contains(id)), "{new:?}");
    Ok(())
}

fn bad_flag(cluster: &Cluster) -> Result<()> {
    changes::bad_flag(cluster)?;
    stays_on_checkpoint(cluster)?;
    changes::power_cut_while_broken(cluster)?;
    undo(cluster, APISERVER)
}

fn missing_image(cluster: &Cluster) -> Result<()> {
    changes::missing_image(cluster)?;
    changes::power_cut_while_broken(cluster)?;
    undo(cluster, APISERVER)
}

fn never_serves(cluster: &Cluster) -> Result<()> {
    changes::never_serves(cluster)?;
    stays_on_checkpoint(cluster)?;
    undo(cluster, APISERVER)
}

/// At boot the newest revision has not failed yet, and the kubelet will not stop a static pod.
fn cut_before_verdict(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let changes: [&dyn Fn() -> Result<()>; 2] = [
        &|| cluster.roll_out_flag(APISERVER, "--no-such-flag-either"), //
        &|| changes::roll_out_missing_image(cluster),
    ];
    for change in changes {
        let before = node.workload(APISERVER)?.assigned;
        change()?;
        node.wait_for_status(APISERVER, "is saved anew", |w| w.assigned != before)?;
        changes::power_cut_while_broken(cluster)?;
        undo(cluster, APISERVER)?;
    }
    Ok(())
}

fn ruined_key(cluster: &Cluster) -> Result<()> {
    let good = last_known_good(cluster, APISERVER)?;
    changes::ruined_key_then_power_cut(cluster)?;
    // The parent gets its own try, whenever the kubelet comes to start it.
    changes::wait_for_fallback(cluster, APISERVER, &good)?;
    stays_on_checkpoint(cluster)
}

/// It goes while a good revision is on trial, which then looks as if it had failed.
fn etcd_away(cluster: &Cluster) -> Result<()> {
    proves(cluster, || {
        let away = changes::good_flag(cluster, "--v=3")?;
        cluster.stop_etcd()?;
        sleep(cluster.handover_timeout() * 3);
        cluster.start_etcd()?;
        wait::note("etcd is back");
        // By now the kubelet may be backing off for minutes.
        let patience = Duration::from_mins(10);
        wait::within(patience, "the node settles", || cluster.node().settled())?;
        Ok(away)
    })
}

fn held_back(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let mut held = Vec::new();
    for name in [SCHEDULER, APISERVER] {
        let good = last_known_good(cluster, name)?;
        cluster.roll_out(name, |container| {
            container["resources"]["requests"]["cpu"] = "9000".into();
        })?;
        changes::wait_until_checkpoint_serves(cluster, name, &good)?;
        held.push((name, good));
    }
    let all_serve =
        || held.iter().try_for_each(|(name, good)| changes::checkpoint_serves(cluster, name, good));
    wait::until("both checkpoints serve", all_serve)?;
    wait::throughout(cluster.pace().grace_period() * 10, "both keep serving", all_serve)?;
    for (name, _) in &held {
        let workload = node.workload(name)?;
        ensure!(workload.reason() == Some("ReplacementMissing"), "{workload:?}");
        cluster.undo(name)?;
    }
    cluster.wait_until_at_rest()
}

fn bad_controller(cluster: &Cluster, name: &str) -> Result<()> {
    let good = last_known_good(cluster, name)?;
    let apiserver = cluster.node().only(APISERVER, Role::Parent)?;
    let api = cluster.watch_api();
    cluster.roll_out_flag(name, BAD_FLAG)?;
    changes::wait_for_fallback(cluster, name, &good)?;
    cluster.wait_until_pods_are_scheduled()?;
    undo(cluster, name)?;
    ensure!(api.stop()?.total().is_zero(), "the API was away");
    ensure!(cluster.node().only(APISERVER, Role::Parent)?.id == apiserver.id);
    Ok(())
}

fn stays_on_checkpoint(cluster: &Cluster) -> Result<()> {
    let good = last_known_good(cluster, APISERVER)?;
    let node = cluster.node();
    let checkpoint = node.running(APISERVER, Role::Checkpoint)?;
    wait::throughout(A_RESTART, "the checkpoint serves, whatever its parent does", || {
        ensure!(node.running(APISERVER, Role::Checkpoint)?.id == checkpoint.id, "it restarted");
        changes::checkpoint_serves(cluster, APISERVER, &good)
    })?;
    node.wait_until_manifests_rest(cluster.pace().grace_period())
}

fn undo(cluster: &Cluster, name: &str) -> Result<()> {
    let good = last_known_good(cluster, name)?;
    cluster.undo(name)?;
    cluster.wait_until_at_rest()?;
    ensure!(last_known_good(cluster, name)? == good, "the same template made another revision");
    Ok(())
}
