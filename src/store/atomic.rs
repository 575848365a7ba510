//! Changes that are whole or absent, whenever the power goes.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::disk::{Disk, FoundKind};
use super::temporary::{TEMPORARY, is_temporary};
use crate::model::{Access, Digest};

pub(crate) const PRIVATE_FILE: Access = Access::mode(0o600);
pub(crate) const PRIVATE_FOLDER: Access = Access::mode(0o700);

impl dyn Disk + '_ {
    /// Creates or replaces a file.
    pub(crate) fn put(&self, path: &Path, bytes: &[u8], access: Access) -> Result<()> {
        self.build(path, |temporary| {
            self.create_file(temporary, bytes, access)?;
            self.sync(temporary)
        })
    }

    /// Lets `fill` create and sync something under a temporary name, then gives it its own.
    pub(crate) fn build(
        &self,
        path: &Path,
        fill: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<()> {
        let temporary = temporary_for(path);
        let built = (self.clear(&temporary))
            .and_then(|()| fill(&temporary))
            .and_then(|()| self.rename(&temporary, path))
            .and_then(|()| self.sync_parent(path));
        if built.is_err() {
            // On a full disk the space matters. What stays is cleared at the next start.
            let _best_effort = self.clear(&temporary);
        }
        built.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Creates a folder unless it exists. Either way its name is durable afterwards.
    pub(crate) fn ensure_folder(&self, path: &Path, access: Access) -> Result<()> {
        if self.inspect(path).is_ok_and(|found| found.kind == FoundKind::Folder) {
            return self.settle(path);
        }
        self.build(path, |temporary| {
            self.create_folder(temporary, access)?;
            self.sync(temporary)
        })
    }

    /// Makes a name durable. One that a failed or killed write left behind may not be.
    pub(super) fn settle(&self, path: &Path) -> Result<()> {
        self.sync_parent(path).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Removes a file, or a folder and all that it holds, if it is there.
    pub(crate) fn discard(&self, path: &Path) -> Result<()> {
        let temporary = temporary_for(path);
        let discarded = self.clear(&temporary).and_then(|()| match self.rename(path, &temporary) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            renamed => renamed.and_then(|()| self.clear(&temporary)),
        });
        discarded.with_context(|| format!("cannot remove {}", path.display()))
    }

    /// Clears what an interrupted change left in a folder.
    pub(crate) fn clear_temporaries(&self, folder: &Path) -> Result<()> {
        for name in self.names(folder)?.iter().filter(|name| is_temporary(name)) {
            let path = folder.join(name);
            self.clear(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        Ok(())
    }

    /// What a folder holds. One that does not exist holds nothing.
    pub(super) fn names(&self, folder: &Path) -> Result<Vec<String>> {
        match self.list(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            listed => listed.with_context(|| format!("cannot read {}", folder.display())),
        }
    }

    pub(super) fn sync_parent(&self, path: &Path) -> io::Result<()> {
        self.sync(path.parent().ok_or(ErrorKind::InvalidInput)?)
    }

    /// Whether anything has this name. An error is no sign of absence.
    pub(super) fn holds(&self, path: &Path) -> io::Result<bool> {
        match self.inspect(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// The first sync keeps a half-emptied folder from coming back under the name that it had.
    fn clear(&self, temporary: &Path) -> io::Result<()> {
        if !self.holds(temporary)? {
            return Ok(());
        }
        self.sync_parent(temporary)?;
        self.remove_tree(temporary)?;
        self.sync_parent(temporary)
    }

    fn remove_tree(&self, path: &Path) -> io::Result<()> {
        match self.inspect(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Ok(found) if found.kind == FoundKind::Folder => {
                for name in self.list(path)? {
                    self.remove_tree(&path.join(name))?;
                }
            }
            found => drop(found?),
        }
        self.remove(path)
    }
}

/// A digest stands for the name, which may already be as long as a name can be.
fn temporary_for(path: &Path) -> PathBuf {
    let digest = Digest::of(path.file_name().unwrap_or_default().as_encoded_bytes());
    path.with_file_name(format!("{TEMPORARY}{}", digest.short()))
}
