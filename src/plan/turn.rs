//! One workload's turn in a plan: find its copies, apply its state's rules, then make the manifest
//! folder and the runtime agree with the state.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::cast::{Cast, Copy};
use super::memory::{Memory, Stint, Tries, held_for};
use super::rivals::Rivals;
use super::wall_clock::WallClock;
use super::{
    Action, Decision, DecisionKind, ForeignManifest, Now, Observed, OurManifest, Pace, Pause, Plan,
    PodList, ProbeTarget, Reach, Record, Settings, State, parents,
};
use crate::model::{RevisionId, WorkloadId};

/// SIGTERM frees a starved checkpoint's port sooner than a kill, which first unmaps all its memory.
const SHORT_GRACE: Duration = Duration::from_secs(1);

/// What a turn knows of the rest of the node.
pub(super) struct Node<'a> {
    pub(super) settings: &'a Settings,
    pub(super) wall_clock: &'a WallClock,
    pub(super) api_answers_since: Option<Instant>,
    pub(super) uninstalling: bool,
    /// Besides the checkpointer's own.
    pub(super) has_essential: bool,
    pub(super) has_others: bool,
    /// Static or checkpointed, whether or not it runs just now.
    pub(super) has_apiserver: bool,
    pub(super) known_parents: BTreeSet<String>,
    pub(super) rivals: Rivals,
    /// For checkpoints, after the turns before this one.
    pub(super) free_slots: usize,
}

pub(super) struct Turn<'a> {
    pub(super) id: &'a WorkloadId,
    pub(super) record: &'a mut Record,
    pub(super) memory: &'a mut Memory,
    pub(super) cast: &'a Cast<'a>,
    pub(super) node: &'a Node<'a>,
    pub(super) observed: Observed<'a>,
    pub(super) now: Now,
    pub(super) plan: &'a mut Plan,
}

impl<'a> Turn<'a> {
    pub(super) fn take(
        id: &WorkloadId,
        record: &mut Record,
        memory: &mut Memory,
        node: &Node<'_>,
        observed: Observed<'_>,
        now: Now,
        plan: &mut Plan,
    ) {
        parents::follow(id, record, memory, node, observed, now);
        let cast = match observed.runtime {
            Some(_) => Cast::gather(id, record, memory, node, observed, now),
            None => Cast::default(),
        };
        let mut turn = Turn { id, record, memory, cast: &cast, node, observed, now, plan };
        if observed.runtime.is_none() {
            turn.memory.restart_timers(now);
        }
        turn.follow_node();
        turn.plan.asks_cluster_age |= turn.has_lost_node();
        turn.watch_works();
        if turn.record.own {
            turn.keep_own_copy();
        } else {
            turn.decide();
        }
        turn.reconcile();
        turn.prune();
        turn.report();
    }

    fn decide(&mut self) {
        if self.follow_orders() || self.observed.runtime.is_none() {
            return;
        }
        if let Some(parent) = self.cast.parent() {
            let trying = Some((parent.uid.clone(), parent.known.revision.clone()));
            if self.memory.stint.tries.parent != trying {
                self.memory.stint.tries = Tries { parent: trying, ..Tries::default() };
            }
        }
        self.run_trials();
        self.watch_hint();
        if let Some(why) = self.why_held_back().filter(|_| self.record.state.active().is_some()) {
            self.stand_down(&why);
        }
        match self.record.state.clone() {
            State::Standby => self.standby(),
            State::StandingIn { revision } => self.standing_in(&revision),
            State::HandingOver => self.handing_over(),
            State::FellBack { revision, parent, from } => {
                self.fell_back(&revision, &parent, from.as_ref());
            }
            State::Pinned { revision } => {
                self.enter(State::StandingIn { revision });
                self.note(DecisionKind::Activated, "the pin was released, so a parent may try");
            }
            State::Retiring | State::Reserve => self.stopped(),
        }
        let is_at_ease = self.record.state == State::Standby && !self.memory.stint.struggling;
        if !is_at_ease || self.observed.api != Reach::Answers {
            self.cast.copies().for_each(|copy| self.probe(copy));
        }
    }

    /// Applies a pause, a pin or someone else's static pod, each of which suspends the rules.
    fn follow_orders(&mut self) -> bool {
        let orders = &self.observed.disk.orders;
        if orders.pause == Some(Pause::Stop) {
            self.stand_down("the checkpointer is paused");
        } else if let Some(stranger) = self.stranger() {
            if self.is_unpivoted() {
                return false;
            }
            self.stand_down(&format!("the static pod in {} takes its place", stranger.file));
        } else if let Some(revision) = orders.pins.get(self.id).filter(|id| self.can_pin(id)) {
            self.pinned(revision);
            return true;
        } else if orders.pause.is_none() {
            return false;
        }
        // `resume` is an operator's word too: the failed parent may then try again.
        if let State::FellBack { revision, .. } = self.record.state.clone() {
            self.enter(State::StandingIn { revision });
        }
        self.memory.restart_timers(self.now);
        true
    }

    fn can_pin(&self, revision: &RevisionId) -> bool {
        (self.is_whole(revision) || self.record.state.active() == Some(revision))
            && self.why_held_back().is_none()
    }

    /// Why its checkpoint may not be active, whatever its state asks for.
    pub(super) fn why_held_back(&self) -> Option<String> {
        if self.lacks_slot() {
            return Some("the node's pod slots are needed for parents".to_owned());
        }
        let (rival, _) = self.node.rivals.chosen_over(self.id)?;
        Some(format!("{rival} runs the same component on the same port"))
    }

    pub(super) fn lacks_slot(&self) -> bool {
        self.node.free_slots == 0 && !self.record.has_reserved_slot()
    }

    pub(super) fn stand_down(&mut self, why: &str) {
        if self.record.state != State::Standby {
            self.enter(State::Standby);
            self.memory.stint = Stint::default();
            self.note(DecisionKind::StoodDown, why);
        }
    }

    fn reconcile(&mut self) {
        let wanted = self.record.state.active().cloned();
        if let Some(revision) = wanted.as_ref().filter(|revision| self.is_whole(revision))
            && !self.is_in_place(revision)
        {
            self.act(Action::Activate(revision.clone()));
        }
        // An old static copy stays until the new one runs: it may be the only one that can.
        let runs = |revision| self.cast.checkpoint(revision).is_some_and(Copy::runs);
        let keeps_old = self.record.own && wanted.as_ref().is_some_and(|new| !runs(new));
        let stays = |revision: &RevisionId| Some(revision) == wanted.as_ref() || keeps_old;
        for manifest in self.manifests().filter(|manifest| !stays(&manifest.revision)) {
            self.act(Action::Withdraw(manifest.revision.clone()));
        }

        // The kubelet would restart what someone else's copy of our manifest describes.
        if self.stranger().is_some_and(|stranger| stranger.copy_of.is_some()) {
            return;
        }
        // A kubelet that has not seen the API stops nothing, and one that has lets it drain.
        for withdrawn in self.cast.checkpoints.iter().filter(|c| !stays(c.revision)) {
            self.stop(&withdrawn.copy, withdrawn.copy.shape.termination_grace);
        }
    }

    /// Returns whether there was anything new to stop.
    pub(super) fn stop(&mut self, copy: &Copy<'_>, grace: Duration) -> bool {
        // An apiserver that drains keeps its clients from the one that replaces it.
        let is_apiserver = self.record.role.is_apiserver();
        // A checkpoint that hangs would keep the port through every try of its parent's.
        let blocks_parent = self.record.state == State::HandingOver
            && self.memory.stint.struggling
            && copy.shape.host_network;
        let grace = if is_apiserver || blocks_parent { grace.min(SHORT_GRACE) } else { grace };
        let mut is_news = false;
        for container in copy.pod.iter().flat_map(|pod| pod.running()) {
            is_news |= self.memory.explained.get_or_insert_default().insert(container.id.clone());
            self.act(Action::Stop { container: container.id.clone(), grace });
        }
        is_news
    }

    pub(super) fn enter(&mut self, state: State) {
        if self.record.state.active().is_none() && state.active().is_some() && !self.record.own {
            self.record.count_activation();
        }
        self.record.state = state;
        self.memory.since = self.now.instant;
        self.memory.forget_checkpoint();
        self.hurry(Pace::Watchful);
    }

    pub(super) fn act(&mut self, action: Action) {
        self.plan.actions.push((self.id.clone(), action));
        self.hurry(Pace::Watchful);
    }

    pub(super) fn note(&mut self, kind: DecisionKind, why: impl Into<String>) {
        let parent = self.cast.parent().map(super::cast::ParentCopy::name);
        let parent = parent.unwrap_or_else(|| self.record.stands_for.clone());
        let decision = Decision { workload: self.id.clone(), parent, kind, why: why.into() };
        self.plan.decisions.push(decision);
    }

    pub(super) fn hurry(&mut self, pace: Pace) {
        self.plan.pace = self.plan.pace.max(pace);
    }

    pub(super) fn probe(&mut self, copy: &Copy<'_>) {
        let Some(pod) = copy.pod.filter(|_| copy.runs()) else { return };
        for wanted in copy.shape.long_running() {
            if let (Some(probe), Some(container)) = (&wanted.probe, pod.container(&wanted.name)) {
                let sandbox = (!copy.shape.host_network).then(|| pod.sandbox.clone());
                let target = ProbeTarget { probe: probe.clone(), sandbox };
                self.plan.probes.insert(container.id.clone(), target);
            }
        }
        self.hurry(Pace::Watchful);
    }

    /// How long `wrong` has held without a break, in this state.
    pub(super) fn wait_while(&mut self, wrong: bool) -> Duration {
        if wrong {
            self.hurry(Pace::Watchful);
        }
        held_for(&mut self.memory.waiting_since, wrong, self.now)
    }

    pub(super) fn time_in_state(&self) -> Duration {
        self.now.instant - self.memory.since
    }

    /// This node's pods, if the list says anything about this workload.
    pub(super) fn pod_list(&self) -> Option<&'a PodList> {
        self.observed.pods.filter(|list| list.covers(self.id))
    }

    pub(super) fn manifests(&self) -> impl Iterator<Item = &'a OurManifest> + use<'a> {
        let id = self.id;
        self.observed.disk.manifests.iter().filter(move |manifest| manifest.workload == *id)
    }

    pub(super) fn is_in_place(&self, revision: &RevisionId) -> bool {
        self.manifests().any(|manifest| manifest.revision == *revision && manifest.intact)
    }

    pub(super) fn stranger(&self) -> Option<&'a ForeignManifest> {
        let runtime = self.observed.runtime.unwrap_or_default();
        let foreign = self.observed.disk.foreign.iter();
        let replacing = foreign.filter(|other| other.replaces(self.id, self.record.role, runtime));
        replacing.min_by_key(|manifest| manifest.is_unreadable)
    }
}
