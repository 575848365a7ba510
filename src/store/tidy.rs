//! Finishes what an earlier writer left half done.

use std::path::Path;

use anyhow::Result;

use super::atomic::PRIVATE_FILE;
use super::live::is_sums;
use super::{Layout, Store};

/// Given up when the disk is too full for a manifest.
const RESERVE_BYTES: usize = 256 << 10;

impl Store {
    /// Does all that it can, and returns the first error.
    pub(super) fn tidy(&self) -> Result<()> {
        let (disk, layout) = (&self.disk, &self.layout);
        let mut outcomes = vec![self.tidy_orders()];
        for folder in [&layout.manifests, &layout.bin(), &layout.workloads()] {
            outcomes.push(disk.clear_temporaries(folder));
        }
        for name in disk.names(&layout.workloads())? {
            outcomes.push(self.tidy_workload(&layout.workloads().join(name)));
        }
        outcomes.extend(self.records.keys().map(|id| self.remove_unused_live_files(id)));
        for id in &self.unsound {
            // With no state yet, a first save was cut short, perhaps before its last sync.
            let newest = self.records.get(id).and_then(|record| record.assigned());
            let newest = newest.filter(|newest| self.is_whole(id, &newest.id));
            outcomes.extend(newest.map(|newest| disk.settle(&layout.revision(id, &newest.id))));
        }
        outcomes.push(self.fill_reserve());
        outcomes.into_iter().collect()
    }

    fn tidy_workload(&self, folder: &Path) -> Result<()> {
        let (revisions, live) = (folder.join(Layout::REVISIONS), folder.join(Layout::LIVE));
        for folder in [folder, &revisions, &live] {
            self.disk.clear_temporaries(folder)?;
        }
        for name in self.disk.names(&live)?.iter().filter(|name| !is_sums(name)) {
            self.disk.clear_temporaries(&live.join(name))?;
        }
        // A first save that was cut short leaves at most a token, which nothing would ever erase.
        let has_state = self.disk.names(folder)?.iter().any(|name| name.starts_with("state."));
        if !has_state && self.disk.names(&revisions)?.is_empty() {
            self.disk.discard(folder)?;
        }
        Ok(())
    }

    pub(super) fn fill_reserve(&self) -> Result<()> {
        if self.disk.inspect(&self.layout.reserve()).is_ok() {
            return Ok(());
        }
        self.disk.put(&self.layout.reserve(), &vec![0xff; RESERVE_BYTES], PRIVATE_FILE)
    }
}
