//! On a pivoted cluster, a change to the only apiserver goes unnoticed.

use anyhow::{Result, ensure};

use super::surges::{self, Bad};
use super::{Scenario, recovery};
use crate::cluster::{APISERVER, Cluster, Place, Role, Start, WITH_LEASES};
use crate::install::CONTROL_PLANE;

pub(super) fn scenarios() -> Vec<Scenario> {
    let pivoted = |name, run| Scenario::new(name, Start::Pivoted, run).tidy();
    vec![
        pivoted("sharing_good_rollout", good_rollout),
        pivoted("sharing_bad_rollouts", bad_rollouts),
        pivoted("sharing_boot", boot),
    ]
}

fn unnoticed(cluster: &Cluster, change: impl FnOnce() -> Result<()>) -> Result<()> {
    cluster.prepare_load()?;
    // Kubernetes replaces at once a pod that is not ready, as one is for 10 s after a boot.
    surges::wait_until_ready(cluster)?;
    let others =
        || WITH_LEASES.map(|name| cluster.node().only(name, Role::Parent).ok().map(|it| it.id));
    let before = others();
    cluster.under_load(&Place::ALL, change)?.require_unnoticed()?;
    ensure!(others() == before, "the scheduler or the controller manager has restarted");
    Ok(())
}

fn good_rollout(cluster: &Cluster) -> Result<()> {
    unnoticed(cluster, || surges::good_flag(cluster, APISERVER, "--v=1"))
}

fn bad_rollouts(cluster: &Cluster) -> Result<()> {
    Bad::ALL.into_iter().try_for_each(|bad| {
        unnoticed(cluster, || bad.roll_out(cluster).and_then(|()| surges::undo(cluster)))
    })
}

fn boot(cluster: &Cluster) -> Result<()> {
    cluster.prepare_load()?;
    let restarts = || -> Result<Vec<u64>> {
        let count = |name| -> Result<u64> {
            let path = "jsonpath={.items[*].status.containerStatuses[0].restartCount}";
            Ok(cluster.kubectl(&format!("get pods -l component={name} -o {path}"))?.parse()?)
        };
        CONTROL_PLANE.into_iter().map(count).collect()
    };
    let once_more: Vec<_> = restarts()?.iter().map(|count| count + 1).collect();
    recovery::reboot(cluster)?;
    cluster
        .under_load(&[Place::OffTheNode], || cluster.wait_until_settled())?
        .require_unnoticed()?;
    ensure!(restarts()? == once_more, "a parent has crashed");
    Ok(())
}
