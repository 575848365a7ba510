//! A revision's files, folders and links.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::atomic::PRIVATE_FOLDER;
use super::{Disk, Found, FoundKind};
use crate::model::{Access, Digest, Entry, Snapshot};

pub(super) type Contents = BTreeMap<Digest, Vec<u8>>;

impl dyn Disk + '_ {
    /// Creates `folder` with a snapshot's entries in it, all synced.
    pub(super) fn write_entries(
        &self,
        folder: &Path,
        snapshot: &Snapshot,
        contents: &Contents,
    ) -> io::Result<()> {
        self.create_folder(folder, PRIVATE_FOLDER)?;
        for (path, entry) in &snapshot.entries {
            self.create_entry(&folder.join(path), entry, contents)?;
        }
        // Syncing after all the writes lets the file system commit them together.
        for (path, entry) in snapshot.entries.iter().rev() {
            self.sync_entry(&folder.join(path), entry)?;
        }
        self.sync(folder)
    }

    pub(super) fn mend_entry(&self, path: &Path, entry: &Entry, contents: &Contents) -> Result<()> {
        let found = match self.inspect(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            found => Some(found.with_context(|| format!("cannot read {}", path.display()))?.kind),
        };
        match (entry, found) {
            (Entry::Folder(access), Some(FoundKind::Folder)) => {
                let mended = self.set_folder_access(path, *access).and_then(|()| self.sync(path));
                return mended.with_context(|| format!("cannot write {}", path.display()));
            }
            // A rename cannot put a folder in a file's place, nor a file in a folder's.
            (Entry::Folder(_), Some(_)) | (_, Some(FoundKind::Folder)) => self.discard(path)?,
            _ => {}
        }
        self.build(path, |temporary| {
            self.create_entry(temporary, entry, contents)?;
            self.sync_entry(temporary, entry)
        })
    }

    /// Checks an entry, and returns a file's bytes under their digest.
    pub(super) fn read_entry(
        &self,
        path: &Path,
        entry: &Entry,
    ) -> Result<Option<(Digest, Vec<u8>)>> {
        let Found { kind, access: found, .. } = self.inspect(path)?;
        let grants = |wanted: &Access| {
            let owners = [(wanted.user, found.user), (wanted.group, found.group)];
            wanted.mode == found.mode
                && owners.iter().all(|(want, is)| want.is_none() || want == is)
        };
        match (entry, kind) {
            (Entry::Link(target), FoundKind::Link(found)) if *target == found => Ok(None),
            (Entry::Folder(access), FoundKind::Folder) if grants(access) => Ok(None),
            (Entry::File(access, digest), FoundKind::File) if grants(access) => {
                let bytes = self.read(path)?;
                ensure!(Digest::of(&bytes) == *digest, "its checksum does not match");
                Ok(Some((digest.clone(), bytes)))
            }
            _ => bail!("its kind, mode or owner has changed"),
        }
    }

    fn create_entry(&self, path: &Path, entry: &Entry, contents: &Contents) -> io::Result<()> {
        match entry {
            Entry::Folder(access) => self.create_folder(path, *access),
            Entry::Link(target) => self.create_link(path, target),
            Entry::File(access, digest) => {
                let bytes = contents.get(digest).ok_or(io::ErrorKind::InvalidData)?;
                self.create_file(path, bytes, *access)
            }
        }
    }

    /// A link cannot be opened, and is durable with its name.
    pub(super) fn sync_entry(&self, path: &Path, entry: &Entry) -> io::Result<()> {
        if matches!(entry, Entry::Link(_)) { Ok(()) } else { self.sync(path) }
    }
}
