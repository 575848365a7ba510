//! The checkpointer in the cluster: installing it, running its commands and reading its status.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{CHECKPOINTER, Cluster, MANIFESTS, Node, Pace, Role, STORE, api};
use crate::install::CONTROL_PLANE;
use crate::shell::{self, Outcome, Run};
use crate::wait;

pub(super) const MANIFEST: &str = include_str!("../../../manifests/pod-checkpointer.yaml");
pub(super) const BRISK_FLAGS: [&str; 2] = ["--trial-period=5s", "--checkpoint-grace-period=5s"];

impl Pace {
    /// The trial period is as long.
    pub(crate) fn grace_period(self) -> Duration {
        Duration::from_secs(if self == Self::Brisk { 5 } else { 60 })
    }
}

/// What `pod-checkpointer status` says.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    pub(crate) safe_to_reboot: bool,
    pub(crate) reasons: Vec<Fault>,
    pub(crate) warnings: Vec<Fault>,
    pub(crate) workloads: Vec<Workload>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Workload {
    pub(crate) name: String,
    pub(crate) state: String,
    pub(crate) assigned: Option<String>,
    pub(crate) active: Option<String>,
    pub(crate) served_by: String,
    pub(crate) last_known_good: Option<String>,
    pub(crate) error: Option<Fault>,
    pub(crate) not_steered: Option<String>,
    pub(crate) revisions: Vec<Revision>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Fault {
    pub(crate) reason: String,
    pub(crate) message: String,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Revision {
    pub(crate) id: String,
    pub(crate) verdict: String,
    pub(crate) rehearsed: Option<Value>,
}

impl Status {
    /// From a run of `status -o json`.
    pub(crate) fn parse(Outcome { success, stdout, stderr }: &Outcome) -> Result<Self> {
        let status: Self = serde_json::from_str(stdout)
            .with_context(|| format!("status says {stdout} {stderr}"))?;
        ensure!(*success == status.safe_to_reboot, "the exit code contradicts {stdout}");
        Ok(status)
    }

    pub(crate) fn workload(self, name: &str) -> Result<Workload> {
        let found = self.workloads.into_iter().find(|workload| workload.name == name);
        found.with_context(|| format!("status does not list {name}"))
    }

    pub(crate) fn blames_nothing(&self) -> Result<()> {
        let workloads = &self.workloads;
        ensure!(workloads.iter().all(|it| it.failed_revisions().is_empty()), "{workloads:?}");
        Ok(())
    }
}

impl Workload {
    /// Its parent serves a proven revision. Only the checkpointer's own checkpoint stays active.
    pub(crate) fn settled(&self) -> Result<()> {
        let is_proven = self.active.is_some() && self.active == self.last_known_good;
        ensure!(is_proven && self.served_by == "parent" && self.error.is_none(), "{self:?}");
        ensure!(self.state == "standby" || self.name == CHECKPOINTER, "{self:?}");
        Ok(())
    }

    pub(crate) fn reason(&self) -> Option<&str> {
        self.error.as_ref().map(|fault| fault.reason.as_str())
    }

    pub(crate) fn failed_revisions(&self) -> Vec<&str> {
        self.revisions.iter().filter(|r| r.verdict == "failed").map(|r| r.id.as_str()).collect()
    }
}

impl Cluster {
    pub(crate) fn pace(&self) -> Pace {
        self.spec.pace
    }

    pub(crate) fn is_brisk(&self) -> bool {
        self.spec.pace == Pace::Brisk
    }

    /// Three apiservers that start at once on two cores can take 20 s.
    pub(crate) fn handover_timeout(&self) -> Duration {
        let is_short = self.is_brisk() && self.spec.masters == 1;
        Duration::from_secs(if is_short { 20 } else { 60 })
    }

    /// The install manifest's DaemonSet, with flags for the cluster's pace.
    pub(crate) fn checkpointer_daemon_set(&self) -> Result<Value> {
        Ok(self.at_pace(serde_saphyr::from_str(MANIFEST)?))
    }

    pub(crate) fn at_pace(&self, mut daemon_set: Value) -> Value {
        if self.is_brisk() {
            let container = &mut daemon_set["spec"]["template"]["spec"]["containers"][0];
            for flag in BRISK_FLAGS {
                api::set_flag(container, flag);
            }
            let timeout = self.handover_timeout().as_secs();
            api::set_flag(container, &format!("--handover-timeout={timeout}s"));
        }
        daemon_set
    }

    pub(crate) fn install_checkpointer(&self) -> Result<()> {
        self.apply(&[self.checkpointer_daemon_set()?])?;
        wait::until("the checkpointer runs", || {
            self.nodes
                .iter()
                .try_for_each(|node| node.running(CHECKPOINTER, Role::Parent).map(drop))
        })
    }

    /// Waits until the workload's parent serves alone on the first master, proven or not.
    pub(crate) fn wait_until_parent_serves(&self, name: &str) -> Result<()> {
        wait::until(&format!("the parent of {name} serves, and its checkpoint is stopped"), || {
            self.node().only(name, Role::Parent)?;
            let workload = self.node().workload(name)?;
            ensure!(workload.state == "standby" && workload.served_by == "parent", "{workload:?}");
            self.api_ready()
        })
    }

    /// Waits until the cluster has been settled for a grace period, with no manifest changing.
    pub(crate) fn wait_until_at_rest(&self) -> Result<()> {
        self.wait_until_settled()?;
        for node in &self.nodes {
            node.wait_until_manifests_rest(self.pace().grace_period())?;
        }
        wait::quietly("it is still settled", || self.nodes.iter().try_for_each(Node::settled))
    }

    /// For steps that the static control makes too.
    pub(crate) fn wait_until_recovered(&self) -> Result<()> {
        if self.is_self_hosted() { self.wait_until_settled() } else { self.wait_for_api() }
    }

    /// Waits until the API is ready, and [`Node::settled`] holds on every node.
    pub(crate) fn wait_until_settled(&self) -> Result<()> {
        wait::until("parents serve, proven, and their checkpoints are stopped", || {
            self.nodes.iter().try_for_each(Node::settled)?;
            self.api_ready()
        })
    }
}

impl Node {
    /// Runs `pod-checkpointer` on the node, with these words as its arguments.
    pub(crate) fn checkpointer(&self, words: &str) -> Result<Outcome> {
        self.command(CHECKPOINTER).words(words).attempt("")
    }

    pub(crate) fn status(&self) -> Result<Status> {
        Status::parse(&self.checkpointer("status -o json")?)
    }

    pub(crate) fn workload(&self, name: &str) -> Result<Workload> {
        self.status()?.workload(name)
    }

    /// Waits until the workload's status passes the test.
    pub(crate) fn wait_for_status(
        &self,
        name: &str,
        what: &str,
        test: impl Fn(&Workload) -> bool,
    ) -> Result<Workload> {
        wait::until(&format!("{name} {what}"), || {
            let workload = self.workload(name)?;
            ensure!(test(&workload), "{workload:?}");
            Ok(workload)
        })
    }

    /// Waits until status gives this reason why the node is not safe.
    pub(crate) fn wait_until_unsafe(&self, reason: &str) -> Result<()> {
        wait::until(&format!("status says {reason}"), || {
            let status = self.status()?;
            ensure!(status.reasons.iter().any(|fault| fault.reason == reason), "{status:?}");
            Ok(())
        })
    }

    /// The workload's folder in the store, if it has one.
    pub(crate) fn stored(&self, name: &str) -> Option<PathBuf> {
        let folders = shell::entries(self.path(&format!("{STORE}/workloads")));
        folders.into_iter().find(|folder| shell::file_name(folder).ends_with(&format!("_{name}")))
    }

    /// The revisions of a workload that have a manifest in the kubelet's folder.
    pub(crate) fn active_revisions(&self, name: &str) -> Vec<String> {
        let revision = |file: String| {
            let pod: Value =
                serde_json::from_str(&self.read(&format!("{MANIFESTS}/{file}")).ok()?).ok()?;
            let annotation = |key: &str| pod["metadata"]["annotations"][key].as_str();
            annotation("pod-checkpointer/workload")?.strip_suffix(&format!("/{name}"))?;
            annotation("pod-checkpointer/revision").map(String::from)
        };
        self.manifests().into_iter().filter_map(revision).collect()
    }

    /// Waits until it is settled after an outage, in which the kubelet's back-off of a parent can
    /// have grown to five minutes. A parent that loses the race for its port waits that long again.
    pub(crate) fn wait_out_back_offs(&self) -> Result<()> {
        wait::within(Duration::from_mins(12), "every parent serves again", || self.settled())
    }

    /// The node at rest: each parent serves alone on a proven revision, both copies of the
    /// checkpointer run, no other checkpoint is active, and it is safe to reboot.
    pub(crate) fn settled(&self) -> Result<()> {
        for component in CONTROL_PLANE {
            let is_static = self.manifests().contains(&format!("{component}.yaml"));
            self.only(component, if is_static { Role::Static } else { Role::Parent })?;
        }
        self.running(CHECKPOINTER, Role::Parent)?;
        let static_copy = self.running(CHECKPOINTER, Role::Checkpoint)?;
        let status = self.status()?;
        for workload in &status.workloads {
            let Workload { name, active, .. } = workload;
            workload.settled()?;
            if name == CHECKPOINTER {
                ensure!(
                    static_copy.revision == *active,
                    "{static_copy:?} lags behind {workload:?}"
                );
            } else {
                ensure!(self.active_revisions(name).is_empty(), "{name} has an active manifest");
            }
        }
        ensure!(status.safe_to_reboot, "{}", self.checkpointer("status")?.stdout);
        self.api_ready()
    }
}
