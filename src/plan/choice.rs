//! Which revision to run, and which to keep.

use std::collections::BTreeSet;

use super::workload::Workload;
use crate::model::{Reach, RevisionId, RevisionRecord};

const MOST_REVISIONS: usize = 5;

/// What checkpoints have shown since a parent last served.
#[derive(Default)]
pub(super) struct Recovery {
    /// The revision that last served as a checkpoint.
    served: Option<RevisionId>,
    /// The revisions that did not come to serve, in this round.
    tried: BTreeSet<RevisionId>,
    pub(super) suspect: Suspect,
}

/// What is taken to be the cause when a pod does not serve.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Suspect {
    #[default]
    Revision,
    /// The way back has failed too, so it is something that all revisions depend on, such as etcd.
    Dependency,
}

impl Recovery {
    /// The revision to activate, if there is one and it may be active.
    pub(super) fn next(&self, workload: &Workload<'_>) -> Option<RevisionId> {
        let ranked = self.ranked(workload);
        let next = ranked.iter().find(|id| !self.tried.contains(id)).or(ranked.first())?;
        workload.why_held_back().is_none().then(|| (*next).clone())
    }

    /// The revision that has just served, else the newest that has not failed; then the ways back,
    /// and then the rest.
    fn ranked<'w>(&self, workload: &'w Workload<'_>) -> Vec<&'w RevisionId> {
        let record = &*workload.record;
        let newest_first = || record.revisions.iter().rev();
        let served = self.served.as_ref().and_then(|id| record.revision(id));
        let mut candidates = served.into_iter().chain(newest_first());
        let first = candidates.find(|entry| entry.failure.is_none() && workload.can_run(&entry.id));
        let ranked = || {
            let first = first.map(|entry| &entry.id).into_iter();
            first.chain(record.ways_back()).chain(newest_first().map(|entry| &entry.id))
        };
        let runnable: Vec<_> = ranked().filter(|id| workload.can_run(id)).collect();
        if runnable.is_empty() && workload.node.observed.api != Reach::Answers {
            // Nothing is lost by letting the kubelet try a registry.
            return ranked().filter(|id| workload.is_whole(id)).collect();
        }
        runnable
    }

    /// The revision to fall back to from the parent, unless none would do better.
    pub(super) fn way_back(&self, workload: &Workload<'_>) -> Option<RevisionId> {
        let (record, failed) = (&*workload.record, workload.copies.parent()?.revision());
        let is_proven = failed.is_some_and(|id| record.is_good(id));
        // With nothing seen to work, a proven revision is unlikely to be the cause.
        let is_futile = (self.served.is_none() && is_proven)
            || (self.suspect == Suspect::Dependency && !record.role.is_essential());
        if is_futile || workload.why_held_back().is_some() {
            return None;
        }
        let served = self.served.as_ref().filter(|id| workload.can_run(id));
        // A proven revision that has just served is not at fault, whatever its parent did.
        if is_proven && served == failed {
            return failed.cloned();
        }
        let mut others = record.ways_back().filter(|id| Some(*id) != failed);
        others.find(|id| workload.can_run(id)).or(served).cloned()
    }

    /// Once every revision has had its turn, a new round begins.
    pub(super) fn end_turn(&mut self, workload: &Workload<'_>, revision: &RevisionId) {
        self.tried.insert(revision.clone());
        if self.ranked(workload).iter().all(|id| self.tried.contains(id)) {
            self.tried.clear();
        }
    }

    /// Returns what was suspected until now.
    pub(super) fn note_serving(&mut self, revision: &RevisionId) -> Suspect {
        std::mem::replace(self, Self { served: Some(revision.clone()), ..Self::default() }).suspect
    }

    /// Drops from the record what is no longer needed. The store then removes it.
    pub(super) fn prune(&self, workload: &mut Workload<'_>) {
        let record = &*workload.record;
        let id = |entry: &RevisionRecord| entry.id.clone();
        let whole = || record.revisions.iter().filter(|entry| workload.is_whole(&entry.id));
        let proven = record.revisions.iter().rev().filter(|entry| entry.proven).take(2);
        let is_at_fault =
            |entry: &RevisionRecord| entry.failure.as_ref().is_some_and(|f| f.confirmed);
        // Until a revision is proven, the oldest is the way back.
        let oldest =
            whole().find(|e| !is_at_fault(e)).filter(|_| !whole().any(RevisionRecord::is_good));
        // By the record: nothing may go because the runtime does not answer.
        let runs = record.parents.values().filter_map(|parent| parent.run.as_ref());

        let mut kept: Vec<RevisionId> = Vec::new();
        let by_importance = (record.state.active().cloned().into_iter())
            .chain(record.assigned().map(id))
            // One failed read makes a revision look damaged, so that alone must not cost it its place.
            .chain(record.ways_back().next().cloned())
            .chain(whole().rfind(|entry| entry.is_good()).map(id))
            .chain(oldest.map(id))
            .chain(workload.manifests().map(|manifest| manifest.revision.clone()))
            .chain(runs.filter_map(|run| run.started_with.clone()))
            .chain(proven.map(id))
            .chain(self.served.clone());
        for revision in by_importance {
            if !kept.contains(&revision) && kept.len() < MOST_REVISIONS {
                kept.push(revision);
            }
        }
        workload.record.revisions.retain(|entry| kept.contains(&entry.id));
    }
}
