//! Looks for damage that has come about since the store was opened.

use anyhow::Result;
use serde_json::Value;

use super::{Layout, Store};
use crate::model::{RevisionId, WorkloadId, essential_revisions};

impl Store {
    /// For the writer. It also restores the header and the reserve.
    pub(crate) fn verify_all(&mut self) {
        for id in self.records.keys().cloned().collect::<Vec<_>>() {
            let mut revisions = self.stored_revisions(&id);
            // Damage that is known has been reported.
            revisions.retain(|revision| self.is_whole(&id, revision));
            self.verify_workload(&id, &revisions);
            let state = self.layout.workload(&id).join(Layout::STATE);
            let twins = self.disk.read_twins::<Value>(&state);
            if !twins.agree || twins.content.is_none() {
                self.damage.extend(twins.damage);
                self.unsound.insert(id);
            }
        }
        for path in [self.layout.header(), self.layout.orders()] {
            self.damage.extend(self.disk.read_twins::<Value>(&path).damage);
        }
        let restored = self.write_header(self.header.clone()).and(self.fill_reserve());
        self.damage.extend(restored.err().map(|error| format!("{error:#}")));
    }

    /// Reads again the revisions that are not whole: an error may have been the disk's, and over.
    pub(crate) fn verify_damaged(&mut self) {
        let listed = self
            .records
            .iter()
            .flat_map(|(id, record)| record.revisions.iter().map(move |entry| (id, &entry.id)));
        let damaged = listed.filter(|(id, revision)| !self.is_whole(id, revision));
        let damaged: Vec<_> = damaged.map(|(id, r)| (id.clone(), r.clone())).collect();
        for (id, revision) in damaged {
            if let Ok(index) =
                self.disk.read_index(&self.layout.revision(&id, &revision), &revision)
            {
                self.admit(index);
                let _already_reported = self.verify(&id, &revision);
            }
        }
    }

    /// Of the revisions that a boot would run. There are few, and they are small.
    pub(crate) fn verify_essential(&mut self) {
        for (id, revision) in essential_revisions(&self.records) {
            if self.is_whole(&id, &revision)
                && let Err(error) = self.verify(&id, &revision)
            {
                self.damage.push(format!("{error:#}"));
            }
        }
    }

    pub(super) fn verify_workload(&mut self, id: &WorkloadId, revisions: &[RevisionId]) {
        for revision in revisions {
            if let Err(error) = self.verify(id, revision) {
                self.damage.push(format!("{error:#}"));
            }
        }
        self.damage.extend(self.damaged_live_files(id));
    }

    pub(super) fn verify(&mut self, id: &WorkloadId, revision: &RevisionId) -> Result<()> {
        let verified = self.read_draft(id, revision).map(drop);
        self.set_whole(id, revision, verified.is_ok());
        verified
    }

    /// Those whose index could be read.
    pub(super) fn stored_revisions(&self, id: &WorkloadId) -> Vec<RevisionId> {
        let revisions = self.snapshots.keys().filter(|(workload, _)| workload == id);
        revisions.map(|(_, revision)| revision.clone()).collect()
    }
}
