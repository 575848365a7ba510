//! The states in which a checkpoint is active: standing in, fell back, and pinned.

use std::time::Duration;

use super::cast::{Health, ParentCopy};
use super::trial::Crash;
use super::turn::Turn;
use super::{Action, DecisionKind, Pace, State};
use crate::model::RevisionId;

const RETRY_AFTER: Duration = Duration::from_mins(5);

impl<'a> Turn<'a> {
    pub(super) fn standing_in(&mut self, revision: &RevisionId) {
        self.hurry(Pace::Watchful);
        if self.let_go() {
            return;
        }
        self.judge_checkpoint(revision);
        if let Some(parent) = self.cast.parent() {
            self.await_parent(parent, revision);
        }
    }

    pub(super) fn fell_back(
        &mut self,
        revision: &RevisionId,
        uid: &str,
        from: Option<&RevisionId>,
    ) {
        self.hurry(Pace::Watchful);
        let newest = self.cast.live_parents().max_by_key(|p| (p.known.created, &p.known.name));
        let Some(parent) = newest.filter(|p| p.uid == uid && p.known.revision.as_ref() == from)
        else {
            return self.let_parent_try(revision, "the failed parent has been replaced or changed");
        };
        if parent.known.opted_out && !self.record.role.is_essential() {
            return self.let_parent_try(revision, "the parent no longer asks for a checkpoint");
        }
        if self.time_in_state() >= RETRY_AFTER && !parent.known.retried {
            self.record.parents.entry(parent.uid.clone()).and_modify(|known| known.retried = true);
            return self.let_parent_try(revision, "the failed parent gets its one retry");
        }
        self.judge_checkpoint(revision);
        if matches!(self.record.state, State::FellBack { .. }) {
            self.clear_the_way(parent, revision);
        }
    }

    pub(super) fn pinned(&mut self, revision: &RevisionId) {
        let state = State::Pinned { revision: revision.clone() };
        if self.record.state != state {
            self.enter(state);
            self.note(DecisionKind::Activated, format!("an operator pinned revision {revision}"));
        }
        let cast = self.cast;
        for parent in cast.live_parents() {
            // One that started with the pinned revision may have been given another's Secret since.
            let held = [parent.revision(), parent.known.revision.as_ref()];
            let Some(rejected) = held.into_iter().find(|held| *held != Some(revision)) else {
                continue;
            };
            if let Some(rejected) = rejected {
                self.fail(rejected, "an operator rolled back from it", true);
            }
            self.clear_the_way(parent, revision);
        }
        if self.checkpoint_health(revision) == Health::Down && self.is_in_place(revision) {
            self.supply_address(revision, false);
        }
        cast.copies().for_each(|copy| self.probe(copy));
        self.hurry(Pace::Watchful);
    }

    fn let_parent_try(&mut self, revision: &RevisionId, why: &str) {
        self.memory.stint.tries.parent = None;
        self.enter(State::StandingIn { revision: revision.clone() });
        self.note(DecisionKind::Activated, format!("revision {revision} stands in: {why}"));
    }

    /// Stops a failed parent while it keeps the checkpoint from serving. It gets no grace, because
    /// the checkpoint has only two quick tries at the port.
    pub(super) fn clear_the_way(&mut self, parent: &ParentCopy<'a>, revision: &RevisionId) {
        let shares_port = parent.copy.shape.shares_port;
        let in_the_way = match self.checkpoint_health(revision) {
            // It would get its share of the connections.
            Health::Serving | Health::Running => shares_port,
            Health::Failing | Health::Down => true,
        };
        let contends = parent.copy.shape.host_network && self.can_run(revision);
        if contends && in_the_way && self.stop(&parent.copy, Duration::ZERO) {
            let why = format!("pod {} kept revision {revision} from serving", parent.known.name);
            self.note(DecisionKind::Stopped, why);
        }
    }

    pub(super) fn checkpoint_health(&self, revision: &RevisionId) -> Health {
        self.cast.checkpoint(revision).map_or(Health::Down, |copy| copy.health)
    }

    fn judge_checkpoint(&mut self, revision: &RevisionId) {
        let health = self.checkpoint_health(revision);
        let timed_out = self.timed_out(health);
        if health == Health::Serving {
            self.memory.checkpoint_lost = false;
            return self.checkpoint_serves(revision);
        }
        if health != Health::Running && !self.can_run(revision) {
            return self.take_next(revision, "its files are damaged or its image is gone");
        }
        if !self.is_in_place(revision) {
            // The disk will not take its manifest, which says nothing about the revision.
            self.memory.waiting_since = None;
            return;
        }
        if self.supply_address(revision, timed_out.is_some()) {
            return;
        }
        let crash = self.cast.checkpoint(revision).and_then(|copy| self.crash(copy));
        if self.outlast_lost_race(revision, crash.as_ref()) {
            return;
        }
        let crashed = if let Some(Crash::Own(why)) = crash { Some(why) } else { None };
        let Some(why) = crashed.as_ref().or(timed_out.as_ref()) else { return };

        let is_way_back = self.record.is_good(revision)
            || self.record.ways_back().find(|id| self.can_run(id)).is_none_or(|id| id == revision);
        if is_way_back {
            self.memory.stint.struggling = true;
            self.withdraw_verdicts(&format!("revision {revision} does no better"));
            if matches!(self.record.state, State::FellBack { .. }) {
                self.let_parent_try(revision, "it does no better, so the cause lies elsewhere");
            }
        } else if !self.memory.stint.struggling {
            self.fail(revision, why, false);
        }
        // Once the cause seems to lie elsewhere, each revision gets the whole timeout to outlast it.
        if timed_out.is_some() || !self.memory.stint.struggling {
            self.memory.stint.tried.insert(revision.clone());
            self.memory.waiting_since = None;
            self.take_next(revision, why);
        }
    }

    /// A checkpoint that has spent its quick tries on a port that was taken would sit out a back-off,
    /// and be judged for it. Once the port is free it starts afresh, as a new pod.
    fn outlast_lost_race(&mut self, revision: &RevisionId, crash: Option<&Crash>) -> bool {
        let Some(copy) = self.cast.checkpoint(revision) else { return false };
        if let Some((crash, (container, _))) = crash.zip(copy.crashed) {
            self.memory.checkpoint_lost = matches!(crash, Crash::LostRace) && container.attempt > 0;
        }
        if !self.memory.checkpoint_lost || self.cast.a_pod_is_alive() || !self.can_run(revision) {
            return false;
        }
        let address = self.record.address;
        self.start_afresh(revision, "its port is free");
        self.record.address = address;
        true
    }

    /// Replaces the active checkpoint with a new pod of the same revision.
    pub(super) fn start_afresh(&mut self, revision: &RevisionId, why: &str) {
        self.record.count_activation();
        self.memory.forget_checkpoint();
        // The kubelet would keep the old pod for up to 20 s if the file were only replaced.
        self.act(Action::Withdraw(revision.clone()));
        self.act(Action::Activate(revision.clone()));
        if let Some(old) = self.cast.checkpoint(revision) {
            self.stop(old, Duration::ZERO);
        }
        self.note(DecisionKind::Activated, format!("revision {revision} starts again: {why}"));
    }

    fn checkpoint_serves(&mut self, revision: &RevisionId) {
        // The probe may have been answered by a parent that took the port first.
        let copy = self.cast.checkpoint(revision);
        let contested = self.cast.live_parents().any(|parent| parent.copy.runs());
        if contested && copy.is_some_and(super::cast::Copy::can_be_answered_for) {
            return;
        }
        self.memory.stint.served = Some(revision.clone());
        self.memory.stint.tried.clear();
        if !std::mem::take(&mut self.memory.stint.struggling) {
            return self.confirm_verdicts();
        }
        self.withdraw_verdicts("nothing served at the time");
        if matches!(self.record.state, State::FellBack { .. }) {
            self.let_parent_try(revision, "whatever kept every revision from serving has passed");
        }
    }

    fn take_next(&mut self, current: &RevisionId, why: &str) {
        let Some(revision) = self.next_revision().filter(|next| next != current) else { return };
        let why = format!("revision {revision} replaces {current}: {why}");
        self.note(DecisionKind::FellBack, why);
        self.enter(State::StandingIn { revision });
    }
}
