//! Writes and removes revisions, in three steps. The middle one takes time in proportion to a
//! revision's files and does not need the [`Store`], so any thread may do it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;

use super::atomic::{PRIVATE_FILE, PRIVATE_FOLDER};
use super::entries::Contents;
use super::revisions::Index;
use super::sealed::seal;
use super::{Disk, Layout, Store};
use crate::model::{Draft, Entry, Record, RevisionId, WorkloadId};

/// A workload must have only one of these, or one [`Removal`], under way at a time.
pub(crate) struct Save {
    folder: PathBuf,
    index: Index,
    /// `None` if an equal revision is there and whole.
    contents: Option<Contents>,
}

pub(crate) struct Removal {
    workload: WorkloadId,
    folders: BTreeMap<RevisionId, PathBuf>,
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
        let save = self.begin_save(draft.clone(), now)?;
        save.perform(&*self.disk)?;
        let revision = self.finish_save(save, record)?;
        self.remove_unlisted(&draft.snapshot.workload).map(|()| revision)
    }

    /// Writes again what is damaged of a revision. Its record stays as it is.
    pub(crate) fn mend(&mut self, draft: &Draft, now: Timestamp) -> Result<()> {
        let save = self.begin_save(draft.clone(), now)?;
        save.perform(&*self.disk)?;
        let id = save.index.id.clone();
        self.admit(save.index);
        self.set_whole(&draft.snapshot.workload, &id, true);
        Ok(())
    }

    pub(crate) fn begin_save(
        &self,
        Draft { snapshot, contents }: Draft,
        now: Timestamp,
    ) -> Result<Save> {
        let workload = &snapshot.workload;
        let id = match self.snapshots.iter().find(|(_, stored)| **stored == snapshot) {
            Some(((_, id), _)) => id.clone(),
            None => RevisionId::of(&snapshot, &self.header.salt),
        };
        let is_listed = self.records.get(workload).is_some_and(|r| r.revision(&id).is_some());
        let is_there = is_listed && self.is_whole(workload, &id);
        if !is_there {
            self.ensure_workload(workload)?;
            let revisions = self.layout.workload(workload).join(Layout::REVISIONS);
            self.disk.ensure_folder(&revisions, PRIVATE_FOLDER)?;
        }
        Ok(Save {
            folder: self.layout.revision(workload, &id),
            index: Index { id, saved: now, snapshot },
            contents: (!is_there).then_some(contents),
        })
    }

    /// Only for a save that has been performed.
    pub(crate) fn finish_save(&mut self, save: Save, record: &mut Record) -> Result<RevisionId> {
        let (workload, id) = (save.index.snapshot.workload.clone(), save.index.id.clone());
        record.assign(&id, save.index.saved);
        if save.writes() {
            self.admit(save.index);
            self.set_whole(&workload, &id, true);
        }
        self.write_record(&workload, record).map(|()| id)
    }

    /// Of the revisions that the stored record no longer lists, if there are any.
    pub(crate) fn begin_removal(&mut self, id: &WorkloadId) -> Result<Option<Removal>> {
        let Some(record) = self.records.get(id).filter(|_| !self.unsound.contains(id)) else {
            return Ok(None);
        };
        let stored = self.on_disk.revisions.get(id).into_iter().flat_map(BTreeMap::keys);
        let unlisted = stored.filter(|r| record.revision(r).is_none() && !self.is_active(id, r));
        let folders: BTreeMap<_, _> =
            unlisted.map(|r| (r.clone(), self.layout.revision(id, r))).collect();
        if folders.is_empty() {
            return Ok(None);
        }
        self.settle_withdrawals()?;
        for revision in folders.keys() {
            self.set_whole(id, revision, false);
        }
        Ok(Some(Removal { workload: id.clone(), folders }))
    }

    /// Only for a removal that has been performed.
    pub(crate) fn finish_removal(&mut self, Removal { workload, folders }: Removal) -> Result<()> {
        for revision in folders.into_keys() {
            self.on_disk.revisions.entry(workload.clone()).or_default().remove(&revision);
            self.snapshots.remove(&(workload.clone(), revision));
        }
        self.remove_unused_live_files(&workload)
    }

    pub(super) fn remove_unlisted(&mut self, id: &WorkloadId) -> Result<()> {
        let Some(removal) = self.begin_removal(id)? else { return Ok(()) };
        removal.perform(&*self.disk)?;
        self.finish_removal(removal)
    }
}

impl Save {
    pub(crate) fn writes(&self) -> bool {
        self.contents.is_some()
    }

    /// Writes the revision, and reads it back.
    pub(crate) fn perform(&self, disk: &dyn Disk) -> Result<()> {
        let (Self { folder, index, .. }, Some(contents)) = (self, &self.contents) else {
            return Ok(());
        };
        if disk.holds(folder).with_context(|| format!("cannot read {}", folder.display()))? {
            mend(disk, folder, index, contents)?;
        } else {
            create(disk, folder, index, contents)?;
        }
        disk.read_draft(folder, &index.id).map(drop)
    }
}

impl Removal {
    pub(crate) fn perform(&self, disk: &dyn Disk) -> Result<()> {
        self.folders.values().try_for_each(|folder| disk.discard(folder))
    }
}

fn create(disk: &dyn Disk, folder: &Path, index: &Index, contents: &Contents) -> Result<()> {
    let sealed = seal(index)?;
    disk.build(folder, |folder| {
        disk.create_folder(folder, PRIVATE_FOLDER)?;
        disk.create_file(&folder.join(Layout::INDEX), &sealed, PRIVATE_FILE)?;
        disk.write_entries(&folder.join(Layout::FILES), &index.snapshot, contents)?;
        disk.sync(&folder.join(Layout::INDEX))?;
        disk.sync(folder)
    })
}

/// Replaces only what is damaged: a checkpoint may be running on the folders.
fn mend(disk: &dyn Disk, folder: &Path, index: &Index, contents: &Contents) -> Result<()> {
    let (files, private) = (folder.join(Layout::FILES), Entry::Folder(PRIVATE_FOLDER));
    let own = [(folder.to_owned(), &private), (files.clone(), &private)];
    let entries = index.snapshot.entries.iter().map(|(path, entry)| (files.join(path), entry));
    for (path, entry) in own.into_iter().chain(entries) {
        if disk.read_entry(&path, entry).is_err() {
            disk.mend_entry(&path, entry, contents)?;
        }
    }
    if !disk.read_index(folder, &index.id).is_ok_and(|old| old.snapshot == index.snapshot) {
        disk.put(&folder.join(Layout::INDEX), &seal(index)?, PRIVATE_FILE)?;
    }
    disk.settle(folder)
}
