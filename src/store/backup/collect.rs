//! Reads a node's files into an archive. The daemon goes on writing meanwhile, so the store in the
//! archive is verified afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use rustix::process::{getegid, geteuid};

use super::archive::{Archive, FORMAT, Index, is_plain};
use crate::model::{Access, Digest, Entry, Orders, Record, RevisionId, WorkloadId};
use crate::store::Store;
use crate::store::atomic::PRIVATE_FILE;
use crate::store::disk::{Disk, Found, FoundKind, HostDisk};
use crate::store::sealed::{seal, twin_paths};
use crate::store::temporary::is_temporary;

/// No certificate or configuration is larger, nor the launcher of an unpivoted pod.
const LARGEST_HOST_FILE: u64 = 32 << 20;

/// What a backup takes besides the store.
#[derive(Default)]
pub(crate) struct Selection {
    /// Each with all that it holds. One that does not exist is passed over.
    pub(crate) paths: BTreeSet<PathBuf>,
    /// Logs and their folders, which must be there though what they hold is not needed.
    pub(crate) emptied: BTreeSet<PathBuf>,
    /// Each with the reason.
    pub(crate) left_out: BTreeMap<PathBuf, String>,
    pub(crate) images: BTreeSet<String>,
    pub(crate) encryption_keys: BTreeSet<Digest>,
}

struct Collector<'a> {
    disk: &'a dyn Disk,
    store: &'a Store,
    selection: &'a Selection,
    archive: Archive,
    size: u64,
}

impl Store {
    pub(crate) fn back_up(&self, selection: &Selection, now: Timestamp) -> Result<Rc<Archive>> {
        let roots = self.roots(selection);
        let disk = HostDisk::with_roots(&self.layout, roots.iter().cloned().collect());
        let mut left_out = selection.left_out.clone();
        left_out.retain(|path, _| ![&self.layout.store, &self.layout.manifests].contains(&path));
        let index = Index {
            format: FORMAT,
            node: self.header.node_name.clone(),
            created: now,
            layout: self.layout.clone(),
            roots: roots.clone(),
            entries: BTreeMap::new(),
            images: selection.images.clone(),
            left_out,
        };
        let archive = Archive { index, contents: BTreeMap::new() };
        let mut collector = Collector { disk: &disk, store: self, selection, archive, size: 0 };
        roots.iter().try_for_each(|root| collector.add(root))?;
        collector.add_orders()?;

        let archive = Rc::new(collector.archive);
        let copy = archive.store()?;
        let static_copies = self.our_manifests().filter(|path| self.belongs_in_backup(path));
        ensure!(
            copy.whole_in_backup() == self.whole_in_backup()
                && copy.our_manifests().eq(static_copies),
            "the store changed while it was read"
        );
        Ok(archive)
    }

    /// The kubelet follows links on the way to a host path, so each step of it is a root too.
    fn roots(&self, selection: &Selection) -> BTreeSet<PathBuf> {
        let ours = [&self.layout.store, &self.layout.manifests];
        let wanted = selection.paths.iter().chain(&selection.emptied).chain(ours);
        let wanted: Vec<&PathBuf> = wanted.filter(|path| is_plain(path)).collect();
        let steps = wanted.iter().flat_map(|path| path.ancestors());
        steps
            .filter(|step| wanted.iter().any(|top| step.starts_with(top)))
            .map(Into::into)
            .collect()
    }

    pub(super) fn our_manifests(&self) -> impl Iterator<Item = PathBuf> {
        self.on_disk.manifests.iter().map(|it| self.layout.manifest(&it.workload, &it.revision))
    }

    fn whole_in_backup(&self) -> Vec<(&WorkloadId, &RevisionId)> {
        // The others are saved again from the API.
        let records = self.records.iter().filter(|(_, record)| record.is_own_or_essential());
        let all = records.flat_map(|(id, r)| r.revisions.iter().map(move |entry| (id, &entry.id)));
        all.filter(|(id, revision)| self.is_whole(id, revision)).collect()
    }

    /// Of the store, what the workloads of a backup need. Of our manifests, only the static copy's:
    /// that activates the rest.
    fn belongs_in_backup(&self, path: &Path) -> bool {
        let (layout, mut records) = (&self.layout, self.records.iter());
        if path.parent() == Some(&layout.store) {
            let folders = [layout.bin(), layout.workloads()];
            folders.into_iter().chain(twin_paths(&layout.header())).any(|kept| kept == path)
        } else if path.parent() == Some(&layout.workloads()) {
            records.any(|(id, record)| record.is_own_or_essential() && layout.workload(id) == path)
        } else {
            let mut ours = self.on_disk.manifests.iter();
            let manifest = ours.find(|it| layout.manifest(&it.workload, &it.revision) == path);
            manifest.is_none_or(|it| records.any(|(id, record)| record.own && *id == it.workload))
        }
    }
}

impl Collector<'_> {
    fn add(&mut self, path: &Path) -> Result<()> {
        let Index { entries, left_out, .. } = &self.archive.index;
        let is_decided = entries.contains_key(path) || left_out.contains_key(path);
        if is_decided || !self.store.belongs_in_backup(path) {
            return Ok(());
        }
        let names =
            self.add_one(path).with_context(|| format!("cannot read {}", path.display()))?;
        names.iter().filter(|name| !is_temporary(name)).try_for_each(|it| self.add(&path.join(it)))
    }

    /// Returns the names to add below it.
    fn add_one(&mut self, path: &Path) -> Result<Vec<String>> {
        let Found { kind, access, .. } = match self.disk.inspect(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            found => found?,
        };
        let (access, mut names) = (portable(access), Vec::new());
        let is_stored = path.starts_with(&self.store.layout.store);
        let entry = match kind {
            FoundKind::Folder if path.join("snap/db").exists() => Err("it is etcd's data"),
            FoundKind::Folder | FoundKind::File if self.selection.emptied.contains(path) => {
                self.archive.index.left_out.insert(path.into(), "it holds logs".into());
                let is_file = kind == FoundKind::File;
                Ok(if is_file { self.file(access, Vec::new())? } else { Entry::Folder(access) })
            }
            FoundKind::Folder => {
                names = self.disk.list(path)?;
                Ok(Entry::Folder(access))
            }
            FoundKind::File if !is_stored && path.metadata()?.len() > LARGEST_HOST_FILE => {
                Err("it is over 32 MiB")
            }
            FoundKind::File => Ok(self.file(access, self.disk.read(path)?)?),
            FoundKind::Link(target) => Ok(Entry::Link(target)),
            FoundKind::Other => Err("it is a socket, a pipe or a device"),
        };
        let index = &mut self.archive.index;
        match entry {
            Ok(entry) => drop(index.entries.insert(path.into(), entry)),
            Err(why) => drop(index.left_out.insert(path.into(), why.into())),
        }
        Ok(names)
    }

    /// A pin holds on a new disk too. A pause would keep the control plane from booting there.
    fn add_orders(&mut self) -> Result<()> {
        let Store { on_disk, records, layout, .. } = self.store;
        let mut pins = on_disk.orders.pins.clone();
        pins.retain(|id, _| records.get(id).is_some_and(Record::is_own_or_essential));
        let backed_up_keys = self.selection.encryption_keys.clone();
        let entry =
            self.file(PRIVATE_FILE, seal(&Orders { pins, backed_up_keys, ..Orders::default() })?)?;
        self.archive.index.entries.extend(twin_paths(&layout.orders()).map(|p| (p, entry.clone())));
        Ok(())
    }

    fn file(&mut self, access: Access, bytes: Vec<u8>) -> Result<Entry> {
        self.size += bytes.len() as u64;
        Archive::check_size(self.size).context("leave out what is not needed, with --exclude")?;
        let digest = Digest::of(&bytes);
        self.archive.contents.insert(digest.clone(), bytes);
        Ok(Entry::File(access, digest))
    }
}

/// What is ours here is to be the restorer's there.
fn portable(Access { mode, user, group }: Access) -> Access {
    let user = user.filter(|user| *user != geteuid().as_raw());
    Access { mode, user, group: group.filter(|group| *group != getegid().as_raw()) }
}
