//! Writes, reads and removes revisions.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::atomic::{PRIVATE_FILE, PRIVATE_FOLDER};
use super::entries::Contents;
use super::sealed::{seal, unseal};
use super::{Layout, Store};
use crate::plan::{Record, StoredRevision};
use crate::revision::{Draft, Entry, RevisionId, Snapshot};
use crate::shape::Shape;
use crate::workload::WorkloadId;

#[derive(Serialize, Deserialize)]
pub(super) struct Index {
    pub(super) id: RevisionId,
    pub(super) saved: Timestamp,
    pub(super) snapshot: Snapshot,
}

impl Store {
    /// Stores a draft unless an equal one is there and whole, and makes it the record's newest.
    /// Its live files must be written first.
    pub(crate) fn save(
        &mut self,
        draft: &Draft,
        record: &mut Record,
        now: Timestamp,
    ) -> Result<RevisionId> {
        let workload = &draft.snapshot.workload;
        let equal = self.snapshots.iter().find(|(_, stored)| **stored == draft.snapshot);
        let id = match equal {
            Some(((_, id), _)) => id.clone(),
            None => RevisionId::of(&draft.snapshot, &self.header.salt),
        };
        let is_listed = self.records.get(workload).is_some_and(|r| r.standing(&id).is_some());
        if !self.is_whole(workload, &id) || !is_listed {
            let index = Index { id: id.clone(), saved: now, snapshot: draft.snapshot.clone() };
            self.write_revision(&index, &draft.contents)?;
            self.admit(index);
            self.verify(workload, &id)?;
        }
        record.assign(&id, now);
        self.commit(workload, record)?;
        Ok(id)
    }

    fn write_revision(&self, index: &Index, contents: &Contents) -> Result<()> {
        let (disk, workload) = (&*self.disk, &index.snapshot.workload);
        let folder = self.layout.revision(workload, &index.id);
        self.ensure_workload(workload)?;
        disk.ensure_folder(
            &self.layout.workload(workload).join(Layout::REVISIONS),
            PRIVATE_FOLDER,
        )?;
        if disk.holds(&folder).with_context(|| format!("cannot read {}", folder.display()))? {
            return self.mend_revision(&folder, index, contents);
        }
        let sealed = seal(index)?;
        disk.build(&folder, |folder| {
            disk.create_folder(folder, PRIVATE_FOLDER)?;
            disk.create_file(&folder.join(Layout::INDEX), &sealed, PRIVATE_FILE)?;
            disk.write_entries(&folder.join(Layout::FILES), &index.snapshot, contents)?;
            disk.sync(&folder.join(Layout::INDEX))?;
            disk.sync(folder)
        })
    }

    /// Replaces only what is damaged: a checkpoint may be running on the folders.
    fn mend_revision(&self, folder: &Path, index: &Index, contents: &Contents) -> Result<()> {
        let (disk, files) = (&*self.disk, folder.join(Layout::FILES));
        let private = Entry::Folder(PRIVATE_FOLDER);
        let own = [(folder.to_owned(), &private), (files.clone(), &private)];
        let entries = index.snapshot.entries.iter().map(|(path, entry)| (files.join(path), entry));
        for (path, entry) in own.into_iter().chain(entries) {
            if disk.read_entry(&path, entry).is_err() {
                disk.mend_entry(&path, entry, contents)?;
            }
        }
        if !self.read_index(folder, &index.id).is_ok_and(|old| old.snapshot == index.snapshot) {
            disk.put(&folder.join(Layout::INDEX), &seal(index)?, PRIVATE_FILE)?;
        }
        disk.settle(folder)
    }

    pub(super) fn read_index(&self, folder: &Path, revision: &RevisionId) -> Result<Index> {
        let path = folder.join(Layout::INDEX);
        let index = self.disk.read(&path).map_err(anyhow::Error::from).and_then(|bytes| {
            let index: Index = unseal(&bytes)?;
            ensure!(index.id == *revision, "it belongs to revision {}", index.id);
            Ok(index)
        });
        index.with_context(|| format!("{} is damaged", path.display()))
    }

    /// Takes note of a revision. It is not whole until it has been verified.
    pub(super) fn admit(&mut self, Index { id, snapshot, .. }: Index) {
        let stored = StoredRevision {
            shape: Rc::new(Shape::of(&snapshot.pod)),
            whole: false,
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

    /// Reads a revision back, checking every byte, mode and owner.
    pub(crate) fn read_draft(&self, id: &WorkloadId, revision: &RevisionId) -> Result<Draft> {
        let folder = self.layout.revision(id, revision);
        let snapshot = self.read_index(&folder, revision)?.snapshot;
        let mut contents = BTreeMap::new();
        for (path, entry) in &snapshot.entries {
            let path = folder.join(Layout::FILES).join(path);
            let read = self.disk.read_entry(&path, entry);
            contents.extend(read.with_context(|| format!("{} is damaged", path.display()))?);
        }
        Ok(Draft { snapshot, contents })
    }

    /// Those of `preferred` that are whole, and then all that are, from the newest.
    pub(crate) fn whole_revisions<'a>(
        &self,
        id: &WorkloadId,
        record: &'a Record,
        preferred: impl Iterator<Item = &'a RevisionId>,
    ) -> impl Iterator<Item = &'a RevisionId> {
        let ranked = preferred.chain(record.revisions.iter().rev().map(|standing| &standing.id));
        ranked.filter(|revision| self.is_whole(id, revision))
    }

    /// The best way back that can be read, or else the newest revision that can.
    pub(crate) fn read_best_draft(&self, id: &WorkloadId) -> Option<Draft> {
        let record = self.records.get(id)?;
        self.whole_revisions(id, record, record.ways_back())
            .find_map(|r| self.read_draft(id, r).ok())
    }

    pub(super) fn remove_unlisted(&mut self, id: &WorkloadId, record: &Record) -> Result<()> {
        let stored = self.on_disk.revisions.get(id).into_iter().flat_map(BTreeMap::keys);
        let unlisted = stored.filter(|r| record.standing(r).is_none() && !self.is_active(id, r));
        let unlisted: Vec<RevisionId> = unlisted.cloned().collect();
        for revision in &unlisted {
            self.settle_withdrawals()?;
            self.disk.discard(&self.layout.revision(id, revision))?;
            self.snapshots.remove(&(id.clone(), revision.clone()));
            self.on_disk.revisions.entry(id.clone()).or_default().remove(revision);
        }
        if unlisted.is_empty() { Ok(()) } else { self.remove_unused_live_files(id) }
    }
}
