//! The control plane's static manifests: in the kubelet's folder, on their way out, and backed up.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Options;
use crate::convert::input;
use crate::model::{Access, Component, Digest, keys, pod};
use crate::observe::host_paths::KUBELET_ROOT;
use crate::store::{Disk, FoundKind, HostDisk, PRIVATE_FOLDER};

const UNFINISHED: &str = "unfinished";
const BACKUP: &str = "backup";
const FILES: &str = "files";
/// What `unpivot` leaves for the next pivot, and for kubeadm.
pub(super) const UNPIVOTED: &str = "unpivoted";
pub(super) const PATCHES: &str = "patches";

#[derive(Clone)]
pub(super) struct StaticPod {
    pub(super) component: Component,
    pub(super) file: String,
    pub(super) bytes: Vec<u8>,
    pub(super) mode: u32,
    pub(super) pod: Value,
}

pub(super) struct Folders {
    disk: Box<dyn Disk>,
    manifests: PathBuf,
    root: PathBuf,
    /// Keeps a second run away, and leaves no file behind.
    _lock: File,
}

impl Folders {
    pub(super) fn open(options: &Options) -> Result<Self> {
        let (layout, root) = (&options.layout, options.pivot_path.clone());
        ensure!(
            !root.starts_with(&layout.store) && !root.starts_with(&layout.manifests),
            "--pivot-path must lie outside the store and the manifest folder"
        );
        let manifests = layout.manifests.clone();
        let lock = File::open(&manifests)
            .with_context(|| format!("cannot open the manifest folder {}", manifests.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another pivot or unpivot runs on this node"),
            locked => locked.with_context(|| format!("cannot lock {}", manifests.display()))?,
        }
        let disk: Box<dyn Disk> = Box::new(HostDisk::new(layout));
        if !options.dry_run {
            // What a killed run was writing or removing may hold Secrets.
            for folder in ["", UNFINISHED, BACKUP, FILES, UNPIVOTED, PATCHES] {
                disk.clear_temporaries(&root.join(folder))?;
            }
        }
        Ok(Self { disk, manifests, root, _lock: lock })
    }

    pub(super) fn static_pods(&self) -> Result<Vec<StaticPod>> {
        self.read(&self.manifests)
    }

    /// Those that were moved out, and whose successor has not been seen to serve.
    pub(super) fn unfinished(&self) -> Result<Vec<StaticPod>> {
        self.read(&self.root.join(UNFINISHED))
    }

    /// The manifest that the last pivot of this component moved out, if it can be told.
    pub(super) fn backed_up(&self, component: Component) -> Option<StaticPod> {
        self.read(&self.root.join(BACKUP)).ok()?.into_iter().find(|it| it.component == component)
    }

    /// As the kubelet does, this reads every file that has no leading dot.
    fn read(&self, folder: &Path) -> Result<Vec<StaticPod>> {
        let names = match self.disk.list(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            names => names.with_context(|| format!("cannot read {}", folder.display()))?,
        };
        let mut pods: Vec<StaticPod> = Vec::new();
        for file in names.into_iter().filter(|name| !name.starts_with('.')) {
            let path = folder.join(&file);
            let read = self.disk.inspect(&path).and_then(|found| match found.kind {
                FoundKind::File => Ok(Some((self.disk.read(&path)?, found.access.mode))),
                _ => Ok(None),
            });
            let (bytes, mode) = match read {
                Ok(Some(read)) => read,
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(error).context(format!("cannot read {}", path.display()));
                }
                _ => continue,
            };
            let Some((component, pod)) = recognise(&path, &bytes)? else { continue };
            if let Some(twin) = pods.iter().find(|other| other.component == component) {
                bail!(
                    "{} and {file} in {} are both a {}, and the kubelet reads both: move one away",
                    twin.file,
                    folder.display(),
                    component.name()
                );
            }
            pods.push(StaticPod { component, file, bytes, mode, pod });
        }
        Ok(pods)
    }

    /// kubeadm syncs nothing, so a power cut would leave what it has just written empty: etcd's
    /// manifest, the certificates and the kubelet's configuration.
    pub(super) fn sync_host(&self) -> Result<()> {
        for folder in [self.manifests.as_path(), Path::new(KUBELET_ROOT)] {
            let Ok(open) = File::open(folder) else { continue };
            rustix::fs::syncfs(open)
                .with_context(|| format!("cannot sync {}", folder.display()))?;
        }
        Ok(())
    }

    pub(super) fn manifest_path(&self, file: &str) -> PathBuf {
        self.manifests.join(file)
    }

    pub(super) fn backup_path(&self, file: &str) -> PathBuf {
        self.root.join(BACKUP).join(file)
    }

    pub(super) fn files_path(&self, name: &str) -> PathBuf {
        self.root.join(FILES).join(name)
    }

    /// The copies of an unpivoted pod's Secrets and ConfigMaps that this pod mounts.
    pub(super) fn copies<'a>(&self, pod: &'a Value) -> Vec<&'a Path> {
        let volumes = pod::items(&pod["spec"]["volumes"]);
        let paths = volumes.filter_map(|volume| volume["hostPath"]["path"].as_str().map(Path::new));
        paths.filter(|path| path.starts_with(self.root.join(FILES))).collect()
    }

    /// Changes with any name or content in those copies.
    pub(super) fn digest_of_copies(&self, pod: &Value) -> Digest {
        let mut left: Vec<PathBuf> = self.copies(pod).into_iter().map(Into::into).collect();
        let mut files = BTreeMap::new();
        while let Some(path) = left.pop() {
            if self.disk.inspect(&path).is_ok_and(|found| found.kind == FoundKind::Folder) {
                left.extend(self.disk.list(&path).into_iter().flatten().map(|it| path.join(it)));
            } else if let Ok(bytes) = self.disk.read(&path) {
                files.insert(path.display().to_string(), Digest::of(&bytes));
            }
        }
        Digest::of(json!(files).to_string().as_bytes())
    }

    pub(super) fn path(&self, folder: &str) -> PathBuf {
        self.root.join(folder)
    }

    /// `None` if the file is not there.
    pub(super) fn read_json<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>> {
        let parsed = match self.disk.read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        parsed.with_context(|| format!("cannot read {}: mend it, or remove it", path.display()))
    }

    pub(super) fn write_json(&self, path: &Path, content: &impl Serialize) -> Result<()> {
        self.make_room_for(path)?;
        self.disk.put(path, &serde_json::to_vec_pretty(content)?, Access::mode(0o600))
    }

    /// Makes the copy that lets the manifest go.
    pub(super) fn begin_move(&self, manifest: &StaticPod) -> Result<()> {
        self.end_move(manifest.component)?;
        self.keep(&self.root.join(UNFINISHED).join(&manifest.file), manifest)
    }

    pub(super) fn back_up(&self, manifest: &StaticPod) -> Result<()> {
        self.keep(&self.backup_path(&manifest.file), manifest)
    }

    pub(super) fn end_move(&self, component: Component) -> Result<()> {
        let copy = self.unfinished()?.into_iter().find(|copy| copy.component == component);
        copy.map_or(Ok(()), |copy| self.disk.discard(&self.root.join(UNFINISHED).join(copy.file)))
    }

    /// Marks a manifest as written by `unpivot`, so that a second run may take it back too.
    pub(super) fn begin_trial(&self, manifest: &StaticPod) -> Result<()> {
        self.keep(&self.trial_path(), manifest)
    }

    pub(super) fn is_on_trial(&self, manifest: &StaticPod) -> bool {
        self.disk.read(&self.trial_path()).is_ok_and(|bytes| bytes == manifest.bytes)
    }

    pub(super) fn end_trial(&self, manifest: &StaticPod) -> Result<()> {
        if self.is_on_trial(manifest) { self.disk.discard(&self.trial_path()) } else { Ok(()) }
    }

    fn trial_path(&self) -> PathBuf {
        self.root.join("on-trial.yaml")
    }

    fn keep(&self, path: &Path, manifest: &StaticPod) -> Result<()> {
        self.make_room_for(path)?;
        self.disk.put(path, &manifest.bytes, Access::mode(manifest.mode))
    }

    /// Creates the folders above a path of ours.
    pub(super) fn make_room_for(&self, path: &Path) -> Result<()> {
        let mut folders = [self.root.as_path()].into_iter().chain(path.parent());
        folders.try_for_each(|folder| self.disk.ensure_folder(folder, PRIVATE_FOLDER))
    }

    pub(super) fn discard(&self, path: &Path) -> Result<()> {
        self.disk.discard(path)
    }

    /// Gives the kubelet a manifest, unless it has one of that name.
    pub(super) fn add(&self, manifest: &StaticPod) -> Result<()> {
        let path = self.manifest_path(&manifest.file);
        if self.disk.inspect(&path).is_ok() {
            return Ok(());
        }
        self.disk.put(&path, &manifest.bytes, Access::mode(manifest.mode))
    }

    /// Takes a manifest from the kubelet, unless someone has edited it meanwhile.
    pub(super) fn remove(&self, manifest: &StaticPod) -> Result<()> {
        let path = self.manifest_path(&manifest.file);
        let is_edited = self.disk.read(&path).is_ok_and(|bytes| bytes != manifest.bytes);
        ensure!(!is_edited, "{} was edited meanwhile", path.display());
        let removed = match self.disk.remove(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => self.disk.sync(&self.manifests),
        };
        removed.with_context(|| format!("cannot remove {}", path.display()))
    }
}

/// `None` for a checkpoint, another static pod, or a stray file that names no component.
fn recognise(path: &Path, bytes: &[u8]) -> Result<Option<(Component, Value)>> {
    let name = path.display().to_string();
    let text = [path.file_name().unwrap_or_default().as_encoded_bytes(), bytes].concat();
    let text = String::from_utf8_lossy(&text);
    let is_suspect = Component::ALL.iter().any(|component| text.contains(component.name()));
    let objects = match input::parse(&name, bytes) {
        Err(error) if is_suspect => return Err(error),
        parsed => parsed.unwrap_or_default(),
    };
    let is_one_pod = matches!(&objects[..], [only] if only.value["kind"] == "Pod");
    ensure!(
        is_one_pod || !is_suspect,
        "{name}: a static manifest holds one Pod and nothing else: see its `kind`"
    );
    let pod = objects.into_iter().next().map(|object| object.value);
    let pod = pod.filter(|pod| is_one_pod && pod::annotation(pod, keys::WORKLOAD).is_none());
    Ok(pod.and_then(|pod| Some((Component::of(&pod)?, pod))))
}
