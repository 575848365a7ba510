//! Whether an essential workload's job is done here, elsewhere, or not seen to be done at all.

use std::time::Instant;

use super::memory::held_for;
use super::turn::Turn;
use super::{DoneBy, Evidence};
use crate::model::Role;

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
    /// Since when no pod on this node can have been doing the job.
    stopped_since: Option<Instant>,
}

impl WorksWatch {
    pub(super) fn new(now: Instant) -> Self {
        Self { works: Works::Unknown, since: now, was_known: false, stopped_since: None }
    }
}

impl Turn<'_> {
    pub(super) fn watch_works(&mut self) {
        // We cannot see the job of a workload that is essential by its annotation. So it is taken
        // to be needed for as long as the node has an apiserver, whatever other masters do.
        let is_annotated = self.record.role == Role::Essential;
        let runs = if is_annotated { self.node.has_apiserver } else { self.cast.a_copy_is_alive() };
        let (evidence, now) = (self.evidence(), self.now.instant);
        let watch = &mut self.memory.works;
        held_for(&mut watch.stopped_since, !runs && self.observed.runtime.is_some(), self.now);
        let works = evidence.map_or(Works::Unknown, |Evidence { after, done_by }| {
            match if is_annotated { DoneBy::Any } else { done_by } {
                DoneBy::AnotherNode => Works::Elsewhere,
                DoneBy::Any if watch.stopped_since.is_some_and(|at| after > at) => Works::Elsewhere,
                DoneBy::Any | DoneBy::MustBeThisNode => Works::Here,
            }
        });
        if works != watch.works {
            (watch.works, watch.since) = (works, now);
        }
        watch.was_known |= works != Works::Unknown;
    }

    pub(super) fn works(&self) -> Works {
        self.memory.works.works
    }

    /// Whether it has for a grace period in which nothing ran here, and was seen to at the end.
    pub(super) fn has_worked_elsewhere(&self) -> bool {
        let WorksWatch { works, since, stopped_since, .. } = self.memory.works;
        let grace_ended = stopped_since.and_then(|at| self.api_has_answered_since(at.max(since)));
        works == Works::Elsewhere
            && grace_ended.zip(self.evidence()).is_some_and(|(end, seen)| seen.after >= end)
    }

    fn evidence(&self) -> Option<Evidence> {
        self.observed.evidence.get(self.id).copied()
    }
}
