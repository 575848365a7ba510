//! The only code that writes the disk: the store, and our manifests in the kubelet's folder.
//!
//! Anyone may open and read it. Only the holder of the lock writes, orders aside.

mod apply;
mod atomic;
pub(crate) mod backup;
mod change;
mod disk;
mod entries;
mod export;
mod foreign;
mod header;
mod layout;
mod live;
mod load;
mod manifests;
#[cfg(any(test, fuzzing))]
#[cfg_attr(fuzzing, allow(dead_code))]
mod memory_disk;
mod orders;
mod revisions;
mod sealed;
mod temporary;
#[cfg(test)]
mod tests;
mod tidy;
mod verify;
pub(crate) mod watchdog;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use rustix::rand::GetRandomFlags;

pub(crate) use self::apply::{Outcome, fault};
pub(crate) use self::atomic::{PRIVATE_FILE, PRIVATE_FOLDER};
pub(crate) use self::change::{Removal, Save};
pub(crate) use self::disk::{Disk, Found, FoundKind, HostDisk};
pub(crate) use self::header::{Cluster, Header};
pub(crate) use self::layout::Layout;
use self::load::StateFile;
use self::manifests::Scanned;
#[cfg(test)]
pub(crate) use self::memory_disk::Fault;
#[cfg(any(test, fuzzing))]
pub(crate) use self::memory_disk::MemoryDisk;
use self::sealed::twin_paths;
use self::temporary::is_temporary;
use crate::model::{
    Access, Component, OnDisk, Orders, Record, Records, RevisionId, Snapshot, WorkloadId,
};

pub(crate) struct Store {
    disk: Rc<dyn Disk>,
    layout: Layout,
    header: Header,
    /// As they are on disk.
    records: Records,
    /// Records whose two copies must be written again, changed or not.
    unsound: BTreeSet<WorkloadId>,
    snapshots: BTreeMap<(WorkloadId, RevisionId), Snapshot>,
    /// The manifest folder's files, by name.
    scanned: BTreeMap<String, Scanned>,
    on_disk: OnDisk,
    damage: Vec<String>,
}

impl Store {
    pub(crate) fn open(layout: Layout) -> Result<Self> {
        Self::open_on(Rc::new(HostDisk::new(&layout)), layout)
    }

    /// Reads and verifies everything, and writes nothing. A store that does not exist is empty.
    pub(crate) fn open_on(disk: Rc<dyn Disk>, layout: Layout) -> Result<Self> {
        let header = Header::read(&*disk, &layout)?;
        let mut store = Self {
            disk,
            layout,
            header: header.content.unwrap_or_default(),
            records: Records::new(),
            unsound: BTreeSet::new(),
            snapshots: BTreeMap::new(),
            scanned: BTreeMap::new(),
            on_disk: OnDisk::default(),
            damage: header.damage,
        };
        store.load_workloads()?;
        store.refresh()?;
        store.damage.extend(store.disk.read_twins::<Orders>(&store.layout.orders()).damage);
        Ok(store)
    }

    /// Makes the store ready for its new writer. Only a store that cannot be created is an error:
    /// one that exists must serve a recovery even from a full disk.
    pub(crate) fn prepare(&mut self, node_name: &str) -> Result<()> {
        let is_new = self.header.format == 0;
        if is_new {
            self.check_usable()?;
            self.header.format = header::FORMAT;
            self.header.salt = salt()?;
        }
        let header = Header { node_name: node_name.to_owned(), ..self.header.clone() };
        let prepared = self.create_root().and_then(|()| self.write_header(header.clone()));
        if is_new {
            // A mount point's own folder may refuse to be synced, and does not need to be.
            let _best_effort = self.disk.sync_parent(&self.layout.store);
        }
        if self.header != header {
            self.header = header;
            self.scanned.clear();
        }
        match prepared.and(self.tidy()) {
            Err(error) if is_new && self.records.is_empty() => return Err(error),
            Err(error) => tracing::warn!("cannot tidy the store: {error:#}"),
            Ok(()) => {}
        }
        self.refresh()
    }

    /// A mistyped path must not turn someone else's folder into a store.
    pub(crate) fn check_usable(&self) -> Result<()> {
        let root = &self.layout.store;
        if self.header.format != 0 {
            return Ok(());
        }
        if *root == self.layout.manifests {
            bail!("the store cannot be the kubelet's manifest folder, {}", root.display());
        }
        let parent = root.parent().context("the store cannot be the root folder")?;
        self.disk.inspect(parent).map(drop).or_else(|error| match error.kind() {
            std::io::ErrorKind::NotFound => bail!("cannot create {}: {error}", root.display()),
            _ => Ok(()),
        })?;
        let is_ours =
            |name: &String| is_temporary(name) || self.contents().contains(&root.join(name));
        let names = self.disk.names(root)?;
        if let Some(other) = names.iter().find(|name| !is_ours(name) && *name != "lost+found") {
            bail!("{} is not a checkpoint store, and not empty: it holds {other}", root.display());
        }
        Ok(())
    }

    /// For a path that an operator names.
    pub(crate) fn check_outside(&self, path: &Path) -> Result<()> {
        let resolved = |path: &Path| path.ancestors().find_map(|path| path.canonicalize().ok());
        for (taken, why) in [
            (&self.layout.store, "the store, which the daemon may erase"),
            (&self.layout.manifests, "the kubelet's manifest folder, which is for manifests alone"),
        ] {
            let both = resolved(path).zip(taken.canonicalize().ok());
            let is_inside = both.is_some_and(|(path, taken)| path.starts_with(taken));
            ensure!(!is_inside, "{} is in {why}: choose another path", path.display());
        }
        Ok(())
    }

    fn create_root(&self) -> Result<()> {
        let root = &self.layout.store;
        match self.disk.inspect(root) {
            Ok(Found { kind: FoundKind::Folder, access: Access { mode: 0o700, .. }, .. }) => Ok(()),
            // The kubelet creates a missing host path for all to read.
            Ok(Found { kind: FoundKind::Folder, .. }) => {
                (self.disk.set_folder_access(root, PRIVATE_FOLDER))
                    .and_then(|()| self.disk.sync(root))
                    .with_context(|| format!("cannot make {} private", root.display()))
            }
            _ => self.disk.ensure_folder(root, PRIVATE_FOLDER),
        }
    }

    /// Reads again what others may change: the manifest folder and the orders.
    pub(crate) fn refresh(&mut self) -> Result<()> {
        self.read_orders();
        self.on_disk.kubelet = self.header.kubelet.unwrap_or_default();
        self.on_disk.components.clone_from(&self.header.components);
        self.on_disk.has_launcher = self.has_binary();
        self.scan_manifests()
    }

    /// Whether a daemon has ever prepared it, or saved anything in it.
    pub(crate) fn exists(&self) -> bool {
        self.header.format != 0 || !self.records.is_empty()
    }

    /// Whether the node has nothing of ours, in the store or in the manifest folder.
    pub(crate) fn is_absent(&self) -> bool {
        !self.exists() && self.on_disk.manifests.is_empty()
    }

    pub(crate) fn disk(&self) -> &dyn Disk {
        &*self.disk
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }

    pub(crate) fn header(&self) -> &Header {
        &self.header
    }

    pub(crate) fn records(&self) -> &Records {
        &self.records
    }

    pub(crate) fn on_disk(&self) -> &OnDisk {
        &self.on_disk
    }

    /// One sentence for each damaged file noticed since the last call.
    pub(crate) fn take_damage(&mut self) -> Vec<String> {
        std::mem::take(&mut self.damage)
    }

    pub(crate) fn write_header(&mut self, header: Header) -> Result<()> {
        let stored = self.disk.read_twins::<Header>(&self.layout.header());
        if !stored.agree || stored.content.as_ref() != Some(&header) {
            self.disk.put_twins(&self.layout.header(), &header)?;
        }
        if header.node_name != self.header.node_name {
            self.scanned.clear();
        }
        self.header = header;
        Ok(())
    }

    pub(crate) fn write_components(&mut self, components: BTreeSet<Component>) -> Result<()> {
        if components != self.header.components {
            self.write_header(Header { components: components.clone(), ..self.header.clone() })?;
            self.on_disk.components = components;
        }
        Ok(())
    }

    /// Writes a record, then removes the revisions that it no longer lists.
    pub(crate) fn commit(&mut self, id: &WorkloadId, record: &Record) -> Result<()> {
        self.write_record(id, record)?;
        self.remove_unlisted(id)
    }

    /// Only if it has changed.
    pub(crate) fn write_record(&mut self, id: &WorkloadId, record: &Record) -> Result<()> {
        if self.records.get(id) != Some(record) || self.unsound.contains(id) {
            self.ensure_workload(id)?;
            // A failure may leave the two copies different.
            self.unsound.insert(id.clone());
            let state = StateFile { workload: id.clone(), record: record.clone() };
            self.disk.put_twins(&self.layout.workload(id).join(Layout::STATE), &state)?;
            self.unsound.remove(id);
            self.records.insert(id.clone(), state.record);
        }
        Ok(())
    }

    fn ensure_workload(&self, id: &WorkloadId) -> Result<()> {
        if self.records.contains_key(id) && !self.unsound.contains(id) {
            return Ok(());
        }
        self.disk.ensure_folder(&self.layout.workloads(), PRIVATE_FOLDER)?;
        self.disk.ensure_folder(&self.layout.workload(id), PRIVATE_FOLDER)
    }

    pub(crate) fn erase(&mut self, id: &WorkloadId) -> Result<()> {
        self.settle_withdrawals()?;
        let folder = self.layout.workload(id);
        let discarded = self.disk.discard(&folder);
        // Its name goes first, so even a failure may leave nothing under that.
        if discarded.is_ok() || matches!(self.disk.holds(&folder), Ok(false)) {
            self.records.remove(id);
            self.unsound.remove(id);
            self.on_disk.revisions.remove(id);
            self.snapshots.retain(|(workload, _), _| workload != id);
        }
        discarded
    }

    /// Removes everything of ours from the store's folder, which is a mount point and stays.
    pub(crate) fn empty(&mut self) -> Result<()> {
        self.contents().iter().try_for_each(|path| self.disk.discard(path))?;
        self.disk.clear_temporaries(&self.layout.store)?;
        self.disk.clear_temporaries(&self.layout.manifests)?;
        self.forget_workloads();
        self.header.format = 0;
        Ok(())
    }

    /// Keeps another cluster's checkpoints where they will never be activated.
    pub(crate) fn set_aside(&mut self) -> Result<PathBuf> {
        for manifest in self.on_disk.manifests.clone() {
            self.withdraw(&manifest.workload, &manifest.revision)?;
        }
        self.settle_withdrawals()?;
        self.amend_orders(|orders| *orders = Orders::default())?;
        let (workloads, aside) = (self.layout.workloads(), self.layout.set_aside());
        if !self.disk.names(&workloads)?.is_empty() {
            self.disk.discard(&aside)?;
            (self.disk.rename(&workloads, &aside).and_then(|()| self.disk.sync_parent(&aside)))
                .with_context(|| format!("cannot move {}", workloads.display()))?;
        }
        self.forget_workloads();
        self.write_components(BTreeSet::new())?;
        self.write_header(Header { cluster: Cluster::default(), ..self.header.clone() })?;
        Ok(aside)
    }

    fn forget_workloads(&mut self) {
        self.records.clear();
        self.unsound.clear();
        self.snapshots.clear();
        self.on_disk.revisions.clear();
    }

    /// Secrets first, the header last: it is what marks the folder as a store.
    fn contents(&self) -> Vec<PathBuf> {
        let layout = &self.layout;
        let folders = [layout.workloads(), layout.set_aside(), layout.bin(), layout.reserve()];
        let documents = [layout.orders(), layout.header()].map(|path| twin_paths(&path));
        folders.into_iter().chain(documents.into_iter().flatten()).collect()
    }

    pub(crate) fn has_binary(&self) -> bool {
        self.disk.inspect(&self.layout.binary()).is_ok()
    }

    pub(crate) fn install_binary(&self, bytes: &[u8]) -> Result<()> {
        if self.disk.read(&self.layout.binary()).is_ok_and(|stored| stored == bytes) {
            return self.disk.settle(&self.layout.binary());
        }
        self.disk.ensure_folder(&self.layout.bin(), PRIVATE_FOLDER)?;
        // Any user of any container may have to run it as the launcher.
        self.disk.put(&self.layout.binary(), bytes, Access::mode(0o755))
    }
}

fn salt() -> Result<String> {
    let mut bytes = [0; 16];
    let filled = rustix::rand::getrandom(&mut bytes, GetRandomFlags::empty());
    filled.context("the system gives no random numbers")?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
