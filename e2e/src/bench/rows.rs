//! What the benchmark measures.

use std::time::Duration;

use anyhow::Result;

use super::{Sample, cost, requests};
use crate::cluster::{Cluster, Start};
use crate::image;
use crate::scenarios::{busy, changes, pivot, recovery};

pub(super) const POWER_ON_STATIC: &str = "Power-on to a ready API with static pods, s";
pub(super) const POWER_ON: &str = "Power-on to a ready API, s";

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) name: &'static str,
    pub(super) start: Start,
    pub(super) measure: fn(&Cluster) -> Result<Vec<Sample>>,
}

const fn pivoted(name: &'static str, measure: fn(&Cluster) -> Result<Vec<Sample>>) -> Row {
    Row { name, start: Start::Pivoted, measure }
}

/// Its DaemonSets neither share their ports nor surge.
const fn self_hosted(name: &'static str, measure: fn(&Cluster) -> Result<Vec<Sample>>) -> Row {
    Row { name, start: Start::SelfHosted, measure }
}

pub(super) const ROWS: &[Row] = &[
    Row {
        name: "power_on_static",
        start: Start::Static,
        measure: |c| Ok(vec![Sample::new(POWER_ON_STATIC, recovery::reboot(c)?.as_secs_f64())]),
    },
    pivoted("power_on_pivoted", |c| {
        let recovery = recovery::recover(c)?;
        Ok(vec![
            Sample::new(POWER_ON, recovery.to_ready_api.as_secs_f64()),
            Sample::new(
                "Power-on until every parent serves, s",
                recovery.to_serving_parents.as_secs_f64(),
            ),
        ])
    }),
    pivoted("requests_boot", requests::boot),
    pivoted("requests_good_pivoted", requests::good_rollout),
    Row { name: "requests_good_static", start: Start::Static, measure: requests::good_rollout },
    pivoted("requests_bad_pivoted", requests::bad_rollouts),
    Row { name: "requests_bad_static", start: Start::Static, measure: requests::bad_rollouts },
    pivoted("rest", |c| cost::at_rest(c, "at rest")),
    self_hosted("boot_unshared", |c| {
        let recovery = recovery::recover(c)?;
        Ok(vec![
            Sample::new(
                "Power-on until every parent serves, with no shared port, s",
                recovery.to_serving_parents.as_secs_f64(),
            ),
            away("the handover after a boot", recovery.away_in_handover),
        ])
    }),
    self_hosted("rollout_good", |c| {
        Ok(vec![away("a good rollout", changes::good_flag(c, "--v=1")?)])
    }),
    self_hosted("rollout_busy_ignored", |c| {
        let time = busy::while_ignored(c, || changes::good_flag(c, "--v=1"))?;
        Ok(vec![away("a good rollout beside a busy workload that is not checkpointed", time)])
    }),
    self_hosted("rollout_busy_saved", |c| {
        let time = busy::while_saved(c, || changes::good_flag(c, "--v=1"))?;
        Ok(vec![away("a good rollout beside a busy workload that is checkpointed", time)])
    }),
    self_hosted("rollout_bad_flag", |c| {
        Ok(vec![
            away("a bad flag", changes::bad_flag(c)?),
            away("a power cut after a bad flag", changes::power_cut_while_broken(c)?),
        ])
    }),
    self_hosted("rollout_missing_image", |c| {
        Ok(vec![
            away("a missing image", changes::missing_image(c)?),
            away("a power cut after a missing image", changes::power_cut_while_broken(c)?),
        ])
    }),
    self_hosted("rollout_never_serves", |c| {
        Ok(vec![away("a pod that holds the port and never serves", changes::never_serves(c)?)])
    }),
    self_hosted("rollout_ruined_key", |c| {
        Ok(vec![away("a power cut after a ruined key", changes::ruined_key_then_power_cut(c)?)])
    }),
    Row { name: "pivot_unpivot", start: Start::Static, measure: there_and_back },
    self_hosted("secret", cost::saving_a_secret),
    Row { name: "scale", start: Start::Installed, measure: cost::at_scale },
];

/// The pivot's time includes installing the checkpointer.
fn there_and_back(cluster: &Cluster) -> Result<Vec<Sample>> {
    cluster.wait_until_pods_are_scheduled()?;
    let there = pivot::measure(cluster, &format!("pivot --image {}", image::CHECKPOINTER))?;
    cluster.wait_until_pods_are_scheduled()?;
    let back = pivot::measure(cluster, "unpivot")?;
    Ok(vec![
        Sample::new("Pivot of one node, s", there.whole.as_secs_f64()),
        away("a pivot", there.api_away),
        Sample::new("Unpivot of one node, s", back.whole.as_secs_f64()),
        away("an unpivot", back.api_away),
    ])
}

fn away(cause: &str, time: Duration) -> Sample {
    Sample::new(format!("API away for {cause}, s"), time.as_secs_f64())
}
