//! One component under two names: as an orphan, a renamed workload, or someone else's static pod.

use anyhow::{Result, ensure};

use super::{Scenario, changes};
use crate::cluster::{APISERVER, Cluster, MANIFESTS, Role, SCHEDULER, Start};
use crate::wait;

pub(super) fn scenarios() -> Vec<Scenario> {
    let scenario = |name, run| Scenario::new(name, Start::SelfHosted, run).soak();
    vec![
        scenario("identity_orphan", orphan).tidy(),
        scenario("identity_renamed", renamed),
        scenario("identity_duplicate_key", duplicate_key),
    ]
}

fn orphan(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let daemon_set = cluster.definition(&format!("daemonset/{APISERVER}"))?;
    let count = node.status()?.workloads.len();
    cluster.kubectl(&format!("delete daemonset/{APISERVER} --cascade=orphan"))?;
    wait::throughout(cluster.pace().grace_period() * 2, "nothing changes", || {
        ensure!(node.status()?.workloads.len() == count, "{:?}", node.status()?);
        node.settled()
    })?;
    cluster.apply(&[daemon_set])?;
    changes::good_flag(cluster, "--v=2")?;
    cluster.wait_until_at_rest()?;
    ensure!(node.workload(APISERVER)?.failed_revisions().is_empty(), "{:?}", node.status()?);
    Ok(())
}

fn renamed(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let mut daemon_set = cluster.definition(&format!("daemonset/{APISERVER}"))?;
    daemon_set["metadata"]["name"] = "renamed".into();
    cluster.kubectl(&format!("delete daemonset/{APISERVER}"))?;
    node.wait_for(APISERVER, Role::Checkpoint)?;
    wait::until("it is created under another name", || cluster.apply(&[daemon_set.clone()]))?;
    cluster.wait_until_at_rest()?;
    ensure!(node.stored(APISERVER).is_none(), "{:?}", node.status()?);
    node.power_cycle()?;
    cluster.wait_until_at_rest()
}

/// The kubelet runs a manifest that a strict reader refuses.
fn duplicate_key(cluster: &Cluster) -> Result<()> {
    let (node, file) = (cluster.node(), format!("{MANIFESTS}/{SCHEDULER}.yaml"));
    node.kubeadm_init_phase("control-plane scheduler")?;
    node.write(&file, format!("kind: Pod\n{}", node.read(&file)?))?;
    cluster.kubectl(&format!("delete daemonset/{SCHEDULER}"))?;
    node.power_cycle()?;
    let running = node.wait_for(SCHEDULER, Role::Static)?;
    cluster.wait_until_parent_serves(APISERVER)?;
    wait::throughout(cluster.pace().grace_period() * 2, "no checkpoint is beside it", || {
        ensure!(node.active_revisions(SCHEDULER).is_empty(), "{running:?} has company");
        Ok(())
    })?;
    ensure!(node.workload(SCHEDULER)?.reason() == Some("StaticPodPresent"), "{:?}", node.status()?);
    Ok(())
}
