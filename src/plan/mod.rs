//! Decides what to do: observations, stored state and the time give actions, each with its reason.
//! No I/O, no clock.
//!
//! `health` says who serves, `transition` is the state table, and `verdict` says whether the node
//! is safe to reboot. `step` puts one workload's rules in order.

mod active;
mod address;
mod blame;
mod choice;
mod contenders;
mod copies;
mod crash_loop;
mod deadline;
mod departure;
mod enter;
mod error;
mod experiment;
mod gate;
mod health;
mod listeners;
mod loopback;
mod memory;
mod order;
mod own;
mod own_pod;
mod parents;
mod patience;
mod port;
mod reconcile;
mod registration;
mod rehearsal;
mod relief;
mod replacement;
mod rivals;
mod settings;
mod sharing;
mod slots;
mod state;
mod status;
mod steering;
mod step;
mod takeover;
#[cfg(test)]
mod tests;
mod transition;
mod trial;
mod verdict;
mod wall_clock;
mod watch;
mod workload;
mod works;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use self::copies::Copies;
pub(crate) use self::deadline::{Clock, Deadlines, Poll, Timer};
pub(crate) use self::health::{Health, History};
use self::memory::Memory;
use self::own_pod::Replacements;
use self::rivals::Rivals;
pub(crate) use self::settings::{Identity, Settings};
pub(crate) use self::slots::{has_spare_cpu, pod_slots};
pub(crate) use self::verdict::{Daemon, Facts, Verdict, components, images};
use self::wall_clock::WallClock;
use self::workload::{Node, Output, Workload};
pub(crate) use self::works::Works;
use crate::model::{
    Action, Decision, Gate, Now, Observed, PodRef, ProbeTarget, Reach, Record, Records, RevisionId,
    Role, ServedBy, State, Steering, WorkloadId,
};

/// Holds the timers and what was lately seen.
pub(crate) struct Planner {
    settings: Settings,
    memories: BTreeMap<WorkloadId, Memory>,
    api_answers: Timer,
    etcd_last_down: Option<Instant>,
    wall_clock: WallClock,
    /// As of the last plan.
    has_trial: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// In order. When one fails, the later ones for the same workload must be skipped.
    pub(crate) actions: Vec<(WorkloadId, Action)>,
    pub(crate) decisions: Vec<Decision>,
    /// The probes to keep running until the next plan, by container ID.
    pub(crate) probes: BTreeMap<String, ProbeTarget>,
    /// By port. Before the actions.
    pub(crate) steering: BTreeMap<u16, Steering>,
    /// The readiness gates to keep setting until the next plan.
    pub(crate) gates: BTreeMap<PodRef, Gate>,
    /// The workloads to gather evidence for until the next plan.
    pub(crate) evidence: BTreeSet<WorkloadId>,
    /// The apiserver whose etcd is to be looked at until the next plan.
    pub(crate) etcd: Option<WorkloadId>,
    /// A workload has lost its Node, and status needs the cluster's age to say how.
    pub(crate) asks_cluster_age: bool,
    /// An erasure waits for a fresh, consistent list of pods.
    pub(crate) relist: bool,
    /// The checkpointer's own pod, to see it replaced. Only once the records are stored.
    pub(crate) deletion: Option<PodRef>,
    pub(crate) deadlines: Deadlines,
    has_trial: bool,
}

impl Planner {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            settings,
            memories: BTreeMap::new(),
            api_answers: Timer::default(),
            etcd_last_down: None,
            wall_clock: WallClock::default(),
            has_trial: false,
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// While this holds, only an essential parent is worth saving.
    pub(crate) fn is_uninstalling(&self) -> bool {
        self.memories.values().any(|memory| memory.uninstall.has_begun)
    }

    /// As of the last plan.
    pub(crate) fn works(&self, id: &WorkloadId) -> Works {
        self.memories.get(id).map_or(Works::Unknown, |memory| memory.experiment.job.works)
    }

    /// Updates `records`, which the caller then stores. A record stays until its [`Action::Erase`]
    /// has succeeded. `now.instant` must never go back.
    pub(crate) fn plan(&mut self, records: &mut Records, observed: Observed<'_>, now: Now) -> Plan {
        let (clock, runtime) = (Clock::at(now), observed.runtime.unwrap_or_default());
        self.wall_clock.read(now, runtime);
        self.api_answers.run_while(observed.api == Reach::Answers, now);
        self.etcd_last_down = observed.etcd_is_down.then_some(now.instant).or(self.etcd_last_down);
        // What an API said before it went away is no longer evidence.
        let observed = match observed.api {
            Reach::Answers => observed,
            Reach::Unknown | Reach::Away => Observed { pods: None, node: None, ..observed },
        };
        self.admit(records, observed, now);
        self.memories.retain(|id, _| records.contains_key(id));

        let others = || records.values().filter(|record| !record.own);
        let is_unpivoted = |id, record: &Record| {
            record.state == State::Retiring && observed.disk.orders.unpivoted.contains(id)
        };
        let is_needed = |(id, record): (_, &Record)| {
            !record.own && record.is_essential() && !is_unpivoted(id, record)
        };
        let node = Node {
            observed,
            clock: &clock,
            settings: &self.settings,
            wall_clock: &self.wall_clock,
            api_answers_since: self.api_answers.since(),
            etcd_last_down: self.etcd_last_down,
            is_uninstalling: self.is_uninstalling(),
            has_essential: records.iter().any(is_needed),
            has_others: others().next().is_some(),
            has_apiserver: others().any(|r| r.role.is_apiserver() && r.state != State::Reserve)
                || observed.disk.foreign.iter().any(|m| m.has_role(Role::APISERVER, runtime)),
            parent_uids: records.values().flat_map(|r| r.parents.keys().cloned()).collect(),
            rivals: Rivals::of(records, observed.disk),
            replacements: Replacements::of(records, observed, self.has_trial),
        };
        let mut plan = Plan::default();
        let mut free_slots = observed.disk.kubelet.pod_slots.unwrap_or(usize::MAX);
        for (id, record) in slots::by_claim(records, observed.disk) {
            let new = || Memory::new(&record.state, now.instant);
            let memory = self.memories.entry(id.clone()).or_insert_with(new);
            plan.add((id, record), memory, &node, free_slots);
            free_slots = free_slots.saturating_sub(record.slots_taken());
        }
        self.has_trial = plan.has_trial;
        clock.poll(Poll::Routine);
        if observed.api == Reach::Unknown || observed.runtime.is_none() {
            clock.poll(Poll::Change);
        }
        Plan { deadlines: clock.into_deadlines(), ..plan }
    }

    /// Gives a record to every workload that shows itself.
    fn admit(&self, records: &mut Records, observed: Observed<'_>, now: Now) {
        let pods = observed.pods.iter().flat_map(|list| &list.pods);
        let mut own = BTreeSet::new();
        for pod in pods.filter(|pod| pod.opts_in && !pod.terminating && !pod.is_ended_replica()) {
            if !self.is_uninstalling() || pod.role.is_essential() {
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

impl Plan {
    fn add(
        &mut self,
        (id, record): (&WorkloadId, &mut Record),
        memory: &mut Memory,
        node: &Node<'_>,
        free_slots: usize,
    ) {
        parents::follow(id, record, &mut memory.refreshes, node);
        let is_parent = |uid: &str| node.parent_uids.contains(uid);
        let mut copies = Copies::find(
            (id, record),
            &mut memory.history,
            node.observed,
            &node.rivals,
            is_parent,
            node.clock,
        );
        if node.observed.runtime.is_some() {
            sharing::tell_apart(&mut copies, &mut record.port, &mut memory.probed, node.observed);
        }
        let has_slot = free_slots > 0 || record.has_reserved_slot();
        let mut workload =
            Workload { id, record, copies: &copies, node, has_slot, output: Output::default() };
        self.probes.extend(step::step(&mut workload, memory));
        self.asks_cluster_age |= registration::is_lost(&workload);

        let Output {
            actions,
            decisions,
            wants_evidence,
            wants_etcd,
            wants_relist,
            has_trial,
            deletion,
            steering,
            gates,
        } = workload.output;
        self.has_trial |= has_trial && record.is_own_or_essential();
        self.deletion = self.deletion.take().or(deletion);
        self.actions.extend(actions.into_iter().map(|action| (id.clone(), action)));
        self.decisions.extend(decisions);
        self.evidence.extend(wants_evidence.then(|| id.clone()));
        self.etcd = self.etcd.take().or(wants_etcd.then(|| id.clone()));
        self.steering.extend(steering);
        self.gates.extend(gates);
        self.relist |= wants_relist;
    }
}

/// What serves a workload when no daemon is there to probe it: whatever runs is trusted.
pub(crate) fn served_by(
    (id, record): (&WorkloadId, &Record),
    records: &Records,
    observed: Observed<'_>,
    now: Now,
) -> (ServedBy, Option<RevisionId>) {
    let is_parent = |uid: &str| records.values().any(|record| record.parents.contains_key(uid));
    let (history, rivals) = (&mut History::default(), &Rivals::default());
    let copies = Copies::find((id, record), history, observed, rivals, is_parent, &Clock::at(now));
    let running = copies.checkpoints.iter().find(|(_, copy)| copy.runs());
    copies.served_by(record, running.map(|(revision, _)| *revision), |_| true)
}
