//! Which revision to run, and which to keep.

use std::collections::{BTreeMap, BTreeSet};

use super::workload::Workload;
use crate::model::{Reach, RevisionId, RevisionRecord};

const MOST_REVISIONS: usize = 5;

/// One crash may be chance.
const REPEATEDLY: u8 = 2;

/// What checkpoints have shown since a parent last served.
#[derive(Default)]
pub(super) struct Recovery {
    /// The revision that last served as a checkpoint.
    served: Option<RevisionId>,
    /// The revisions that did not come to serve, in this round.
    tried: BTreeSet<RevisionId>,
    /// Those in which every revision had its turn, and none served.
    pub(super) rounds: u32,
    /// How often each revision has failed by its own fault since any served, and how it last did.
    faults: BTreeMap<RevisionId, (u8, String)>,
    pub(super) suspect: Suspect,
}

/// What is taken to be the cause when a pod does not serve.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Suspect {
    #[default]
    Revision,
    /// A proven revision or the last one has failed, so it may be something that all depend on.
    Dependency,
}

impl Recovery {
    /// The revision to activate, if there is one and it may be active.
    pub(super) fn next(&self, workload: &Workload<'_>) -> Option<RevisionId> {
        let ranked = self.ranked(workload);
        let next = ranked.iter().find(|id| !self.tried.contains(id)).or(ranked.first())?;
        workload.why_held_back().is_none().then(|| (*next).clone())
    }

    /// The revision that has just served, and then back one change at a time. Those that have failed
    /// come last.
    fn ranked<'w>(&self, workload: &'w Workload<'_>) -> Vec<&'w RevisionId> {
        let record = &*workload.record;
        let served = self.served.as_ref().and_then(|id| record.revision(id));
        let mut entries: Vec<_> = served.into_iter().chain(record.revisions.iter().rev()).collect();
        entries.sort_by_key(|entry| entry.failure.is_some());
        let ranked = || entries.iter().map(|entry| &entry.id);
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
        self.other_than(workload, failed).or(served).cloned()
    }

    /// The best revision that can run and has not failed.
    pub(super) fn other_than<'w>(
        &self,
        workload: &'w Workload<'_>,
        failed: Option<&RevisionId>,
    ) -> Option<&'w RevisionId> {
        let has_failed = |id| workload.record.has_failed(id);
        let mut ranked = self.ranked(workload).into_iter();
        ranked.find(|id| Some(*id) != failed && workload.can_run(id) && !has_failed(id))
    }

    /// Returns whether this revision keeps failing.
    pub(super) fn note_fault(&mut self, revision: &RevisionId, why: &str) -> bool {
        let (times, last) = self.faults.entry(revision.clone()).or_default();
        (*times, *last) = (times.saturating_add(1), why.to_owned());
        *times >= REPEATEDLY
    }

    pub(super) fn end_turn(&mut self, workload: &Workload<'_>, revision: &RevisionId) {
        self.tried.insert(revision.clone());
        if self.ranked(workload).iter().all(|id| self.tried.contains(id)) {
            self.tried.clear();
            self.rounds = self.rounds.saturating_add(1);
        }
    }

    /// Returns the revisions that kept failing where this one did not, each with how. Its own faults
    /// count until it `has_lasted`, since it may be ready between crashes.
    pub(super) fn note_serving(
        &mut self,
        revision: &RevisionId,
        has_lasted: bool,
    ) -> Vec<(RevisionId, String)> {
        let served = Self { served: Some(revision.clone()), ..Self::default() };
        let Self { faults, .. } = std::mem::replace(self, served);
        let has_failed_too = faults.contains_key(revision);
        let own = faults.get(revision).filter(|_| !has_lasted);
        self.faults.extend(own.map(|own| (revision.clone(), own.clone())));
        let at_fault =
            faults.into_iter().filter(|(_, (times, _))| *times >= REPEATEDLY && !has_failed_too);
        at_fault.map(|(id, (_, why))| (id, why)).collect()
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
        // A Secret that was edited under a running parent may be the only one that still works.
        let since_last_good = || {
            let newer = record.revisions.iter().rev().take_while(|entry| !entry.is_good());
            newer.filter(|entry| {
                entry.failure.is_none() && workload.missing_image(&entry.id).is_none()
            })
        };
        // By the record: nothing may go because the runtime does not answer.
        let runs = record.parents.values().filter_map(|parent| parent.run.as_ref());
        // Without it the own pod would seem to be missing for another cause, and no check would begin.
        let lacks_own_pod = workload.node.replacements.own_pod.uid().is_none();
        let suspect = record.revisions.iter().rfind(|it| it.replaces_no_pod() && lacks_own_pod);

        let mut kept: Vec<RevisionId> = Vec::new();
        let by_importance = (record.state.active().cloned().into_iter())
            .chain(record.assigned().map(id))
            // One failed read makes a revision look damaged, so that alone must not cost it its place.
            .chain(record.ways_back().next().cloned())
            .chain(whole().rfind(|entry| entry.is_good()).map(id))
            // What a standby has proven may yet replace no pod.
            .chain(whole().rfind(|it| it.is_good() && !it.needs_replacement_check).map(id))
            .chain(oldest.map(id))
            .chain(workload.manifests().map(|manifest| manifest.revision.clone()))
            .chain(runs.filter_map(|run| run.started_with.clone()))
            .chain(self.served.clone())
            .chain(suspect.map(id))
            .chain(since_last_good().take(2).map(id))
            .chain(proven.map(id))
            .chain(since_last_good().map(id));
        for revision in by_importance {
            if !kept.contains(&revision) && kept.len() < MOST_REVISIONS {
                kept.push(revision);
            }
        }
        workload.record.revisions.retain(|entry| kept.contains(&entry.id));
    }
}
