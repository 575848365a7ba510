//! When a parent is gone for good, and what then becomes of its checkpoint.

use std::time::Instant;

use super::turn::Turn;
use super::{Action, DecisionKind, Pace, Parent, ParentPhase, State, Works};
use crate::model::Kind;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Departure {
    Deleted,
    OptedOut,
    Deselected,
    /// A Deployment's replica may rightly have gone to another node.
    ReplicaGone,
    Unpivoted,
    Uninstalling,
}

impl Turn<'_> {
    /// Why the parent is gone for good, if it is or seems to be.
    pub(super) fn departure(&self) -> Option<Departure> {
        self.pod_list()?;
        let essential = self.record.is_essential();
        if self.node.uninstalling && !essential && !self.record.own {
            return Some(Departure::Uninstalling);
        }
        if self.is_unpivoted() {
            return Some(Departure::Unpivoted);
        }
        if self.record.asking_parents().next().is_some() {
            return None;
        }
        if !self.is_deleted() {
            // An essential successor gets an ordinary handover first.
            let took_over = self.record.state.active().is_none()
                && self.cast.parent().is_some_and(|parent| {
                    parent.is_live_and_serving() && !self.node.rivals.is_unproven(&parent.uid)
                });
            return (!essential || took_over).then_some(Departure::OptedOut);
        }
        if self.has_lost_node() {
            None
        } else if !essential {
            Some(Departure::Deleted)
        } else if !self.missing_labels().is_empty() {
            Some(Departure::Deselected)
        } else {
            (self.id.kind == Kind::Deployment).then_some(Departure::ReplicaGone)
        }
    }

    fn present_parents(&self) -> impl Iterator<Item = &Parent> {
        self.record.parents.values().filter(|parent| parent.phase != ParentPhase::Terminating)
    }

    /// As last heard from the API.
    pub(super) fn is_deleted(&self) -> bool {
        self.present_parents().next().is_none()
    }

    pub(super) fn is_unpivoted(&self) -> bool {
        let is_ordered = self.observed.disk.orders.unpivoted.contains(self.id);
        is_ordered && self.stranger().is_some() && self.is_deleted() && self.pod_list().is_some()
    }

    /// Returns whether the checkpoint is now stopped, as one whose parent is not coming back.
    pub(super) fn let_go(&mut self) -> bool {
        let Some(departure) = self.departure() else { return false };
        if departure.is_hint() && !self.begin_experiment() {
            return false;
        }
        self.retire(departure);
        true
    }

    fn retire(&mut self, departure: Departure) {
        let (state, kind) = match departure {
            Departure::ReplicaGone => (State::Reserve, DecisionKind::StoodDown),
            _ => (State::Retiring, DecisionKind::Retiring),
        };
        if self.record.state != state {
            self.enter(state);
            self.note(kind, departure.describe());
        }
    }

    /// Retiring and in reserve. Only the first ends in an erasure.
    pub(super) fn stopped(&mut self) {
        if self.return_if_needed() {
            return;
        }
        match self.departure() {
            Some(departure) => self.retire(departure),
            None if self.pod_list().is_some() => {
                return self.stand_down("its parent is no longer taken to be gone for good");
            }
            None => {}
        }
        if self.record.state == State::Retiring {
            self.await_erasure();
        }
    }

    fn await_erasure(&mut self) {
        self.hurry(Pace::Watchful);
        let is_stopped = self.manifests().next().is_none() && !self.cast.a_checkpoint_is_alive();
        if !is_stopped || (self.is_experiment() && self.works() != Works::Elsewhere) {
            self.wait_while(false);
        } else if let Some(departure) = self.departure()
            && self.is_confirmed_gone()
            && (!departure.is_hint() || self.has_worked_elsewhere())
        {
            self.erase(Action::Erase);
            self.note(DecisionKind::Erased, departure.describe());
        }
    }

    /// If the disk refuses, the list will be stale by the next try, so that one waits afresh.
    pub(super) fn erase(&mut self, erasure: Action) {
        self.act(erasure);
        self.wait_while(false);
    }

    /// Whether the API has kept answering for the grace period, and a list made since then agrees.
    pub(super) fn is_confirmed_gone(&mut self) -> bool {
        self.wait_while(true);
        let grace_ended =
            self.memory.waiting_since.and_then(|since| self.api_has_answered_since(since));
        let Some(grace_ended) = grace_ended else { return false };
        let is_fresh = self.pod_list().is_some_and(|list| list.listed_at >= grace_ended);
        self.plan.relist |= !is_fresh;
        is_fresh
    }

    /// When the API completed a grace period of answering that began no earlier than `start`.
    pub(super) fn api_has_answered_since(&self, start: Instant) -> Option<Instant> {
        let grace = self.node.settings.grace_period;
        let end = start.max(self.node.api_answers_since?).checked_add(grace)?;
        (end <= self.now.instant).then_some(end)
    }
}

impl Departure {
    /// Nobody has asked for this checkpoint to go, and it may be the last that can do its job.
    pub(super) fn is_hint(self) -> bool {
        matches!(self, Self::Deselected | Self::ReplicaGone)
    }

    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Deleted => "the parent is deleted and has no successor",
            Self::OptedOut => "the pod in its place does not ask for this checkpoint",
            Self::Deselected => "this node no longer matches the parent's node selector",
            Self::ReplicaGone => "its replica has not come back to this node",
            Self::Unpivoted => "unpivot replaced the parent with a static pod",
            Self::Uninstalling => "the checkpointer is being uninstalled",
        }
    }
}
