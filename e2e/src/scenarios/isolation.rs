//! One frozen copy, one busy workload or one full node stops nothing else.

use anyhow::{Result, ensure};

use super::{Scenario, busy, changes, sample};
use crate::cluster::{APISERVER, CHECKPOINTER, Cluster, Role, Service, Start};
use crate::wait;

pub(super) fn scenarios() -> Vec<Scenario> {
    let scenario = |name, run| Scenario::new(name, Start::SelfHosted, run);
    vec![
        scenario("isolation_frozen_leader", frozen_leader).tidy(),
        scenario("isolation_busy_workload", busy_workload).soak(),
        scenario("isolation_pod_slots", pod_slots).soak(),
    ]
}

fn frozen_leader(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let leader = node.running(CHECKPOINTER, Role::Parent)?;
    node.freeze(&leader)?;
    proves_a_flag(cluster, "--event-ttl=59m")?;
    node.thaw(&leader)?;
    cluster.wait_until_at_rest()
}

fn busy_workload(cluster: &Cluster) -> Result<()> {
    busy::while_saved(cluster, || proves_a_flag(cluster, "--event-ttl=58m"))
}

fn proves_a_flag(cluster: &Cluster, flag: &str) -> Result<()> {
    let node = cluster.node();
    let old = node.workload(APISERVER)?;
    let away = changes::good_flag(cluster, flag)?;
    wait::note(format!("the API was away for {away:.1?}"));
    let new = node.wait_for_status(APISERVER, "is proven anew", |w| {
        w.last_known_good != old.last_known_good
    })?;
    ensure!(new.failed_revisions().iter().all(|id| old.failed_revisions().contains(id)), "{new:?}");
    let events = cluster.list("events --field-selector reason=CheckpointFailed")?;
    let is_about_it = |event: &&serde_json::Value| {
        new.assigned.as_ref().is_some_and(|revision| event.to_string().contains(revision))
    };
    ensure!(!events.iter().any(|event| is_about_it(&event)), "it was blamed at first");
    Ok(())
}

/// The parents fit, and would not beside a checkpoint each.
fn pod_slots(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    node.configure_kubelet("maxPods", 28)?;
    node.restart(Service::Kubelet)?;
    let names: Vec<_> = (0..12).map(|number| format!("load-{number}")).collect();
    names.iter().try_for_each(|name| sample::create(cluster, name, "value"))?;
    let parents_run = || {
        wait::until("every parent runs", || {
            let rejected =
                cluster.kubectl("get pods -o name --field-selector status.phase=Failed")?;
            ensure!(rejected.is_empty(), "the kubelet rejected {rejected}");
            names.iter().try_for_each(|name| node.only(name, Role::Parent).map(drop))
        })?;
        cluster.wait_until_settled()
    };
    parents_run()?;
    node.power_cycle()?;
    parents_run()?;
    let warnings = node.status()?.warnings;
    ensure!(warnings.iter().any(|warning| warning.reason == "NoPodSlot"), "{warnings:?}");
    Ok(())
}
