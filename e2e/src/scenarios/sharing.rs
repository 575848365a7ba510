//! On a pivoted cluster, a change to the only apiserver goes unnoticed.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::pivot::Running;
use super::surges::{self, Bad};
use super::{Scenario, held_surges, pivot};
use crate::cluster::{
    APISERVER, CHECKPOINTER, Cluster, Place, Role, SCHEDULER, Start, WITH_LEASES,
};
use crate::install::CONTROL_PLANE;
use crate::wait;

pub(super) fn scenarios() -> Vec<Scenario> {
    let pivoted = |name, run| Scenario::new(name, Start::Pivoted, run);
    vec![
        pivoted("sharing_good_rollout", good_rollout).tidy(),
        pivoted("sharing_bad_flag", |c| bad_rollout(c, Bad::Flag)).tidy().soak(),
        pivoted("sharing_missing_image", |c| bad_rollout(c, Bad::MissingImage)).tidy().soak(),
        pivoted("sharing_never_serves", |c| bad_rollout(c, Bad::NeverServes)).tidy().soak(),
        pivoted("sharing_rejects_clients", |c| bad_rollout(c, Bad::RejectsClients)).tidy(),
        pivoted("sharing_rehearsal", rehearsal).tidy(),
        pivoted("sharing_boot", boot).tidy(),
        pivoted("sharing_daemon_stops", daemon_stops).tidy().soak(),
        pivoted("sharing_old_pod_goes", old_pod_goes).tidy().soak(),
        pivoted("sharing_controllers", controllers).tidy().soak(),
        pivoted("sharing_rollback", rollback).tidy().soak(),
        pivoted("sharing_low_memory", low_memory).soak(),
        pivoted("sharing_bind_address", bind_address).soak(),
        pivoted("sharing_kubelet_on_loopback", kubelet_on_loopback).soak(),
        pivoted("sharing_three_masters", three_masters).three_masters().soak(),
    ]
}

pub(super) fn unnoticed(cluster: &Cluster, change: impl FnOnce() -> Result<()>) -> Result<()> {
    unnoticed_in(cluster, &Place::ALL, change)
}

fn unnoticed_in(
    cluster: &Cluster,
    places: &[Place],
    change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (tally, restarts) = surges::measure(cluster, places, change)?;
    ensure!(restarts == 0, "the scheduler or the controller manager has restarted");
    tally.require_unnoticed()
}

pub(super) fn good_rollout(cluster: &Cluster) -> Result<()> {
    unnoticed(cluster, || surges::good_flag(cluster, APISERVER, "--v=1"))
}

fn there_and_back(cluster: &Cluster, bad: Bad) -> Result<()> {
    bad.roll_out(cluster)?;
    surges::undo(cluster)
}

fn bad_rollout(cluster: &Cluster, bad: Bad) -> Result<()> {
    unnoticed(cluster, || there_and_back(cluster, bad))
}

fn boot(cluster: &Cluster) -> Result<()> {
    let restarts = || -> Result<Vec<u64>> {
        let count = |name| -> Result<u64> {
            let path = "jsonpath={.items[*].status.containerStatuses[0].restartCount}";
            Ok(cluster.kubectl(&format!("get pods -l component={name} -o {path}"))?.parse()?)
        };
        CONTROL_PLANE.into_iter().map(count).collect()
    };
    let once_more: Vec<_> = restarts()?.iter().map(|count| count + 1).collect();
    surges::boot(cluster)?.1.require_unnoticed()?;
    wait::until("each parent has started once more, and so has not crashed", || {
        let restarts = restarts()?;
        ensure!(restarts == once_more, "{restarts:?}");
        Ok(())
    })
}

fn rehearsal(cluster: &Cluster) -> Result<()> {
    const KEY: &str = "/etc/kubernetes/pki/sa.pub";
    let node = cluster.node();
    let parent = node.only(APISERVER, Role::Parent)?;
    unnoticed(cluster, || {
        // The parent read this at its start, so only the next start would miss it.
        node.sh(&format!("mv {KEY} {KEY}.away"))?;
        pivot::refused(node, "rehearse kube-apiserver", "exited with code 1. Its log ends: ")?;
        ensure!(node.copies(APISERVER).len() == 1, "its checkpoint still runs");
        node.wait_until_unsafe("RehearsalFailed")?;
        node.sh(&format!("mv {KEY}.away {KEY}"))?;

        let command = Running::start(node, "rehearse kube-apiserver")?;
        let checkpoint =
            wait::until("it runs twice", || node.running(APISERVER, Role::Checkpoint))?;
        let mirror =
            wait::quietly("it has a mirror", || cluster.get(&format!("pod/{}", checkpoint.pod)))?;
        ensure!(mirror["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "250m");
        command.signal("KILL")?;
        command.finish()?;
        cluster.wait_until_settled()?;

        pivot::run(node, "rehearse")?;
        for name in CONTROL_PLANE {
            let workload = node.workload(name)?;
            let last = workload.revisions.last().and_then(|it| it.rehearsed.as_ref());
            ensure!(last.is_some_and(|it| it["failure"].is_null()), "{workload:?}");
        }
        cluster.wait_until_settled()
    })?;
    ensure!(node.only(APISERVER, Role::Parent)?.id == parent.id, "the parent has restarted");
    Ok(())
}

/// With no garbage collection the apiserver outgrows the least that is asked for.
fn low_memory(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    cluster.kubectl("set env daemonset/kube-apiserver GOGC=off")?;
    surges::wait_until_rolled_out(cluster, APISERVER)?;
    node.write("/run/meminfo", "MemAvailable: 524288 kB\n")?;
    node.sh("mount --bind /run/meminfo /proc/meminfo")?;
    pivot::refused(node, "rehearse kube-apiserver", "and 512 MiB is available")?;
    ensure!(pivot::run(node, "pivot")?.contains("cannot run two of its pods"), "pivot is silent");
    Ok(())
}

fn wait_until_two_run(cluster: &Cluster) -> Result<()> {
    wait::until("two apiservers run", || {
        ensure!(cluster.node().copies(APISERVER).len() == 2, "one does");
        Ok(())
    })
}

/// Both copies are frozen, and later killed, at each step of a rollout.
fn daemon_stops(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let stop_daemons = || {
        let copies = wait::quietly("both copies run", || {
            Some(node.copies(CHECKPOINTER)).filter(|it| it.len() == 2).context("one is down")
        })?;
        copies.iter().try_for_each(|copy| node.freeze(copy))?;
        wait::throughout(Duration::from_secs(8), "the port answers", || node.api_ready())?;
        copies.iter().try_for_each(|copy| node.kill(copy))
    };
    let two_run = || wait_until_two_run(cluster);
    let is_served_by_newest = || {
        node.wait_for_status(APISERVER, "is served anew", |w| {
            w.active == w.assigned && w.assigned != w.last_known_good
        })
    };
    let steps: [&dyn Fn() -> Result<()>; 3] =
        [&|| Ok(()), &two_run, &|| is_served_by_newest().map(drop)];
    for (number, step) in steps.into_iter().enumerate() {
        unnoticed(cluster, || {
            cluster.roll_out_flag(APISERVER, &format!("--max-requests-inflight=50{number}"))?;
            step()?;
            stop_daemons()?;
            surges::wait_until_rolled_out(cluster, APISERVER)
        })?;
        cluster.reset_back_offs()?;
    }
    for bad in [Bad::NeverServes, Bad::RejectsClients] {
        unnoticed(cluster, || {
            cluster.roll_out(APISERVER, |container| bad.spoil(container))?;
            two_run()?;
            stop_daemons()?;
            surges::undo(cluster)
        })?;
        cluster.reset_back_offs()?;
    }
    Ok(())
}

/// It is deleted with no rollout, and then with a bad one under way.
fn old_pod_goes(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    unnoticed(cluster, || {
        cluster.kubectl("delete pods -l component=kube-apiserver --request-timeout=0")?;
        surges::wait_until_rolled_out(cluster, APISERVER)
    })?;
    unnoticed(cluster, || {
        let old = node.only(APISERVER, Role::Parent)?;
        Bad::RejectsClients.roll_out(cluster)?;
        cluster.kubectl(&format!("delete pod/{} --request-timeout=0", old.pod))?;
        node.wait_for_status(APISERVER, "has fallen back", |w| w.served_by == "checkpoint")?;
        surges::undo(cluster)
    })?;
    // This one is still on trial when the old pod ends.
    unnoticed(cluster, || {
        let old = node.only(APISERVER, Role::Parent)?;
        cluster.roll_out(APISERVER, |container| Bad::NeverServes.spoil(container))?;
        wait_until_two_run(cluster)?;
        cluster.kubectl(&format!("delete pod/{} --request-timeout=0", old.pod))?;
        node.wait_for_status(APISERVER, "is relieved", |w| w.served_by == "checkpoint")?;
        surges::undo(cluster)
    })
}

fn controllers(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    for name in WITH_LEASES {
        surges::wait_until_rolled_out(cluster, name)?;
        surges::good_flag(cluster, name, "--v=1")?;
        cluster.wait_until_pods_are_scheduled()?;
    }
    let old = node.only(SCHEDULER, Role::Parent)?;
    cluster.roll_out_flag(SCHEDULER, "--leader-elect=false")?;
    let blocked =
        node.wait_for_status(SCHEDULER, "is blocked", |w| w.reason() == Some("RolloutBlocked"))?;
    ensure!(blocked.not_steered.is_some_and(|why| why.contains("--leader-elect")));
    held_surges::wait_until_stopped(cluster, "--leader-elect")?;
    ensure!(node.wait_for(SCHEDULER, Role::Parent)?.id == old.id, "the old one has gone");
    cluster.undo(SCHEDULER)?;
    surges::wait_until_rolled_out(cluster, SCHEDULER)
}

fn rollback(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    unnoticed(cluster, || surges::good_flag(cluster, APISERVER, "--v=2"))?;
    unnoticed(cluster, || {
        pivot::run(node, "rollback kube-apiserver")?;
        ensure!(!node.wait_for(APISERVER, Role::Checkpoint)?.has_flag("--v=2"));
        pivot::run(node, "rollback --release")?;
        cluster.wait_until_settled()
    })
}

/// The apiserver then calls itself from the address that the kubelet and its probes use.
fn bind_address(cluster: &Cluster) -> Result<()> {
    let (node, places) = (cluster.node(), [Place::OffTheNode, Place::InAPod]);
    let old = node.only(APISERVER, Role::Parent)?;
    held_surges::block(cluster, "--bind-address=$(HOST_IP)", "different addresses")?;
    cluster.kubectl(&format!("delete pod/{} --wait=false", old.pod))?;
    surges::wait_until_rolled_out(cluster, APISERVER)?;
    node.wait_for_status(APISERVER, "steers again", |w| w.not_steered.is_none())?;

    unnoticed_in(cluster, &places, || surges::good_flag(cluster, APISERVER, "--v=1"))?;
    for bad in [Bad::NeverServes, Bad::RejectsClients] {
        unnoticed_in(cluster, &places, || {
            bad.roll_out(cluster)?;
            let old = node
                .copies(APISERVER)
                .into_iter()
                .find(|it| it.command.last().is_some_and(|word| word == "--v=1"));
            let old = old.context("the old pod has gone")?;
            // Longer than the kubelet's probes take to give up.
            wait::throughout(Duration::from_mins(1), "the old pod stays", || {
                ensure!(
                    cluster.get(&format!("pod/{}", old.pod))?["metadata"]["deletionTimestamp"]
                        .is_null()
                );
                Ok(())
            })?;
            surges::undo(cluster)
        })?;
    }
    Ok(())
}

/// First with IPv6, and then without, when the apiserver calls itself from 127.0.0.1 too.
fn kubelet_on_loopback(cluster: &Cluster) -> Result<()> {
    const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
    let node = cluster.node();
    let mut config: serde_json::Value = serde_saphyr::from_str(&node.read(KUBECONFIG)?)?;
    let server = &mut config["clusters"][0]["cluster"];
    (server["server"], server["tls-server-name"]) =
        (json!("https://127.0.0.1:6443"), json!("kubernetes"));
    node.write(KUBECONFIG, config.to_string())?;
    cluster.reset_back_offs()?;
    unnoticed(cluster, || surges::good_flag(cluster, APISERVER, "--v=1"))?;
    bad_rollout(cluster, Bad::RejectsClients)?;

    node.sh("ip address delete ::1/128 dev lo")?;
    let places = [Place::OffTheNode, Place::InAPod];
    // It must start without that address.
    let old = node.only(APISERVER, Role::Parent)?;
    node.kill(&old)?;
    wait::until("it starts again", || {
        ensure!(node.running(APISERVER, Role::Parent)?.id != old.id, "the old one runs");
        Ok(())
    })?;
    cluster.wait_until_at_rest()?;
    unnoticed_in(cluster, &places, || surges::good_flag(cluster, APISERVER, "--v=3"))?;
    for bad in [Bad::NeverServes, Bad::RejectsClients] {
        unnoticed_in(cluster, &places, || there_and_back(cluster, bad))?;
    }
    Ok(())
}

fn three_masters(cluster: &Cluster) -> Result<()> {
    let places = [Place::OffTheNode, Place::InAPod];
    surges::wait_until_rolled_out(cluster, APISERVER)?;
    unnoticed_in(cluster, &places, || surges::good_flag(cluster, APISERVER, "--v=1"))?;
    unnoticed_in(cluster, &places, || {
        Bad::RejectsClients.stop_at_one_master(cluster)?;
        surges::undo(cluster)
    })
}
