//! Whether an essential workload's job is done here, elsewhere, or not seen to be done at all.

use std::time::Instant;

use super::deadline::Timer;
use super::workload::Workload;
use crate::model::{DoneBy, Evidence, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Works {
    /// It is done, and nothing shows that it would be without this workload's pods on this node.
    Here,
    Elsewhere,
    Unknown,
}

pub(super) struct WorksWatch {
    pub(super) works: Works,
    pub(super) since: Instant,
    /// There has been evidence since the rules last began to run.
    pub(super) was_known: bool,
    /// While no pod on this node can be doing the job.
    stopped: Timer,
}

impl WorksWatch {
    pub(super) fn new(now: Instant) -> Self {
        Self { works: Works::Unknown, since: now, was_known: false, stopped: Timer::default() }
    }

    pub(super) fn watch(&mut self, workload: &Workload<'_>) {
        let (node, now) = (workload.node, workload.node.clock.now);
        // We cannot see the job of a workload that is essential by its annotation. So it is taken
        // to be needed for as long as the node has an apiserver, whatever other masters do.
        let is_annotated = workload.record.role == Role::Essential;
        let runs =
            if is_annotated { node.has_apiserver } else { workload.copies.a_copy_is_alive() };
        self.stopped.run_while(!runs && node.observed.runtime.is_some(), now);
        let works = evidence(workload).map_or(Works::Unknown, |Evidence { after, done_by }| {
            match if is_annotated { DoneBy::Any } else { done_by } {
                DoneBy::AnotherNode => Works::Elsewhere,
                DoneBy::Any if self.stopped.since().is_some_and(|at| after > at) => {
                    Works::Elsewhere
                }
                DoneBy::Any | DoneBy::MustBeThisNode => Works::Here,
            }
        });
        if works != self.works {
            (self.works, self.since) = (works, now.instant);
        }
        self.was_known |= works != Works::Unknown;
    }

    /// Whether it has for a grace period in which nothing ran here, and was seen to at the end.
    pub(super) fn has_worked_elsewhere(&self, workload: &Workload<'_>) -> bool {
        let start = self.stopped.since().filter(|_| self.works == Works::Elsewhere);
        let end = workload.node.grace_end(start.map(|at| at.max(self.since)));
        end.zip(evidence(workload)).is_some_and(|(end, seen)| seen.after >= end)
    }

    /// For a time in which nothing was seen.
    pub(super) fn restart(&mut self, now: Instant) {
        (self.since, self.was_known) = (now, false);
    }
}

fn evidence(workload: &Workload<'_>) -> Option<Evidence> {
    workload.node.observed.evidence.get(workload.id).copied()
}
