//! Which revision to run, and which to keep.

use super::turn::Turn;
use super::{DecisionKind, Reach, RevisionRecord, State, StoredRevision};
use crate::model::RevisionId;

const MOST_REVISIONS: usize = 5;

impl<'a> Turn<'a> {
    /// Activates the best revision. Returns whether there is one, and it may be active.
    pub(super) fn stand_in(&mut self, why: &str) -> bool {
        if self.why_held_back().is_some() {
            return false;
        }
        let Some(revision) = self.next_revision() else { return false };
        self.note(DecisionKind::Activated, format!("revision {revision} stands in: {why}"));
        self.enter(State::StandingIn { revision });
        true
    }

    /// The revision that has just served, else the newest that has not failed, else the way back.
    /// When all have been tried, it goes round them again.
    pub(super) fn next_revision(&mut self) -> Option<RevisionId> {
        let newest_first = || self.record.revisions.iter().rev();
        let served = self.memory.stint.served.as_ref().and_then(|id| self.record.revision(id));
        let unfailed = served.into_iter().chain(newest_first()).filter(|s| s.failure.is_none());
        let ranked: Vec<&RevisionId> = (unfailed.map(|entry| &entry.id))
            .find(|id| self.can_run(id))
            .into_iter()
            .chain(self.record.ways_back())
            .chain(newest_first().map(|entry| &entry.id))
            .collect();
        let mut usable: Vec<_> = ranked.iter().filter(|id| self.can_run(id)).collect();
        if usable.is_empty() && self.observed.api != Reach::Answers {
            // Nothing is lost by letting the kubelet try a registry.
            usable = ranked.iter().filter(|id| self.is_whole(id)).collect();
        }
        let untried = usable.iter().find(|id| !self.memory.stint.tried.contains(id));
        let (next, round_is_over) = (untried.or(usable.first()), untried.is_none());
        let next = next.map(|id| (**id).clone());
        if round_is_over {
            self.memory.stint.tried.clear();
        }
        next
    }

    /// The best revision to fall back to, other than the one that failed.
    pub(super) fn way_back_from(&self, failed: Option<&RevisionId>) -> Option<RevisionId> {
        let is_proven = failed.is_some_and(|id| self.record.is_good(id));
        let served = self.memory.stint.served.as_ref().filter(|id| self.can_run(id));
        // A proven revision that has just served is not at fault, whatever its parent did.
        if is_proven && served == failed {
            return failed.cloned();
        }
        let mut others = self.record.ways_back().filter(|id| Some(*id) != failed);
        others.find(|id| self.can_run(id)).or(served).cloned()
    }

    pub(super) fn stored(&self, revision: &RevisionId) -> Option<&'a StoredRevision> {
        self.observed.disk.revisions.get(self.id)?.get(revision)
    }

    pub(super) fn is_whole(&self, revision: &RevisionId) -> bool {
        self.stored(revision).is_some_and(|stored| stored.whole)
    }

    pub(super) fn missing_image(&self, revision: &RevisionId) -> Option<&'a str> {
        let mut images = self.stored(revision)?.shape.images();
        images.find(|image| self.observed.images.get(*image) == Some(&false))
    }

    pub(super) fn can_run(&self, revision: &RevisionId) -> bool {
        self.is_whole(revision) && self.missing_image(revision).is_none()
    }

    /// Drops from the record what is no longer needed. The store then removes it.
    pub(super) fn prune(&mut self) {
        let revisions = &self.record.revisions;
        let id = |entry: &RevisionRecord| entry.id.clone();
        let whole = || revisions.iter().filter(|entry| self.is_whole(&entry.id));
        let proven = revisions.iter().rev().filter(|entry| entry.proven).take(2);
        let condemned =
            |entry: &RevisionRecord| entry.failure.as_ref().is_some_and(|f| f.confirmed);
        let placeholder =
            whole().find(|s| !condemned(s)).filter(|_| !whole().any(RevisionRecord::is_good));
        // By the record, not the cast: nothing may go because the runtime does not answer.
        let parents = self.record.parents.values().filter_map(|parent| parent.run.as_ref());

        let mut kept: Vec<RevisionId> = Vec::new();
        let by_importance = (self.record.state.active().cloned().into_iter())
            .chain(self.record.assigned().map(id))
            // One failed read makes a revision look damaged, so that alone must not cost it its place.
            .chain(self.record.ways_back().next().cloned())
            .chain(whole().rfind(|entry| entry.is_good()).map(id))
            .chain(placeholder.map(id))
            .chain(self.manifests().map(|manifest| manifest.revision.clone()))
            .chain(parents.filter_map(|run| run.started_with.clone()))
            .chain(proven.map(id))
            .chain(self.memory.stint.served.clone());
        for revision in by_importance {
            if !kept.contains(&revision) && kept.len() < MOST_REVISIONS {
                kept.push(revision);
            }
        }
        self.record.revisions.retain(|entry| kept.contains(&entry.id));
    }
}
