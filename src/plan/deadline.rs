//! When the next plan is due. A rule that waits names its deadline, and the caller sleeps until the
//! earliest, unless something that it watches changes first.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use crate::model::Now;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Deadline {
    /// The runtime sends no events, so it has to be asked.
    Poll(Poll),
    /// A container has run for long enough to count as started.
    Steady,
    /// A pod has served for the trial period.
    Trial,
    /// A pod has had all its time to come to serve.
    Serve,
    /// The kubelet has had time to start a parent.
    Start,
    /// The kubelet's back-off of a parent is about to end.
    BackOff,
    /// The kubelet has had time to create a container that asks for the node's address.
    Address,
    /// A failed parent gets its one retry.
    Retry,
    /// A grace period ends.
    Grace,
    /// Another node has had time to take over a stopped checkpoint's job.
    Takeover,
    /// The checkpointer's own pod has had time to be replaced.
    Replacement,
}

/// What the next look at the runtime is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Poll {
    /// A parent is about to try for a port that its checkpoint holds, or a listener to leave one.
    PortRace,
    /// A container is expected to start or exit, or a checkpoint is all that serves.
    Change,
    /// Nothing is expected.
    Routine,
}

/// The earliest time of each deadline that is pending.
#[derive(Clone, Debug, Default)]
pub(crate) struct Deadlines(BTreeMap<Deadline, Instant>);

impl Deadlines {
    pub(crate) fn earliest(&self) -> Option<(Deadline, Instant)> {
        self.0.iter().map(|(name, at)| (*name, *at)).min_by_key(|(_, at)| *at)
    }

    #[cfg(test)]
    pub(crate) fn earliest_wait(&self) -> Option<Instant> {
        let waits = self.0.iter().filter(|(name, _)| !matches!(name, Deadline::Poll(_)));
        waits.map(|(_, at)| *at).min()
    }

    /// The most urgent reason to look at the runtime.
    pub(crate) fn poll(&self) -> Option<(Poll, Instant)> {
        self.0.iter().find_map(|(name, at)| match name {
            Deadline::Poll(poll) => Some((*poll, *at)),
            _ => None,
        })
    }

    pub(crate) fn awaits_port_race(&self) -> bool {
        matches!(self.poll(), Some((Poll::PortRace, _)))
    }

    pub(crate) fn is_at_rest(&self) -> bool {
        self.0.keys().eq([&Deadline::Poll(Poll::Routine)])
    }
}

/// The time of one plan. Asking it whether a wait is over is what sets that wait's deadline, so no
/// rule can forget to.
pub(crate) struct Clock {
    pub(super) now: Now,
    deadlines: RefCell<Deadlines>,
}

impl Clock {
    pub(crate) fn at(now: Now) -> Self {
        Self { now, deadlines: RefCell::default() }
    }

    /// Whether `wait` has passed since `start`. A wait that has not started has no deadline.
    pub(super) fn has_passed(
        &self,
        name: Deadline,
        start: impl Into<Option<Instant>>,
        wait: Duration,
    ) -> bool {
        let Some(end) = start.into().and_then(|start| start.checked_add(wait)) else {
            return false;
        };
        if end > self.now.instant {
            let mut deadlines = self.deadlines.borrow_mut();
            deadlines.0.entry(name).and_modify(|at| *at = end.min(*at)).or_insert(end);
        }
        end <= self.now.instant
    }

    /// For people to read.
    pub(super) fn wall_second(&self) -> Timestamp {
        Timestamp::from_second(self.now.wall.as_second()).unwrap_or(self.now.wall)
    }

    pub(super) fn poll(&self, reason: Poll) {
        let interval = Duration::from_millis(match reason {
            Poll::PortRace => 30,
            Poll::Change => 250,
            Poll::Routine => 3000,
        });
        self.has_passed(Deadline::Poll(reason), self.now.instant, interval);
    }

    pub(super) fn into_deadlines(self) -> Deadlines {
        self.deadlines.into_inner()
    }
}

/// Since when something has held without a break.
#[derive(Clone, Copy, Default)]
pub(crate) struct Timer(Option<Instant>);

impl Timer {
    /// Returns for how long it has held.
    pub(crate) fn run_while(&mut self, holds: bool, now: Now) -> Duration {
        self.0 = holds.then(|| self.0.unwrap_or(now.instant));
        self.0.map_or(Duration::ZERO, |since| now.instant - since)
    }

    pub(super) fn reset(&mut self) {
        self.0 = None;
    }

    pub(super) fn since(self) -> Option<Instant> {
        self.0
    }
}
