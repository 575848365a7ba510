//! Decides what to do: observations, stored state and the time give actions, each with its reason.
//! No I/O, no clock. `docs/states.md` has the rules in prose.

mod address;
mod cast;
mod choice;
mod experiment;
mod handover;
pub(crate) mod images;
mod memory;
mod own;
mod parents;
mod registration;
mod retiring;
mod rivals;
mod slots;
mod standby;
mod standing_in;
mod status;
#[cfg(test)]
mod tests;
mod trial;
mod turn;
mod verdict;
mod wall_clock;
mod works;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use self::memory::Memory;
pub(crate) use self::memory::held_for;
use self::rivals::Rivals;
pub(crate) use self::slots::pod_slots;
use self::turn::Turn;
pub(crate) use self::verdict::{Facts, Verdict, is_successor};
use self::wall_clock::WallClock;
pub(crate) use self::works::Works;
use crate::model::{
    Action, ApiPod, Container, ContainerState, Decision, DecisionKind, DoneBy, Evidence, Exit,
    Failure, ForeignManifest, HoldUp, Now, Observed, OnDisk, Origin, OurManifest, Parent,
    ParentPhase, Pause, PodList, ProbeTarget, Problem, Reach, Reason, Record, Records,
    RevisionRecord, Role, Run, RuntimePod, ServedBy, State, StoredRevision, WorkloadId,
};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) grace_period: Duration,
    pub(crate) trial_period: Duration,
    pub(crate) handover_timeout: Duration,
    pub(crate) identity: Identity,
}

/// Which copy of the checkpointer is planning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Identity {
    Pod {
        namespace: String,
        name: String,
    },
    StaticCopy(WorkloadId),
    /// A plain process on the node.
    Process,
}

/// Holds the timers and what was lately seen. With a new leader every wait starts again.
pub(crate) struct Planner {
    settings: Settings,
    memories: BTreeMap<WorkloadId, Memory>,
    api_answers_since: Option<Instant>,
    uninstalling: bool,
    wall_clock: WallClock,
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// In order. When one fails, the later ones for the same workload must be skipped.
    pub(crate) actions: Vec<(WorkloadId, Action)>,
    pub(crate) decisions: Vec<Decision>,
    /// The probes to keep running until the next plan, by container ID.
    pub(crate) probes: BTreeMap<String, ProbeTarget>,
    /// The workloads to gather [`Evidence`] for until the next plan.
    pub(crate) evidence: BTreeSet<WorkloadId>,
    /// A workload has lost its Node, and status needs [`ApiNode::cluster_created`] to say how.
    pub(crate) asks_cluster_age: bool,
    pub(crate) pace: Pace,
    /// An erasure waits for a fresh, consistent list of pods.
    pub(crate) relist: bool,
}

/// How soon the next plan is due, if nothing else changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pace {
    #[default]
    Rest,
    /// Something is in doubt, or a timer runs.
    Watchful,
    /// A parent is about to try for a port that its checkpoint holds.
    Near,
}

impl Pace {
    pub(crate) fn interval(self) -> Duration {
        Duration::from_millis(match self {
            Self::Rest => 3000,
            Self::Watchful => 250,
            Self::Near => 30,
        })
    }
}

impl Planner {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            settings,
            memories: BTreeMap::new(),
            api_answers_since: None,
            uninstalling: false,
            wall_clock: WallClock::default(),
        }
    }

    /// While this holds, only an essential parent is worth saving.
    pub(crate) fn is_uninstalling(&self) -> bool {
        self.uninstalling
    }

    /// As of the last plan.
    pub(crate) fn works(&self, id: &WorkloadId) -> Works {
        self.memories.get(id).map_or(Works::Unknown, |memory| memory.works.works)
    }

    /// Updates `records`, which the caller then stores. A record stays until its [`Action::Erase`]
    /// has succeeded. `now.instant` must never go back.
    pub(crate) fn plan(&mut self, records: &mut Records, observed: Observed<'_>, now: Now) -> Plan {
        self.wall_clock.read(now, observed.runtime.unwrap_or_default());
        held_for(&mut self.api_answers_since, observed.api == Reach::Answers, now);
        // What an API said before it went away is no longer evidence.
        let observed = match observed.api {
            Reach::Answers => observed,
            Reach::Unknown | Reach::Away => Observed { pods: None, node: None, ..observed },
        };
        self.admit(records, observed, now);
        self.memories.retain(|id, _| records.contains_key(id));

        let runtime = observed.runtime.unwrap_or_default();
        let others = || records.values().filter(|record| !record.own);
        let mut node = turn::Node {
            settings: &self.settings,
            wall_clock: &self.wall_clock,
            api_answers_since: self.api_answers_since,
            uninstalling: self.uninstalling,
            has_essential: others().any(Record::is_essential),
            has_others: others().next().is_some(),
            has_apiserver: others().any(|r| r.role.is_apiserver() && r.state != State::Reserve)
                || observed.disk.foreign.iter().any(|m| m.has_role(Role::APISERVER, runtime)),
            known_parents: records.values().flat_map(|r| r.parents.keys().cloned()).collect(),
            rivals: Rivals::of(records, observed.disk),
            free_slots: observed.disk.kubelet.pod_slots.unwrap_or(usize::MAX),
        };
        let mut plan = Plan::default();
        let mut uninstalling = false;
        for (id, record) in slots::by_claim(records, observed.disk) {
            let memory = self.memories.entry(id.clone()).or_insert_with(|| Memory::new(now));
            Turn::take(id, record, memory, &node, observed, now, &mut plan);
            uninstalling |= memory.uninstalling;
            node.free_slots = node.free_slots.saturating_sub(record.slots_taken());
        }
        self.uninstalling = uninstalling;
        if observed.api == Reach::Unknown || observed.runtime.is_none() {
            plan.pace = plan.pace.max(Pace::Watchful);
        }
        plan
    }

    /// Gives a record to every workload that shows itself.
    fn admit(&self, records: &mut Records, observed: Observed<'_>, now: Now) {
        let pods = observed.pods.iter().flat_map(|list| &list.pods);
        let mut own = BTreeSet::new();
        for pod in pods.filter(|pod| pod.opts_in && !pod.terminating) {
            if !self.uninstalling || pod.role.is_essential() {
                records.entry(pod.workload.clone()).or_default();
            }
            if self.settings.identity.is_pod(&pod.workload.namespace, &pod.name) {
                own.insert(&pod.workload);
            }
        }
        // A checkpoint whose record is lost, or was never stored by the last leader, may be all that
        // serves. It stands in as it is.
        for manifest in &observed.disk.manifests {
            let record = records.entry(manifest.workload.clone()).or_default();
            if record.revisions.is_empty() {
                record.role = manifest.role;
                record.assign(&manifest.revision, now.wall);
            }
            let is_inherited = !self.memories.contains_key(&manifest.workload);
            if is_inherited
                && record.state.active().is_none()
                && record.revision(&manifest.revision).is_some()
            {
                record.state = State::StandingIn { revision: manifest.revision.clone() };
            }
        }
        if let Identity::StaticCopy(id) = &self.settings.identity {
            own.insert(id);
        }
        if own.iter().any(|id| records.contains_key(id)) {
            for (id, record) in records {
                record.own = own.contains(id);
            }
        }
    }
}

impl Identity {
    pub(crate) fn is_pod(&self, pod_namespace: &str, pod_name: &str) -> bool {
        matches!(self, Self::Pod { namespace, name } if namespace == pod_namespace && name == pod_name)
    }
}
