//! Changes to an apiserver that shares its port and surges. Each ends when the outcome is plain.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::changes::{BAD_FLAG, MISSING_IMAGE};
use super::recovery;
use crate::cluster::{APISERVER, Cluster, Place, Role, Tally, WITH_LEASES, set_flag};
use crate::wait;

/// kubeadm's start-up probe allows over four minutes.
const LONGEST_START: Duration = Duration::from_mins(8);

#[derive(Clone, Copy)]
pub(crate) enum Bad {
    Flag,
    MissingImage,
    NeverServes,
    RejectsClients,
}

impl Bad {
    pub(crate) const ALL: [Self; 4] =
        [Self::Flag, Self::MissingImage, Self::NeverServes, Self::RejectsClients];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Flag => "a bad flag",
            Self::MissingImage => "a missing image",
            Self::NeverServes => "a pod that never serves",
            Self::RejectsClients => "a pod that rejects every client",
        }
    }

    pub(crate) fn spoil(self, container: &mut Value) {
        match self {
            Self::Flag => set_flag(container, BAD_FLAG),
            Self::MissingImage => container["image"] = MISSING_IMAGE.into(),
            // It listens first, and then waits for ever to read this.
            Self::NeverServes => set_flag(container, "--token-auth-file=/dev/ptmx"),
            Self::RejectsClients => {
                set_flag(container, "--client-ca-file=/etc/kubernetes/pki/etcd/ca.crt");
            }
        }
    }

    /// Rolls it out, and waits until status names it. The old pod must go on running.
    pub(crate) fn roll_out(self, cluster: &Cluster) -> Result<()> {
        let (node, old) = (cluster.node(), cluster.node().only(APISERVER, Role::Parent)?);
        cluster.roll_out(APISERVER, |container| {
            self.spoil(container);
            if cluster.is_brisk() {
                container["startupProbe"]["failureThreshold"] = json!(1);
            }
        })?;
        let reason =
            if matches!(self, Self::MissingImage) { "ImageMissing" } else { "RevisionFailed" };
        let workload = wait::within(LONGEST_START, "status names the fault", || {
            let workload = node.workload(APISERVER)?;
            ensure!(workload.reason() == Some(reason), "{workload:?}");
            Ok(workload)
        })?;
        wait::note(format!("{}: {:?}", self.name(), workload.error));
        ensure!(workload.state == "standby" && workload.served_by == "parent", "{workload:?}");
        ensure!(node.copies(APISERVER).iter().any(|it| it.id == old.id), "the old pod has gone");
        Ok(())
    }

    /// Rolls it out to several masters. It must stop at the first, and every old pod go on running.
    pub(super) fn stop_at_one_master(self, cluster: &Cluster) -> Result<()> {
        let nodes = cluster.nodes();
        let old = nodes.iter().map(|node| node.only(APISERVER, Role::Parent));
        let old = old.collect::<Result<Vec<_>>>()?;
        cluster.roll_out(APISERVER, |container| self.spoil(container))?;
        let has_stopped = || {
            let workloads = nodes.iter().filter_map(|node| node.workload(APISERVER).ok());
            let failed = workloads.filter(|it| it.reason() == Some("RevisionFailed")).count();
            let pods = cluster.list(&format!("pods -l component={APISERVER}"))?.len();
            ensure!((failed, pods) == (1, nodes.len() + 1), "{failed} failed it, with {pods} pods");
            for (node, old) in nodes.iter().zip(&old) {
                let runs = node.copies(APISERVER).iter().any(|it| it.id == old.id);
                ensure!(runs, "the old pod of {} has gone", node.name);
            }
            Ok(())
        };
        wait::until("one master has failed it", has_stopped)?;
        wait::throughout(Duration::from_secs(30), "it goes no further", has_stopped)
    }
}

/// Makes a change under the whole load. Also gives how many of the scheduler and the controller
/// manager have restarted.
pub(crate) fn measure(
    cluster: &Cluster,
    places: &[Place],
    change: impl FnOnce() -> Result<()>,
) -> Result<(Tally, usize)> {
    cluster.prepare_load()?;
    if cluster.node().running(APISERVER, Role::Parent).is_ok() {
        wait_until_ready(cluster)?;
    }
    let running =
        |name| cluster.node().copies(name).into_iter().map(|it| it.id).collect::<Vec<_>>();
    let before = WITH_LEASES.map(running);
    let tally = cluster.under_load(places, change)?;
    let restarts =
        WITH_LEASES.map(running).into_iter().zip(before).filter(|(now, then)| now != then);
    Ok((tally, restarts.count()))
}

/// Gives the time from power-on to a ready API, when the load begins.
pub(crate) fn boot(cluster: &Cluster) -> Result<(Duration, Tally)> {
    cluster.prepare_load()?;
    let to_ready_api = recovery::reboot(cluster)?;
    let places = [Place::OffTheNode, Place::OnTheNode];
    Ok((to_ready_api, cluster.under_load(&places, || cluster.wait_until_settled())?))
}

/// A DaemonSet deletes at once an old pod that is not ready, as one is for up to 10 s after the
/// kubelet starts. `sharing_old_pod_goes` is about that.
pub(super) fn wait_until_ready(cluster: &Cluster) -> Result<()> {
    wait::until("the kubelet calls the apiserver's present container ready", || {
        let container = cluster.node().only(APISERVER, Role::Parent)?;
        let log = cluster.node().read("/var/log/kubelet.log")?;
        let since_start = log.rsplit("Started kubelet").next().unwrap_or_default();
        let started = format!(r#"status="started" pod="kube-system/{}""#, container.pod);
        ensure!(since_start.contains(&started), "its start-up probe has not passed");
        let status = cluster.get(&format!("pod/{}", container.pod))?["status"].take();
        let id = status["containerStatuses"][0]["containerID"].as_str().unwrap_or_default();
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let is_ready = conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
        ensure!(id.ends_with(&container.id) && is_ready, "{status}");
        Ok(())
    })
}

pub(crate) fn undo(cluster: &Cluster) -> Result<()> {
    cluster.undo(APISERVER)?;
    wait_until_rolled_out(cluster, APISERVER)
}

pub(crate) fn good_flag(cluster: &Cluster, name: &str, flag: &str) -> Result<()> {
    cluster.roll_out_flag(name, flag)?;
    wait_until_rolled_out(cluster, name)?;
    ensure!(cluster.node().only(name, Role::Parent)?.has_flag(flag), "the old pod runs");
    Ok(())
}

/// Only the wanted pods are left, each available, and every node is settled.
pub(crate) fn wait_until_rolled_out(cluster: &Cluster, name: &str) -> Result<()> {
    let status = format!("rollout status daemonset/{name} --watch=false");
    wait::within(
        wait::patience() * u32::try_from(cluster.nodes().len())?,
        "it has rolled out",
        || {
            let said = cluster.kubectl(&status)?;
            ensure!(said.contains("successfully"), "{said}");
            Ok(())
        },
    )?;
    wait::quietly("the other pod has gone", || {
        let pods = cluster.list(&format!("pods -l component={name}"))?;
        ensure!(pods.len() == cluster.nodes().len(), "there are {}", pods.len());
        Ok(())
    })?;
    cluster.wait_until_settled()
}
