//! Files kept for a workload outside its revisions: tokens, and its parent's name and UID.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::atomic::{PRIVATE_FILE, PRIVATE_FOLDER};
use super::sealed::{seal, unseal};
use super::{Layout, Store};
use crate::model::{
    Access, Claims, Digest, LiveContent, LiveFile, ParentName, Snapshot, WorkloadId,
};

const SUMS: &str = ".sums";

pub(super) fn is_sums(name: &str) -> bool {
    name.ends_with(SUMS)
}

impl Store {
    /// The live files that any of a workload's revisions mounts, by folder.
    pub(crate) fn live_files(&self, id: &WorkloadId) -> BTreeMap<&String, &LiveFile> {
        let snapshots = self.snapshots.values().filter(|snapshot| snapshot.workload == *id);
        snapshots.flat_map(|snapshot| &snapshot.live).collect()
    }

    /// `None` if it is absent or damaged.
    pub(crate) fn read_live(&self, id: &WorkloadId, folder: &str) -> Option<Vec<u8>> {
        let (value, sums) = self.live_paths(id, folder);
        let bytes = self.disk.read(&value).ok()?;
        let sums: Vec<Digest> = unseal(&self.disk.read(&sums).ok()?).ok()?;
        sums.contains(&Digest::of(&bytes)).then_some(bytes)
    }

    pub(crate) fn write_live(
        &mut self,
        id: &WorkloadId,
        folder: &str,
        file: &LiveFile,
        bytes: &[u8],
    ) -> Result<()> {
        let old = self.read_live(id, folder);
        let (value, sums) = self.live_paths(id, folder);
        if old.as_deref() == Some(bytes) {
            return self.disk.settle(&value);
        }
        self.ensure_live_folder(id, folder)?;
        // The old sum stays beside the new, so that a cut between the two writes damages nothing.
        let digests: Vec<Digest> =
            old.as_deref().into_iter().chain([bytes]).map(Digest::of).collect();
        self.disk.put(&sums, &seal(&digests)?, PRIVATE_FILE)?;
        self.disk.put(&value, bytes, file.access)?;

        let snapshots = self.snapshots.iter().filter(|((workload, _), _)| workload == id);
        let holders: Vec<_> =
            snapshots.map(|((_, r), s)| (r.clone(), self.token_holders(s))).collect();
        let stored = self.on_disk.revisions.entry(id.clone()).or_default();
        for (revision, holders) in holders {
            stored.entry(revision).and_modify(|stored| stored.token_holders = holders);
        }
        Ok(())
    }

    /// Makes sure that the kubelet finds every live folder that a manifest will name.
    pub(super) fn complete_live_files(
        &mut self,
        snapshot: &Snapshot,
        parent: &ParentName,
    ) -> Result<()> {
        let id = &snapshot.workload;
        for (folder, file) in &snapshot.live {
            let wanted = match file.content {
                LiveContent::ParentName => parent.name.as_bytes(),
                LiveContent::ParentUid => parent.uid.as_bytes(),
                LiveContent::Token(_) => b"",
            };
            let value = self.live_paths(id, folder).0;
            let context = || format!("cannot read {}", value.display());
            // What we do not know never replaces what is there.
            if wanted.is_empty() && self.disk.holds(&value).with_context(context)? {
                self.disk.settle(&value)?;
            } else {
                self.write_live(id, folder, file, wanted)?;
            }
        }
        Ok(())
    }

    pub(super) fn has_live_files(&self, snapshot: &Snapshot) -> bool {
        let mut values = snapshot.live.keys().map(|f| self.live_paths(&snapshot.workload, f).0);
        values.all(|value| self.disk.inspect(&value).is_ok())
    }

    pub(super) fn token_holders(&self, snapshot: &Snapshot) -> BTreeSet<String> {
        let tokens =
            snapshot.live.iter().filter(|(_, f)| matches!(f.content, LiveContent::Token(_)));
        let stored = tokens.filter_map(|(folder, _)| self.read_live(&snapshot.workload, folder));
        stored.filter_map(|token| Claims::of(&token)?.pod_uid).collect()
    }

    pub(super) fn damaged_live_files(&self, id: &WorkloadId) -> Vec<String> {
        let damaged = self.live_files(id).into_keys().filter(|f| self.read_live(id, f).is_none());
        let paths = damaged.map(|folder| self.live_paths(id, folder).0);
        let present = paths.filter(|path| self.disk.inspect(path).is_ok());
        present.map(|path| format!("{} or its checksum is damaged", path.display())).collect()
    }

    pub(super) fn remove_unused_live_files(&self, id: &WorkloadId) -> Result<()> {
        // A revision whose index cannot be read may use any of them.
        let revisions = self.disk.names(&self.layout.workload(id).join(Layout::REVISIONS))?;
        if revisions.len() > self.stored_revisions(id).len() {
            return Ok(());
        }
        let (live, used) = (self.layout.live(id), self.live_files(id));
        for name in self.disk.names(&live)? {
            if !used.contains_key(&name.trim_end_matches(SUMS).to_owned()) {
                self.disk.discard(&live.join(name))?;
            }
        }
        Ok(())
    }

    fn ensure_live_folder(&self, id: &WorkloadId, folder: &str) -> Result<()> {
        self.ensure_workload(id)?;
        self.disk.ensure_folder(&self.layout.live(id), PRIVATE_FOLDER)?;
        self.disk.ensure_folder(&self.layout.live(id).join(folder), Access::mode(0o755))
    }

    fn live_paths(&self, id: &WorkloadId, folder: &str) -> (PathBuf, PathBuf) {
        let live = self.layout.live(id);
        (live.join(folder).join(LiveFile::NAME), live.join(format!("{folder}{SUMS}")))
    }
}
