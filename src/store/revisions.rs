//! Reads revisions, and knows which are there.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::sealed::unseal;
use super::{Disk, HostDisk, Layout, Store};
use crate::model::{Draft, Mount, Record, RevisionId, Shape, Snapshot, StoredRevision, WorkloadId};

#[derive(Serialize, Deserialize)]
pub(super) struct Index {
    pub(super) id: RevisionId,
    pub(super) saved: Timestamp,
    pub(super) snapshot: Snapshot,
}

impl dyn Disk + '_ {
    pub(super) fn read_index(&self, folder: &Path, revision: &RevisionId) -> Result<Index> {
        let path = folder.join(Layout::INDEX);
        let index = self.read(&path).map_err(anyhow::Error::from).and_then(|bytes| {
            let index: Index = unseal(&bytes)?;
            ensure!(index.id == *revision, "it belongs to revision {}", index.id);
            Ok(index)
        });
        index.with_context(|| format!("{} is damaged", path.display()))
    }

    /// Checks every byte, mode and owner.
    pub(super) fn read_draft(&self, folder: &Path, revision: &RevisionId) -> Result<Draft> {
        let snapshot = self.read_index(folder, revision)?.snapshot;
        let mut contents = BTreeMap::new();
        for (path, entry) in &snapshot.entries {
            let path = folder.join(Layout::FILES).join(path);
            let read = self.read_entry(&path, entry);
            contents.extend(read.with_context(|| format!("{} is damaged", path.display()))?);
        }
        Ok(Draft { snapshot, contents })
    }
}

impl Layout {
    /// As [`Store::read_draft`], for another thread than the store's.
    pub(crate) fn read_draft(&self, id: &WorkloadId, revision: &RevisionId) -> Result<Draft> {
        <dyn Disk>::read_draft(&HostDisk::new(self), &self.revision(id, revision), revision)
    }
}

impl Store {
    /// Takes note of a revision. It is not whole until it has been verified.
    pub(super) fn admit(&mut self, Index { id, snapshot, .. }: Index) {
        let stored = StoredRevision {
            shape: Rc::new(Shape::of(&snapshot.pod)),
            whole: false,
            needs_launcher: snapshot.mounts.values().any(|mount| *mount == Mount::Launcher),
            token_holders: self.token_holders(&snapshot),
        };
        let workload = snapshot.workload.clone();
        self.on_disk.revisions.entry(workload.clone()).or_default().insert(id.clone(), stored);
        self.snapshots.insert((workload, id), snapshot);
        self.scanned.clear();
    }

    pub(crate) fn snapshot(&self, id: &WorkloadId, revision: &RevisionId) -> Option<&Snapshot> {
        self.snapshots.get(&(id.clone(), revision.clone()))
    }

    pub(crate) fn is_whole(&self, id: &WorkloadId, revision: &RevisionId) -> bool {
        self.on_disk.revisions.get(id).and_then(|all| all.get(revision)).is_some_and(|r| r.whole)
    }

    pub(super) fn set_whole(&mut self, id: &WorkloadId, revision: &RevisionId, whole: bool) {
        if let Some(stored) =
            self.on_disk.revisions.get_mut(id).and_then(|all| all.get_mut(revision))
        {
            stored.whole = whole;
        }
    }

    pub(crate) fn read_draft(&self, id: &WorkloadId, revision: &RevisionId) -> Result<Draft> {
        self.disk.read_draft(&self.layout.revision(id, revision), revision)
    }

    /// Those of `preferred` that are whole, and then all that are, from the newest.
    pub(crate) fn whole_revisions<'a>(
        &self,
        id: &WorkloadId,
        record: &'a Record,
        preferred: impl Iterator<Item = &'a RevisionId>,
    ) -> impl Iterator<Item = &'a RevisionId> {
        let ranked = preferred.chain(record.revisions.iter().rev().map(|entry| &entry.id));
        ranked.filter(|revision| self.is_whole(id, revision))
    }

    /// The best way back that can be read, or else the newest revision that can.
    pub(crate) fn read_best_draft(&self, id: &WorkloadId) -> Option<Draft> {
        let record = self.records.get(id)?;
        self.whole_revisions(id, record, record.ways_back())
            .find_map(|r| self.read_draft(id, r).ok())
    }
}
