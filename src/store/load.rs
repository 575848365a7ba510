//! Reads the workloads back, making the most of whatever is intact.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::revisions::Index;
use super::temporary::is_temporary;
use super::{Layout, Store};
use crate::model::{Record, RevisionId, RevisionRecord, State, StoredRevision, WorkloadId};

#[derive(Serialize, Deserialize)]
pub(super) struct StateFile {
    pub(super) workload: WorkloadId,
    #[serde(flatten)]
    pub(super) record: Record,
}

impl Store {
    pub(super) fn load_workloads(&mut self) -> Result<()> {
        let workloads = self.layout.workloads();
        for name in self.disk.names(&workloads)?.iter().filter(|name| !is_temporary(name)) {
            // One unreadable workload must not keep the others from recovering.
            if let Err(error) = self.load_workload(&workloads.join(name)) {
                self.damage.push(format!("{error:#}"));
            }
        }
        Ok(())
    }

    fn load_workload(&mut self, folder: &Path) -> Result<()> {
        let state = self.disk.read_twins::<StateFile>(&folder.join(Layout::STATE));
        self.damage.extend(state.damage);
        let is_sound = state.agree && state.content.is_some();

        let mut revisions = Vec::new();
        let names = self.disk.names(&folder.join(Layout::REVISIONS));
        self.damage.extend(names.as_ref().err().map(|error| format!("{error:#}")));
        for name in names.unwrap_or_default() {
            let Ok(revision) = RevisionId::try_from(name) else { continue };
            let path = folder.join(Layout::REVISIONS).join(revision.as_str());
            let index = self.disk.read_index(&path, &revision);
            revisions.push((revision, index.map_err(|error| format!("{error:#}"))));
        }
        let indexes = revisions.iter().filter_map(|(_, index)| index.as_ref().ok());
        let state = state.content.or_else(|| self.rebuild(indexes.collect()));
        let Some(StateFile { workload, record }) = state else {
            self.damage.extend(revisions.into_iter().filter_map(|(_, index)| index.err()));
            return Ok(());
        };

        ensure!(
            self.layout.workload(&workload) == folder,
            "{} is ignored: it is not the folder of {workload}",
            folder.display()
        );
        for RevisionRecord { id, .. } in &record.revisions {
            if !revisions.iter().any(|(found, _)| found == id) {
                let path = self.layout.revision(&workload, id);
                self.damage.push(format!("{} is missing", path.display()));
            }
        }
        for (revision, index) in revisions {
            match index {
                Ok(index) => self.admit(index),
                Err(damage) => {
                    self.damage.push(damage);
                    let all = self.on_disk.revisions.entry(workload.clone()).or_default();
                    all.insert(revision, StoredRevision::default());
                }
            }
        }
        self.verify_workload(&workload, &self.stored_revisions(&workload));
        if !is_sound {
            self.unsound.insert(workload.clone());
        }
        self.records.insert(workload, record);
        Ok(())
    }

    /// With its state lost, a workload's revisions are all unproven, and an active one stays so.
    fn rebuild(&self, mut indexes: Vec<&Index>) -> Option<StateFile> {
        indexes.sort_by_key(|index| index.saved);
        let newest = &indexes.last()?.snapshot;
        let mut record = Record { role: newest.role, ..Record::default() };
        for Index { id, saved, .. } in indexes {
            record.assign(id, *saved);
            if self.disk.inspect(&self.layout.manifest(&newest.workload, id)).is_ok() {
                record.state = State::StandingIn { revision: id.clone() };
            }
        }
        Some(StateFile { workload: newest.workload.clone(), record })
    }
}
