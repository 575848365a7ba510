//! What must be remembered across a power cut.
//!
//! These types are stored on disk, so a change to them is a change of format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::reason::Problem;
use crate::model::{
    Digest, ParentName, PortRecord, Rehearsal, RehearsalPhase, Rehearsed, RevisionId, Role,
    WorkloadId,
};

pub(crate) type Records = BTreeMap<WorkloadId, Record>;

/// One workload's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Record {
    pub(crate) role: Role,
    /// This is the checkpointer's own workload.
    pub(crate) own: bool,
    pub(crate) state: State,
    /// Oldest first. A revision that is assigned again moves to the end.
    pub(crate) revisions: Vec<RevisionRecord>,
    /// By UID. With no API, this is how the runtime's pods are recognised.
    pub(crate) parents: BTreeMap<String, Parent>,
    /// The parent that its manifests name. It does not change while one is active.
    pub(crate) stands_for: ParentName,
    /// Counts activations, from 1 to 99, and ends the pod's name. The kubelet starts a new name at
    /// once. One that it knows inherits a back-off, or waits for a clean-up that needs the API.
    #[serde(rename = "stint")]
    pub(crate) activation: u8,
    /// The node's address, if this activation's manifest does not ask the kubelet for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<IpAddr>,
    /// This activation's manifest requests [`Role::cpu_share`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) requests_cpu: bool,
    pub(crate) node_selector: BTreeMap<String, String>,
    /// Of the Node on which it last had a parent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) node_uid: Option<String>,
    /// How often it was stopped on a hint, and its component did not come to work elsewhere.
    pub(crate) failed_experiments: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) replacement_check: Option<ReplacementCheck>,
    #[serde(skip_serializing_if = "PortRecord::is_empty")]
    pub(crate) port: PortRecord,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) rehearsal: Option<Rehearsal>,
    pub(crate) status: Status,
}

/// The checkpointer's own pod must be replaced while one container of this workload runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ReplacementCheck {
    pub(crate) container: String,
    /// The UID of the pod to be replaced, unless it was missing already.
    pub(crate) pod: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "name")]
pub(crate) enum State {
    #[default]
    Standby,
    StandingIn {
        revision: RevisionId,
    },
    HandingOver,
    FellBack {
        revision: RevisionId,
        /// The UID of the parent that failed, and the revision that it had.
        parent: String,
        from: Option<RevisionId>,
    },
    /// An operator chose the revision.
    Pinned {
        revision: RevisionId,
    },
    Retiring,
    /// An essential Deployment's replica has moved away. This waits until it is needed.
    Reserve,
}

/// What is known of a revision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RevisionRecord {
    pub(crate) id: RevisionId,
    pub(crate) saved: Timestamp,
    pub(crate) proven: bool,
    pub(crate) failure: Option<Failure>,
    /// Its parent had pull secrets, which a snapshot does not keep.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) needs_pull_secret: bool,
    /// How long its checkpoint took to serve, if that was too long for the first round.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) slow_start_seconds: Option<u64>,
    /// A scheduler or controller manager that has not been seen to replace a pod.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) needs_replacement_check: bool,
    /// That check waits: the checkpointer's own pod has been missing since before this revision came.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) awaits_own_pod: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rehearsed: Option<Rehearsed>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Failure {
    pub(crate) why: String,
    /// Another revision did better, so the cause does not lie elsewhere.
    pub(crate) confirmed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Parent {
    pub(crate) name: String,
    pub(crate) created: Timestamp,
    #[serde(rename = "standing")]
    pub(crate) phase: ParentPhase,
    /// A pod of this workload that no longer asks to be checkpointed.
    pub(crate) opted_out: bool,
    /// What it would start with now.
    pub(crate) revision: Option<RevisionId>,
    /// Its latest run, and what that started with, if we can be sure.
    pub(crate) run: Option<Run>,
    /// It has had its one retry on this revision.
    pub(crate) retried: bool,
    /// Why it is not saved, or not completely.
    pub(crate) fault: Option<Problem>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum ParentPhase {
    #[default]
    Live,
    /// Failed or Succeeded, and still in the API.
    Terminal,
    /// Deleted, though its containers may still run.
    Terminating,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Run {
    /// The ID of the pod's oldest long-running container.
    pub(crate) container: String,
    pub(crate) sandbox: String,
    pub(crate) started_with: Option<RevisionId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Status {
    pub(crate) assigned: Option<RevisionId>,
    pub(crate) active: Option<RevisionId>,
    pub(crate) served_by: ServedBy,
    pub(crate) last_known_good: Option<RevisionId>,
    pub(crate) error: Option<Problem>,
    pub(crate) since: Since,
    /// Its parent has had all the time that a rollout needs, and does not run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) held_up: bool,
    /// Another master has the Lease, so the unproven revision that runs here cannot be checked.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) stands_by: bool,
    /// The latest since a parent last served, lost races for a port aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) crash: Option<Crash>,
    /// Why a component's copies take turns at their port, rather than share it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) not_steered: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Crash {
    pub(crate) pod: String,
    pub(crate) container: String,
    pub(crate) container_id: String,
    pub(crate) exit_code: i32,
    pub(crate) out_of_memory: bool,
    pub(crate) logs_command: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum ServedBy {
    Parent,
    Checkpoint,
    #[default]
    None,
}

/// When each field of the status last changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Since {
    pub(crate) assigned: Option<Timestamp>,
    pub(crate) active: Option<Timestamp>,
    pub(crate) served_by: Option<Timestamp>,
    pub(crate) last_known_good: Option<Timestamp>,
    pub(crate) error: Option<Timestamp>,
}

/// What the node's kubelet will accept, as last heard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct KubeletLimits {
    /// How many checkpoints fit beside the node's pods, unless all do.
    pub(crate) pod_slots: Option<usize>,
    /// It is known to let any pod use an image that was pulled with another's secret.
    pub(crate) shares_pulled_images: bool,
    /// Every checkpoint's share of the CPU fits beside the node's pods.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_spare_cpu: bool,
}

/// An operator's standing orders. Commands write them, and the daemon only reads them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Orders {
    pub(crate) pause: Option<Pause>,
    pub(crate) pins: BTreeMap<WorkloadId, RevisionId>,
    /// Workloads that `unpivot` has replaced with static pods.
    pub(crate) unpivoted: BTreeSet<WorkloadId>,
    /// Each with when it was given. The daemon follows one only once.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) rehearsals: BTreeMap<WorkloadId, Timestamp>,
    /// Of each saved key for etcd's encryption that the latest backup holds.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) backed_up_keys: BTreeSet<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Pause {
    /// Active checkpoints stay as they are.
    Hold,
    /// Active checkpoints are stopped.
    Stop,
}

impl Record {
    /// Makes a revision the newest. One that is already known keeps its verdict.
    pub(crate) fn assign(&mut self, id: &RevisionId, saved: Timestamp) {
        let known = self.revisions.iter().position(|entry| entry.id == *id);
        let entry = match known {
            Some(index) => self.revisions.remove(index),
            None => RevisionRecord {
                id: id.clone(),
                saved,
                proven: false,
                failure: None,
                needs_pull_secret: false,
                slow_start_seconds: None,
                needs_replacement_check: false,
                awaits_own_pod: false,
                rehearsed: None,
            },
        };
        self.revisions.push(entry);
    }

    /// Those that are in the API, and ask for a checkpoint. By UID.
    pub(crate) fn asking_parents(&self) -> impl Iterator<Item = (&String, &Parent)> {
        let parents = self.parents.iter();
        parents.filter(|(_, p)| p.phase != ParentPhase::Terminating && !p.opted_out)
    }

    /// No parent is left in the API, as last heard.
    pub(crate) fn is_deleted(&self) -> bool {
        self.parents.values().all(|parent| parent.phase == ParentPhase::Terminating)
    }

    pub(crate) fn count_activation(&mut self, kubelet: KubeletLimits) {
        self.requests_cpu = kubelet.has_spare_cpu;
        (self.activation, self.address) = (self.activation % 99 + 1, None);
    }

    pub(crate) fn assigned(&self) -> Option<&RevisionRecord> {
        self.revisions.last()
    }

    pub(crate) fn revision(&self, id: &RevisionId) -> Option<&RevisionRecord> {
        self.revisions.iter().find(|entry| entry.id == *id)
    }

    pub(crate) fn revision_mut(&mut self, id: &RevisionId) -> Option<&mut RevisionRecord> {
        self.revisions.iter_mut().find(|entry| entry.id == *id)
    }

    pub(crate) fn is_good(&self, id: &RevisionId) -> bool {
        self.revision(id).is_some_and(RevisionRecord::is_good)
    }

    /// Its checkpoint is active only to be seen to serve.
    pub(crate) fn is_rehearsing(&self) -> bool {
        matches!(self.state, State::StandingIn { .. })
            && self.rehearsal.as_ref().is_some_and(|it| it.phase == RehearsalPhase::Running)
    }

    /// Whether a boot depends on this workload's checkpoint.
    pub(crate) fn is_in_service(&self) -> bool {
        !matches!(self.state, State::Retiring | State::Reserve)
    }

    /// With no revision there is nothing to lose.
    pub(crate) fn is_essential(&self) -> bool {
        self.role.is_essential() && !self.revisions.is_empty()
    }

    /// A boot gets no API back without it.
    pub(crate) fn is_own_or_essential(&self) -> bool {
        self.own || self.is_essential()
    }

    pub(crate) fn last_known_good(&self) -> Option<&RevisionId> {
        self.revisions.iter().rfind(|entry| entry.is_good()).map(|entry| &entry.id)
    }

    pub(crate) fn has_failed(&self, id: &RevisionId) -> bool {
        self.revision(id).is_some_and(|entry| entry.failure.is_some())
    }

    /// The newest revision that has not failed.
    pub(crate) fn first_choice(&self) -> Option<&RevisionRecord> {
        self.revisions.iter().rfind(|entry| entry.failure.is_none())
    }

    /// What a boot may run: its first choice, its way back, and what is active already.
    pub(crate) fn revisions_at_boot(&self) -> BTreeSet<&RevisionId> {
        let first = self.first_choice().map(|entry| &entry.id);
        [first, self.last_known_good(), self.state.active()].into_iter().flatten().collect()
    }

    /// The ways back, best first: the proven revisions from the newest, then those that could hold
    /// their place, from the oldest.
    pub(crate) fn ways_back(&self) -> impl Iterator<Item = &RevisionId> {
        let proven = self.revisions.iter().rev().filter(|entry| entry.is_good());
        let unproven = self.revisions.iter().filter(|s| !s.proven && s.failure.is_none());
        proven.chain(unproven).map(|entry| &entry.id)
    }
}

impl RevisionRecord {
    pub(crate) fn is_good(&self) -> bool {
        self.proven && self.failure.is_none()
    }

    pub(crate) fn replaces_no_pod(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.why == Failure::NO_REPLACEMENT)
    }

    pub(crate) fn verdict(&self) -> &'static str {
        match self {
            Self { failure: Some(_), .. } => "failed",
            Self { proven: true, .. } => "proven",
            _ => "unproven",
        }
    }
}

impl Crash {
    pub(crate) fn summary(&self) -> String {
        let Self { container, exit_code, .. } = self;
        if self.out_of_memory {
            format!("container {container} ran out of memory")
        } else {
            format!("container {container} exited with code {exit_code}")
        }
    }
}

impl fmt::Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (see `{}`)", self.summary(), self.logs_command)
    }
}

impl Failure {
    /// Stored, and recognised by its text: never change it.
    pub(crate) const NO_REPLACEMENT: &str =
        "it is ready, but the checkpointer's own pod was not replaced";

    pub(crate) fn unconfirmed(why: &str) -> Self {
        Self { why: why.to_owned(), confirmed: false }
    }
}

impl State {
    /// The revision whose manifest belongs in the kubelet's folder.
    pub(crate) fn active(&self) -> Option<&RevisionId> {
        match self {
            Self::StandingIn { revision }
            | Self::FellBack { revision, .. }
            | Self::Pinned { revision } => Some(revision),
            Self::Standby | Self::HandingOver | Self::Retiring | Self::Reserve => None,
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Standby => "standby",
            Self::StandingIn { .. } => "standingIn",
            Self::HandingOver => "handingOver",
            Self::FellBack { .. } => "fellBack",
            Self::Pinned { .. } => "pinned",
            Self::Retiring => "retiring",
            Self::Reserve => "reserve",
        }
    }
}
