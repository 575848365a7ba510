//! The file operations that the store is built from. Tests cut the power between any two.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Uid, XattrFlags};

use super::Layout;
use super::temporary::is_temporary;
use crate::model::Access;
use crate::store::watchdog;

/// Nothing is durable until it is synced: a file's bytes and access by syncing the file, its name
/// by syncing its folder.
pub(crate) trait Disk {
    fn inspect(&self, path: &Path) -> io::Result<Found>;
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    /// Fails if the path exists, as do the next two.
    fn create_folder(&self, path: &Path, access: Access) -> io::Result<()>;
    fn create_file(&self, path: &Path, bytes: &[u8], access: Access) -> io::Result<()>;
    fn create_link(&self, path: &Path, target: &str) -> io::Result<()>;
    fn set_folder_access(&self, path: &Path, access: Access) -> io::Result<()>;
    fn sync(&self, path: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, a link or an empty folder.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Fails with `WouldBlock` while another process has the folder's lock.
    fn try_lock(&self, _folder: &Path) -> io::Result<FolderLock> {
        Ok(FolderLock::default())
    }
}

/// Held until it is dropped.
#[derive(Default)]
pub(crate) struct FolderLock {
    _folder: Option<File>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Found {
    pub(crate) kind: FoundKind,
    pub(crate) access: Access,
    /// Differs whenever the contents may.
    pub(crate) stamp: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FoundKind {
    File,
    Folder,
    Link(String),
    Other,
}

/// The real disk. It follows no symbolic link below a root, nor among the temporary files that it
/// may remove. Elsewhere it does, as the kubelet does in the manifest folder and for a host path.
pub(crate) struct HostDisk {
    store: PathBuf,
    /// The store's folder, and the paths of a backup.
    roots: Vec<PathBuf>,
    is_paused: AtomicBool,
    is_cancelled: AtomicBool,
}

/// The kubelet reads no larger manifest, and this also covers our own binary, unoptimised.
const LARGEST_FILE: u64 = 512 << 20;
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

impl HostDisk {
    pub(crate) fn new(layout: &Layout) -> Self {
        Self::with_roots(layout, Vec::new())
    }

    pub(crate) fn with_roots(layout: &Layout, mut roots: Vec<PathBuf>) -> Self {
        let store = layout.store.clone();
        roots.push(store.clone());
        Self { store, roots, is_paused: false.into(), is_cancelled: false.into() }
    }

    /// While it is paused, every operation waits.
    pub(crate) fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Ordering::Relaxed);
    }

    /// Every later operation fails, which leaves the store as a kill would.
    pub(crate) fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        self.set_paused(false);
    }

    /// The open folder that holds `path`, the last name, and whether to follow a link there.
    fn locate<'a>(&self, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr, bool)> {
        watchdog::note_progress();
        while self.is_paused.load(Ordering::Relaxed) {
            std::thread::sleep(Duration::from_millis(20));
        }
        if self.is_cancelled.load(Ordering::Relaxed) {
            return Err(rustix::io::Errno::CANCELED.into());
        }
        let name = if path == "/" { Some(OsStr::new(".")) } else { path.file_name() };
        let (parent, name) =
            (path.parent().unwrap_or(path), name.ok_or(io::ErrorKind::InvalidInput)?);
        let root = self.roots.iter().filter(|root| path.starts_with(root)).max();
        let Some((root, Ok(inside))) = root.map(|root| (root, parent.strip_prefix(root))) else {
            let follow = !path.iter().any(|element| is_temporary(&element.to_string_lossy()));
            return Ok((fs::open(parent, FOLDER, Mode::empty())?, name, follow));
        };
        let mut folder = fs::open(root, FOLDER, Mode::empty())?;
        for element in inside {
            folder = fs::openat(&folder, element, FOLDER | OFlags::NOFOLLOW, Mode::empty())?;
        }
        Ok((folder, name, false))
    }

    fn open(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let (folder, name, follow) = self.locate(path)?;
        let no_follow = if follow { OFlags::empty() } else { OFlags::NOFOLLOW };
        // Opening a named pipe would block for ever.
        let flags = flags | no_follow | OFlags::CLOEXEC | OFlags::NONBLOCK;
        Ok(fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?)
    }
}

impl Disk for HostDisk {
    fn inspect(&self, path: &Path) -> io::Result<Found> {
        let (folder, name, follow) = self.locate(path)?;
        let flags = if follow { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
        let stat = fs::statat(&folder, name, flags)?;
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => FoundKind::File,
            FileType::Directory => FoundKind::Folder,
            FileType::Symlink => {
                FoundKind::Link(fs::readlinkat(&folder, name, [])?.to_string_lossy().into_owned())
            }
            _ => FoundKind::Other,
        };
        let (user, group) = (Some(stat.st_uid), Some(stat.st_gid));
        let stamp = (stat.st_ino, stat.st_size, stat.st_ctime, stat.st_ctime_nsec);
        let access = Access { mode: stat.st_mode & 0o7777, user, group };
        Ok(Found { kind, access, stamp: format!("{stamp:?}") })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::Dir::new(self.open(folder, OFlags::DIRECTORY)?)? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.retain(|name| name != "." && name != "..");
        names.sort();
        Ok(names)
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let file = File::from(self.open(path, OFlags::RDONLY)?);
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.len() > LARGEST_FILE {
            return Err(io::Error::other("it is not an ordinary file of ordinary size"));
        }
        let mut bytes = Vec::new();
        (&file).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn create_folder(&self, path: &Path, access: Access) -> io::Result<()> {
        let (parent, name, _) = self.locate(path)?;
        fs::mkdirat(parent, name, Mode::RWXU)?;
        let folder = self.open(path, OFlags::DIRECTORY)?;
        if path.starts_with(&self.store) {
            label_for_containers(&folder);
        }
        grant(&folder, access)
    }

    fn create_file(&self, path: &Path, bytes: &[u8], access: Access) -> io::Result<()> {
        let file = self.open(path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        let mut file = File::from(file);
        file.write_all(bytes)?;
        grant(&file.into(), access)
    }

    fn create_link(&self, path: &Path, target: &str) -> io::Result<()> {
        let (folder, name, _) = self.locate(path)?;
        Ok(fs::symlinkat(target, folder, name)?)
    }

    fn set_folder_access(&self, path: &Path, access: Access) -> io::Result<()> {
        grant(&self.open(path, OFlags::DIRECTORY)?, access)
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        Ok(fs::fsync(self.open(path, OFlags::RDONLY)?)?)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let ((from_folder, from, _), (to_folder, to, _)) = (self.locate(from)?, self.locate(to)?);
        Ok(fs::renameat(from_folder, from, to_folder, to)?)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let (folder, name, _) = self.locate(path)?;
        match fs::unlinkat(&folder, name, AtFlags::empty()) {
            Err(rustix::io::Errno::ISDIR) => Ok(fs::unlinkat(folder, name, AtFlags::REMOVEDIR)?),
            outcome => Ok(outcome?),
        }
    }

    fn try_lock(&self, folder: &Path) -> io::Result<FolderLock> {
        let folder = File::from(self.open(folder, OFlags::DIRECTORY)?);
        folder.try_lock()?;
        Ok(FolderLock { _folder: Some(folder) })
    }
}

/// The mode goes first: once the file is another user's, changing it would take `CAP_FOWNER`.
fn grant(file: &OwnedFd, access: Access) -> io::Result<()> {
    fs::fchmod(file, Mode::from_raw_mode(access.mode))?;
    if access.user.is_some() || access.group.is_some() {
        fs::fchown(file, access.user.map(Uid::from_raw), access.group.map(Gid::from_raw))?;
    }
    Ok(())
}

/// The kubelet relabels a Secret's volume, but never a host path. Files inherit their folder's type.
fn label_for_containers(folder: &OwnedFd) {
    const NAME: &str = "security.selinux";
    let has_selinux = fs::fgetxattr(folder, NAME, &mut [0_u8; 256]).is_ok();
    let label = b"system_u:object_r:container_file_t:s0\0";
    if has_selinux && let Err(error) = fs::fsetxattr(folder, NAME, label, XattrFlags::empty()) {
        tracing::warn!(%error, "cannot give a folder of the store its SELinux label");
    }
}
