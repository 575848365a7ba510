//! An archive as a read-only disk, so that the store in it is verified as one on a node is.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;

use anyhow::Result;

use super::archive::Archive;
use crate::model::{Access, Entry};
use crate::store::Store;
use crate::store::disk::{Disk, Found, FoundKind};

impl Archive {
    pub(crate) fn store(self: &Rc<Self>) -> Result<Store> {
        Store::open_on(self.clone(), self.index.layout.clone())
    }

    fn entry(&self, path: &Path) -> io::Result<&Entry> {
        self.index.entries.get(path).ok_or(ErrorKind::NotFound.into())
    }
}

impl Disk for Archive {
    fn inspect(&self, path: &Path) -> io::Result<Found> {
        let (kind, access) = match self.entry(path)? {
            Entry::Folder(access) => (FoundKind::Folder, *access),
            Entry::File(access, _) => (FoundKind::File, *access),
            Entry::Link(target) => (FoundKind::Link(target.clone()), Access::mode(0o777)),
        };
        // An absent owner is root, as whom a daemon runs.
        let (user, group) = (access.user.or(Some(0)), access.group.or(Some(0)));
        Ok(Found { kind, access: Access { user, group, ..access }, stamp: String::new() })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        self.entry(folder)?;
        let inside = self.index.entries.keys().filter(|path| path.parent() == Some(folder));
        Ok(inside.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        match self.entry(path)? {
            Entry::File(_, sum) => Ok(self.content(sum).to_vec()),
            Entry::Folder(_) | Entry::Link(_) => Err(ErrorKind::InvalidInput.into()),
        }
    }

    fn create_folder(&self, _: &Path, _: Access) -> io::Result<()> {
        read_only()
    }

    fn create_file(&self, _: &Path, _: &[u8], _: Access) -> io::Result<()> {
        read_only()
    }

    fn create_link(&self, _: &Path, _: &str) -> io::Result<()> {
        read_only()
    }

    fn set_folder_access(&self, _: &Path, _: Access) -> io::Result<()> {
        read_only()
    }

    fn sync(&self, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn remove(&self, _: &Path) -> io::Result<()> {
        read_only()
    }
}

fn read_only() -> io::Result<()> {
    Err(ErrorKind::ReadOnlyFilesystem.into())
}
