//! Puts an archive's entries on a disk. Each is whole or absent, so a second run finishes the first.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::archive::Archive;
use crate::model::{Access, Entry};
use crate::store::disk::{Disk, FoundKind, HostDisk};
use crate::store::{Layout, Store};

const FOLDER_ABOVE: Entry = Entry::Folder(Access::mode(0o755));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Keep,
    Create,
    /// A folder gets its mode and owners, and keeps what it holds.
    SetAccess,
    Replace,
}

pub(crate) struct Step {
    pub(crate) path: PathBuf,
    pub(crate) change: Change,
    entry: Entry,
}

pub(crate) struct Restore<'a> {
    disk: &'a dyn Disk,
    archive: &'a Archive,
    /// In the order in which they are taken.
    pub(crate) steps: Vec<Step>,
}

impl Archive {
    /// The disk that is mounted at `top`. A link there must not lead to the disk that runs now.
    pub(crate) fn disk_at(&self, top: &Path) -> Result<HostDisk> {
        let real_top =
            top.canonicalize().with_context(|| format!("cannot open {}", top.display()))?;
        let roots: Vec<PathBuf> = self.index.roots.iter().map(|root| below(top, root)).collect();
        for root in &roots {
            let real = root.ancestors().find_map(|path| path.canonicalize().ok());
            ensure!(
                real.is_some_and(|real| real.starts_with(&real_top)),
                "a link leads from {} out of {}",
                root.display(),
                top.display()
            );
        }
        let Layout { store, manifests } = &self.index.layout;
        let layout = Layout { store: below(top, store), manifests: below(top, manifests) };
        Ok(HostDisk::with_roots(&layout, roots))
    }
}

impl<'a> Restore<'a> {
    /// Changes nothing. `store` is the archive's.
    pub(crate) fn plan(
        archive: &'a Archive,
        store: &Store,
        disk: &'a dyn Disk,
        top: &Path,
    ) -> Result<Self> {
        let mut entries = BTreeMap::new();
        let above = archive.index.paths().flat_map(|path| path.ancestors().skip(1));
        for folder in above.filter(|folder| folder.parent().is_some()) {
            if matches!(disk.holds(&below(top, folder)), Ok(false)) {
                entries.insert(folder, &FOLDER_ABOVE);
            }
        }
        entries.extend(archive.index.entries.iter().map(|(path, entry)| (path.as_path(), entry)));

        let mut changes = BTreeMap::new();
        for (path, entry) in &entries {
            let of_folder = path.parent().and_then(|folder| changes.get(folder));
            let change = match of_folder {
                Some(Change::Create | Change::Replace) => Change::Create,
                _ => compare(disk, &below(top, path), entry)?,
            };
            changes.insert(*path, change);
        }

        // The kubelet runs a manifest at once, and the static copy then starts to write the store.
        let (layout, ours) = (store.layout(), store.our_manifests().collect::<Vec<_>>());
        let mut ordered: Vec<_> = entries.into_iter().zip(changes.into_values()).collect();
        ordered.sort_by_key(|((path, _), _)| {
            let is_manifest = path.parent().is_some_and(|it| it.starts_with(&layout.manifests));
            (is_manifest, ours.iter().any(|manifest| manifest == path))
        });
        let step = |((path, entry), change): ((&Path, &Entry), Change)| Step {
            path: below(top, path),
            change,
            entry: entry.clone(),
        };
        Ok(Self { disk, archive, steps: ordered.into_iter().map(step).collect() })
    }

    pub(crate) fn paths(&self, wanted: Change) -> impl Iterator<Item = &Path> {
        self.steps.iter().filter(move |step| step.change == wanted).map(|step| step.path.as_path())
    }

    pub(crate) fn carry_out(&self) -> Result<()> {
        let disk = self.disk;
        let above = self.steps.iter().flat_map(|step| step.path.ancestors().skip(1));
        for folder in above.collect::<BTreeSet<_>>() {
            // A killed run may have made it. One that is the system's may refuse to be synced.
            let _best_effort = disk.sync(folder);
        }
        for Step { path, change, entry } in &self.steps {
            let context = || format!("cannot write {}", path.display());
            match (change, entry) {
                (Change::Keep, _) => {}
                (_, Entry::Folder(access)) => {
                    if *change == Change::Replace {
                        disk.discard(path)?;
                    }
                    let made = match change {
                        Change::SetAccess => disk.set_folder_access(path, *access),
                        _ => disk.create_folder(path, *access),
                    };
                    made.with_context(context)?;
                }
                _ => disk.mend_entry(path, entry, &self.archive.contents)?,
            }
            // What is kept may be the work of a run that was killed before it had synced.
            disk.sync_entry(path, entry)
                .and_then(|()| disk.sync_parent(path))
                .with_context(context)?;
        }
        Ok(())
    }
}

fn compare(disk: &dyn Disk, path: &Path, entry: &Entry) -> Result<Change> {
    let found = match disk.inspect(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Change::Create),
        found => found.with_context(|| format!("cannot read {}", path.display()))?,
    };
    Ok(match (entry, found.kind) {
        _ if disk.read_entry(path, entry).is_ok() => Change::Keep,
        (Entry::Folder(_), FoundKind::Folder) => Change::SetAccess,
        _ => Change::Replace,
    })
}

fn below(top: &Path, path: &Path) -> PathBuf {
    top.join(path.strip_prefix("/").unwrap_or(path))
}
