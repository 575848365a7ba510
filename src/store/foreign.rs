//! The only changes to files that we did not write: those of the checkpointer that we replace.

use std::path::Path;

use anyhow::Result;

use super::Store;
use super::atomic::PRIVATE_FILE;

impl Store {
    pub(crate) fn replace_foreign(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.disk.put(path, bytes, PRIVATE_FILE)
    }

    /// Removes a file or a folder, if it is there.
    pub(crate) fn remove_foreign(&self, path: &Path) -> Result<()> {
        self.disk.discard(path)
    }
}
