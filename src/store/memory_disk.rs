//! A disk in memory that knows what would survive a power cut, and fails when told to.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::io::Errno;

use super::disk::{Disk, Found, FoundKind};
use crate::model::Access;

const BLOCK: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// Nothing is read or written any more, until [`MemoryDisk::cut_power`].
    Cut,
    /// Nothing can be created, except in space that a removal has freed since.
    Full,
    ReadOnly,
    WriteError,
    /// The only fault whose operations are reads.
    ReadError,
}

pub(crate) struct MemoryDisk {
    root: Rc<Node>,
    /// Changes of names that no sync has covered yet, oldest first. Each is whole or lost.
    unsynced: RefCell<Vec<Vec<Edit>>>,
    schedule: Cell<Option<Schedule>>,
    /// Blocks left, once the disk has filled.
    free: Cell<Option<usize>>,
    writes: Cell<u64>,
    struck: Cell<bool>,
}

#[derive(Clone, Copy)]
struct Schedule {
    fault: Fault,
    /// How many operations still succeed.
    spared: u64,
    lasts: bool,
}

/// Points a name in a folder at a node, or at nothing.
type Edit = (Rc<Node>, String, Option<Rc<Node>>);

struct Node {
    kind: FoundKind,
    stamp: Cell<u64>,
    now: RefCell<Content>,
    durable: RefCell<Content>,
}

#[derive(Clone)]
struct Content {
    access: Access,
    bytes: Rc<[u8]>,
    names: BTreeMap<String, Rc<Node>>,
}

impl MemoryDisk {
    /// A disk on which these absolute paths are durable folders.
    pub(crate) fn with_folders(folders: &[impl AsRef<Path>]) -> Rc<Self> {
        let disk = Self::with_root(Node::new(FoundKind::Folder, Access::mode(0o755), &[], 0), 0);
        for folder in folders {
            let mut path = PathBuf::new();
            for element in folder.as_ref() {
                path.push(element);
                let _exists = disk.create_folder(&path, Access::mode(0o755));
            }
        }
        disk.lose_power(&mut || true);
        disk
    }

    /// Another disk, on which all that this one holds now is durable.
    pub(crate) fn duplicate(&self) -> Rc<Self> {
        Self::with_root(self.root.duplicate(|node| &node.now), self.writes())
    }

    /// Another disk, with only what is sure to survive a power cut on this one.
    pub(crate) fn duplicate_durable(&self) -> Rc<Self> {
        Self::with_root(self.root.duplicate(|node| &node.durable), self.writes())
    }

    fn with_root(root: Rc<Node>, writes: u64) -> Rc<Self> {
        Rc::new(Self {
            root,
            unsynced: RefCell::default(),
            schedule: Cell::new(None),
            free: Cell::new(None),
            writes: Cell::new(writes),
            struck: Cell::new(false),
        })
    }

    /// How many operations have tried to change the disk or to sync it.
    pub(crate) fn writes(&self) -> u64 {
        self.writes.get()
    }

    /// Lets `spared` more operations succeed, and fails all later ones.
    pub(crate) fn fail_from(&self, spared: u64, fault: Fault) {
        self.heal();
        self.schedule.set(Some(Schedule { fault, spared, lasts: true }));
    }

    /// Lets `spared` more operations succeed, and fails only the next.
    pub(crate) fn fail_at(&self, spared: u64, fault: Fault) {
        self.heal();
        self.schedule.set(Some(Schedule { fault, spared, lasts: fault == Fault::Cut }));
    }

    /// Whether the scheduled fault has come about.
    pub(crate) fn has_struck(&self) -> bool {
        self.struck.get()
    }

    pub(crate) fn heal(&self) {
        self.schedule.set(None);
        self.free.set(None);
        self.struck.set(false);
    }

    /// Drops all that was not synced. It ends a [`Fault::Cut`], and other faults stay.
    pub(crate) fn cut_power(&self) {
        self.lose_power(&mut || false);
    }

    /// Like `cut_power`, but any unsynced change may survive: a rename without its data, say.
    pub(crate) fn cut_power_unevenly(&self, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        self.lose_power(&mut || random.bool());
    }

    /// Changes a file's bytes in place, as a failing disk would.
    pub(crate) fn damage(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let node = self.find(path)?;
        let mut bytes = node.now.borrow().bytes.to_vec();
        change(&mut bytes);
        node.now.borrow_mut().bytes = bytes.into();
        node.stamp.set(node.stamp.get() + (1 << 32));
        node.sync_data();
        Ok(())
    }

    /// Every path at or below `path`, with a file's bytes. No fault affects it.
    pub(crate) fn tree(&self, path: &Path) -> BTreeMap<PathBuf, Option<Rc<[u8]>>> {
        let Ok(node) = self.find(path) else { return BTreeMap::new() };
        let now = node.now.borrow();
        let bytes = (node.kind == FoundKind::File).then(|| Rc::clone(&now.bytes));
        let below = now.names.keys().flat_map(|name| self.tree(&path.join(name)));
        below.chain([(path.to_owned(), bytes)]).collect()
    }

    fn lose_power(&self, survives: &mut dyn FnMut() -> bool) {
        self.unsynced.take().iter().filter(|_| survives()).flatten().for_each(make_durable);
        self.root.revert(survives);
        if self.schedule.get().is_some_and(|schedule| schedule.fault == Fault::Cut) {
            self.heal();
        }
    }

    fn admit(&self, writing: bool) -> io::Result<()> {
        self.writes.set(self.writes.get() + u64::from(writing));
        let Some(schedule @ Schedule { fault, spared, lasts }) = self.schedule.get() else {
            self.free.set(None);
            return Ok(());
        };
        let is_off = fault == Fault::Cut && self.struck.get();
        if writing == (fault == Fault::ReadError) && !is_off {
            return Ok(());
        }
        if spared > 0 {
            self.schedule.set(Some(Schedule { spared: spared - 1, ..schedule }));
            return Ok(());
        }
        self.struck.set(true);
        self.schedule.set(lasts.then_some(schedule));
        match fault {
            Fault::Full => self.free.set(self.free.get().or(Some(0))),
            Fault::ReadOnly => return Err(Errno::ROFS.into()),
            Fault::Cut | Fault::WriteError | Fault::ReadError => return Err(Errno::IO.into()),
        }
        Ok(())
    }

    fn find(&self, path: &Path) -> io::Result<Rc<Node>> {
        let path = path.to_str().ok_or(ErrorKind::InvalidInput)?;
        let mut names = path.split('/').filter(|name| !name.is_empty());
        names.try_fold(Rc::clone(&self.root), |it, name| Ok(it.child(name)?.ok_or(Errno::NOENT)?))
    }

    /// The folder that holds `path`, the last name, and what has that name.
    fn locate(&self, path: &Path) -> io::Result<Edit> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        let (folder, name) = (self.find(parent)?, name.to_string_lossy().into_owned());
        let node = folder.child(&name)?;
        Ok((folder, name, node))
    }

    fn create(&self, path: &Path, kind: FoundKind, access: Access, bytes: &[u8]) -> io::Result<()> {
        self.admit(true)?;
        let (folder, name, None) = self.locate(path)? else { return Err(Errno::EXIST.into()) };
        let mut node = Node::new(kind, access, bytes, self.writes());
        let fits = self.free.get().is_none_or(|free| node.blocks() <= free);
        if fits {
            self.free.set(self.free.get().map(|free| free - node.blocks()));
        } else if node.kind == FoundKind::File {
            // A real disk finds room for the name, and then none for the bytes.
            node = Node::new(FoundKind::File, access, &[], self.writes());
        } else {
            return Err(Errno::NOSPC.into());
        }
        self.change(vec![(folder, name, Some(node))]);
        if fits { Ok(()) } else { Err(Errno::NOSPC.into()) }
    }

    fn change(&self, edits: Vec<Edit>) {
        for (folder, name, node) in &edits {
            folder.now.borrow_mut().point(name, node.as_ref());
        }
        self.unsynced.borrow_mut().push(edits);
    }

    fn release(&self, node: &Node) -> io::Result<()> {
        if !node.now.borrow().names.is_empty() {
            return Err(Errno::NOTEMPTY.into());
        }
        self.free.set(self.free.get().map(|free| free + node.blocks()));
        Ok(())
    }
}

impl Disk for MemoryDisk {
    fn inspect(&self, path: &Path) -> io::Result<Found> {
        self.admit(false)?;
        let node = self.find(path)?;
        let access = node.now.borrow().access;
        Ok(Found { kind: node.kind.clone(), access, stamp: node.stamp.get().to_string() })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        self.admit(false)?;
        let folder = self.find(folder)?;
        folder.child("")?;
        Ok(folder.now.borrow().names.keys().cloned().collect())
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.admit(false)?;
        let node = self.find(path)?;
        let bytes = (node.kind == FoundKind::File).then(|| node.now.borrow().bytes.to_vec());
        Ok(bytes.ok_or(Errno::ISDIR)?)
    }

    fn create_folder(&self, path: &Path, access: Access) -> io::Result<()> {
        self.create(path, FoundKind::Folder, access, &[])
    }

    fn create_file(&self, path: &Path, bytes: &[u8], access: Access) -> io::Result<()> {
        self.create(path, FoundKind::File, access, bytes)
    }

    fn create_link(&self, path: &Path, target: &str) -> io::Result<()> {
        self.create(path, FoundKind::Link(target.to_owned()), Access::mode(0o777), &[])
    }

    fn set_folder_access(&self, path: &Path, access: Access) -> io::Result<()> {
        self.admit(true)?;
        self.find(path)?.now.borrow_mut().access = access;
        Ok(())
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        self.admit(true)?;
        let node = self.find(path)?;
        node.sync_data();
        let mut unsynced = self.unsynced.borrow_mut();
        let covered = |edits: &mut Vec<Edit>| edits.iter().any(|edit| Rc::ptr_eq(&edit.0, &node));
        unsynced.extract_if(.., covered).flatten().for_each(|edit| make_durable(&edit));
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.admit(true)?;
        let ((from_folder, from, node), (to_folder, to, replaced)) =
            (self.locate(from)?, self.locate(to)?);
        let node = node.ok_or(Errno::NOENT)?;
        if let Some(replaced) = replaced {
            match (node.kind == FoundKind::Folder, replaced.kind == FoundKind::Folder) {
                (true, false) => return Err(Errno::NOTDIR.into()),
                (false, true) => return Err(Errno::ISDIR.into()),
                _ => self.release(&replaced)?,
            }
        }
        self.change(vec![(from_folder, from, None), (to_folder, to, Some(node))]);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.admit(true)?;
        let (folder, name, node) = self.locate(path)?;
        self.release(&*node.ok_or(Errno::NOENT)?)?;
        self.change(vec![(folder, name, None)]);
        Ok(())
    }
}

impl Node {
    fn new(kind: FoundKind, access: Access, bytes: &[u8], stamp: u64) -> Rc<Self> {
        let content = |access, bytes: &[u8]| {
            RefCell::new(Content { access, bytes: bytes.into(), names: BTreeMap::new() })
        };
        let at_birth = Access::mode(if kind == FoundKind::Folder { 0o700 } else { 0o600 });
        let (now, durable) = (content(access, bytes), content(at_birth, &[]));
        Rc::new(Self { kind, stamp: Cell::new(stamp), now, durable })
    }

    fn duplicate(&self, side: fn(&Self) -> &RefCell<Content>) -> Rc<Self> {
        let mut content = side(self).borrow().clone();
        content.names.values_mut().for_each(|node| *node = node.duplicate(side));
        let (now, durable) = (RefCell::new(content.clone()), RefCell::new(content));
        Rc::new(Self { kind: self.kind.clone(), stamp: self.stamp.clone(), now, durable })
    }

    fn child(&self, name: &str) -> io::Result<Option<Rc<Self>>> {
        if self.kind != FoundKind::Folder {
            return Err(Errno::NOTDIR.into());
        }
        Ok(self.now.borrow().names.get(name).cloned())
    }

    fn blocks(&self) -> usize {
        let own = usize::from(self.kind == FoundKind::Folder);
        own + self.now.borrow().bytes.len().div_ceil(BLOCK)
    }

    fn sync_data(&self) {
        let (now, mut durable) = (self.now.borrow(), self.durable.borrow_mut());
        (durable.access, durable.bytes) = (now.access, Rc::clone(&now.bytes));
    }

    fn revert(&self, survives: &mut dyn FnMut() -> bool) {
        if survives() {
            self.sync_data();
        }
        let durable = self.durable.borrow().clone();
        durable.names.values().for_each(|node| node.revert(survives));
        self.now.replace(durable);
    }
}

impl Content {
    fn point(&mut self, name: &str, node: Option<&Rc<Node>>) {
        match node {
            Some(node) => self.names.insert(name.to_owned(), Rc::clone(node)),
            None => self.names.remove(name),
        };
    }
}

fn make_durable((folder, name, node): &Edit) {
    folder.durable.borrow_mut().point(name, node.as_ref());
}
