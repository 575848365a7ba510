//! "Safe" is true, and status names the cause when it is not.

use anyhow::{Context, Result, ensure};

use super::Scenario;
use super::changes::last_known_good;
use crate::cluster::{APISERVER, Cluster, SCHEDULER, Start};
use crate::{shell, wait};

pub(super) fn scenarios() -> Vec<Scenario> {
    let scenario = |name, run| Scenario::new(name, Start::SelfHosted, run);
    vec![
        scenario("verdict_full_disk", full_disk).tidy(),
        scenario("verdict_good_rollout", good_rollout).tidy().soak(),
        scenario("verdict_wrong_key_on_host", wrong_key_on_host).soak(),
        scenario("verdict_damage_before_rollout", damage_before_rollout).tidy(),
    ]
}

/// ext4 goes on reporting free blocks that nobody can have.
fn full_disk(cluster: &Cluster) -> Result<()> {
    let (node, filler) = (cluster.node(), "/etc/kubernetes/filler");
    // etcd is on this disk too, and has made room for its next writes.
    node.sh(&format!("while fallocate -o $(stat -c %s {filler} 2>/dev/null || echo 0) -l 256K {filler}; do :; done; true"))?;
    let status = node.status();
    node.remove(filler)?;
    let status = status?;
    ensure!(status.reasons.iter().any(|fault| fault.reason == "StoreFailed"), "{status:?}");
    cluster.wait_until_settled()
}

fn good_rollout(cluster: &Cluster) -> Result<()> {
    let (node, old) = (cluster.node(), last_known_good(cluster, APISERVER)?);
    cluster.roll_out_flag(APISERVER, "--v=2")?;
    wait::until("it is not safe", || {
        ensure!(!node.status()?.safe_to_reboot, "it is");
        Ok(())
    })?;
    let untrue = wait::until("the new revision is proven", || {
        let status = node.status()?;
        let apiserver =
            status.workloads.iter().find(|w| w.name == APISERVER).context("no record")?;
        let is_proven = apiserver.last_known_good.as_ref() != Some(&old);
        let has_error = status.workloads.iter().any(|workload| workload.error.is_some());
        if has_error || (status.safe_to_reboot && !is_proven) {
            return Ok(Some(status));
        }
        ensure!(is_proven, "{apiserver:?}");
        Ok(None)
    })?;
    ensure!(untrue.is_none(), "{untrue:?}");
    cluster.wait_until_at_rest()
}

fn wrong_key_on_host(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    node.write("/etc/kubernetes/pki/sa.key", "not a key")?;
    node.sync()?;
    node.power_cycle()?;
    wait::until("status names the crash", || {
        let said = node.checkpointer("status")?.stdout;
        let last_line = said.lines().find(|line| line.contains("Last line: "));
        let names_it = ["Unsafe: NotServing", "exited with code 1", "Log: /var/log/pods/"];
        ensure!(names_it.iter().all(|words| said.contains(words)), "{said}");
        ensure!(last_line.is_some_and(|line| line.contains("sa.key")), "{said}");
        ensure!(!said.contains("Wait for it"), "{said}");
        Ok(())
    })
}

/// Only the scheduler's checkpoint can bind its successor.
fn damage_before_rollout(cluster: &Cluster) -> Result<()> {
    let (node, old) = (cluster.node(), last_known_good(cluster, SCHEDULER)?);
    let stored = node.stored(SCHEDULER).context("it is not stored")?;
    for revision in shell::entries(stored.join("revisions")) {
        std::fs::remove_file(revision.join("revision.json"))?;
    }
    cluster.roll_out_flag(SCHEDULER, "--v=3")?;
    node.wait_for_status(SCHEDULER, "is proven anew", |w| {
        w.last_known_good.as_ref().is_some_and(|new| *new != old)
    })?;
    cluster.wait_until_at_rest()
}
