//! Counts the requests that fail in a change to the apiserver, on a pivoted cluster or a static one.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Sample;
use crate::cluster::{APISERVER, Cluster, Place, Role, Tally, manifest, set_flag};
use crate::scenarios::surges::{self, Bad};
use crate::wait;

/// The picture's panels, each with the measure whose timeline it shows.
pub(super) const PANELS: [(&str, &str); 2] = [
    ("Pivoted", "Failed requests in a good rollout, pivoted"),
    ("Static pods", "Failed requests in a good rollout, static"),
];

pub(super) fn good_rollout(cluster: &Cluster) -> Result<Vec<Sample>> {
    const FLAG: &str = "--v=1";
    measure(cluster, "a good rollout", || {
        if cluster.is_self_hosted() {
            return surges::good_flag(cluster, APISERVER, FLAG);
        }
        edit_static_pod(cluster, |container| set_flag(container, FLAG))?;
        wait_until_static_pod_serves(cluster)
    })
}

/// A static pod's manifest is put back as soon as the old pod has gone, which is as soon as the new
/// one could show its fault.
pub(super) fn bad_rollouts(cluster: &Cluster) -> Result<Vec<Sample>> {
    let each = Bad::ALL.into_iter().map(|bad| {
        measure(cluster, &format!("{} and its undo", bad.name()), || {
            if cluster.is_self_hosted() {
                return bad.roll_out(cluster).and_then(|()| surges::undo(cluster));
            }
            let original = cluster.node().read(&manifest(APISERVER))?;
            edit_static_pod(cluster, |container| bad.spoil(container))?;
            cluster.node().write(&manifest(APISERVER), original)?;
            wait_until_static_pod_serves(cluster)
        })
    });
    Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

pub(super) fn boot(cluster: &Cluster) -> Result<Vec<Sample>> {
    samples("the handover after a boot, pivoted", &surges::boot(cluster)?.1)
}

fn measure(
    cluster: &Cluster,
    case: &str,
    change: impl FnOnce() -> Result<()>,
) -> Result<Vec<Sample>> {
    let case = format!("{case}, {}", if cluster.is_self_hosted() { "pivoted" } else { "static" });
    let (tally, restarts) = surges::measure(cluster, &Place::ALL, change)?;
    let mut samples = samples(&case, &tally)?;
    samples.push(count("Restarts of the other two", &case, restarts));
    Ok(samples)
}

fn samples(case: &str, tally: &Tally) -> Result<Vec<Sample>> {
    Ok(vec![
        count("Requests", case, tally.requests()),
        Sample { timeline: tally.timeline()?, ..count("Failed requests", case, tally.failed) },
        count("Requests sent again", case, tally.sent_again),
        count("Missed events", case, tally.missed_events),
        Sample::new(
            format!("Slowest request in {case}, ms"),
            tally.slowest.div_duration_f64(Duration::from_millis(1)),
        ),
    ])
}

fn count(what: &str, case: &str, count: usize) -> Sample {
    Sample::new(format!("{what} in {case}"), u32::try_from(count).map_or(f64::INFINITY, f64::from))
}

/// Returns once the old pod has gone.
fn edit_static_pod(cluster: &Cluster, change: impl Fn(&mut Value)) -> Result<()> {
    let (node, old) = (cluster.node(), cluster.node().only(APISERVER, Role::Static)?);
    let mut pod: Value = serde_saphyr::from_str(&node.read(&manifest(APISERVER))?)?;
    change(&mut pod["spec"]["containers"][0]);
    node.write(&manifest(APISERVER), pod.to_string())?;
    wait::until("the old static pod has gone", || {
        ensure!(node.copies(APISERVER).iter().all(|copy| copy.id != old.id), "it runs");
        Ok(())
    })
}

fn wait_until_static_pod_serves(cluster: &Cluster) -> Result<()> {
    wait::until("the static pod serves, through the Service too", || {
        cluster.kubectl("get nodes")?;
        cluster.node().service_answers()
    })
}
