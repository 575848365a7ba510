//! When a parent is gone for good, and what then becomes of its checkpoint.

use std::time::{Duration, Instant};

use super::turn::Turn;
use super::{Action, DecisionKind, Pace, Parent, ParentStanding, Reach, State};
use crate::workload::Kind;

/// An API that went away each time this checkpoint stopped, this often, depends on it.
const MOST_BOUNCES: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Departure {
    Deleted,
    OptedOut,
    Deselected,
    Unpivoted,
    Uninstalling,
}

impl Turn<'_> {
    /// Why the parent is gone for good, if it is, and the checkpoint can be done without.
    pub(super) fn departure(&self) -> Option<Departure> {
        self.pod_list()?;
        let essential = self.record.role.is_essential() && !self.record.revisions.is_empty();
        if self.node.uninstalling && !essential && !self.record.own {
            return Some(Departure::Uninstalling);
        }
        if self.is_unpivoted() {
            return Some(Departure::Unpivoted);
        }
        if self.is_still_needed() || self.present_parents().any(|parent| !parent.opted_out) {
            return None;
        }
        if !self.is_deleted() {
            // An essential successor gets an ordinary handover first.
            let took_over = self.record.state.active().is_none()
                && self.cast.parent().is_some_and(|parent| parent.copy.runs());
            return (!essential || took_over).then_some(Departure::OptedOut);
        }
        if !essential {
            return Some(Departure::Deleted);
        }
        let labels = self.observed.node_labels?;
        let mut selector = self.record.node_selector.iter();
        selector.any(|(key, value)| labels.get(key) != Some(value)).then_some(Departure::Deselected)
    }

    fn present_parents(&self) -> impl Iterator<Item = &Parent> {
        self.record.parents.values().filter(|parent| parent.standing != ParentStanding::Terminating)
    }

    /// As last heard from the API.
    pub(super) fn is_deleted(&self) -> bool {
        self.present_parents().next().is_none()
    }

    pub(super) fn is_unpivoted(&self) -> bool {
        let is_ordered = self.observed.disk.orders.unpivoted.contains(self.id);
        is_ordered && self.stranger().is_some() && self.is_deleted() && self.pod_list().is_some()
    }

    pub(super) fn is_still_needed(&self) -> bool {
        self.memory.bounces >= MOST_BOUNCES
    }

    /// A Deployment's replica may rightly have gone to another node.
    pub(super) fn replica_has_moved(&mut self) -> bool {
        let is_absent = self.id.kind == Kind::Deployment && self.is_deleted();
        let is_sure = self.pod_list().is_some() && !self.is_still_needed();
        is_absent && is_sure && self.api_has_answered_since(self.memory.since).is_some()
    }

    pub(super) fn retire(&mut self, departure: Departure) {
        self.enter(State::Retiring);
        self.note(DecisionKind::Retiring, departure.describe());
    }

    pub(super) fn retiring(&mut self) {
        self.hurry(Pace::Watchful);
        if self.return_if_api_is_lost() {
            return;
        }
        let departure = self.departure();
        if self.pod_list().is_some() && departure.is_none() {
            return self.stand_down("a parent has appeared");
        }
        let is_stopped = self.manifests().next().is_none() && !self.cast.a_checkpoint_is_alive();
        if let Some(departure) = departure.filter(|_| is_stopped) {
            if self.is_confirmed_gone() {
                self.erase(Action::Erase);
                self.note(DecisionKind::Erased, departure.describe());
            }
        } else if !is_stopped {
            self.wait_while(false);
        }
    }

    /// If the disk refuses, the list will be stale by the next try, so that one waits afresh.
    pub(super) fn erase(&mut self, erasure: Action) {
        self.act(erasure);
        self.wait_while(false);
    }

    pub(super) fn reserve(&mut self) {
        if !self.return_if_api_is_lost() && (!self.is_deleted() || self.departure().is_some()) {
            self.stand_down("its parent has come back, or gone for good");
        }
    }

    fn return_if_api_is_lost(&mut self) -> bool {
        if self.observed.api != Reach::Away || self.cast.running_parent().is_some() {
            return false;
        }
        let soon_after = self.time_in_state() <= self.node.settings.grace_period;
        if soon_after && self.record.role.is_apiserver() {
            self.memory.bounces = self.memory.bounces.saturating_add(1);
        }
        self.stand_in("the API went away")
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
        let grace: Duration = self.node.settings.grace_period;
        let end = start.max(self.node.api_answers_since?).checked_add(grace)?;
        (end <= self.now.instant).then_some(end)
    }
}

impl Departure {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Deleted => "the parent is deleted and has no successor",
            Self::OptedOut => "the parent no longer asks for a checkpoint",
            Self::Deselected => "this node no longer matches the parent's node selector",
            Self::Unpivoted => "unpivot replaced the parent with a static pod",
            Self::Uninstalling => "the checkpointer is being uninstalled",
        }
    }
}
