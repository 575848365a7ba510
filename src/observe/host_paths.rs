//! What a fresh disk needs of this host for the control plane to boot: the files that its pods
//! mount, and the kubelet's own.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::credentials::{self, named_paths};
use super::mounts::{File, Files};
use crate::convert::input;
use crate::model::pod::{self, items};
use crate::model::{Draft, Records, Shape};
use crate::store::Store;
use crate::store::backup::Selection;

pub(crate) const KUBELET_ROOT: &str = "/var/lib/kubelet";
/// In the kubelet's root folder, as kubeadm and others write them.
const KUBELET_FILES: [&str; 5] =
    ["config.yaml", "instance-config.yaml", "kubeadm-flags.env", "kubeconfig", "pki"];
/// A fresh system brings its own, and an older copy must not replace them.
const OF_THE_SYSTEM: [&str; 8] = [
    "/bin",
    "/etc/ca-certificates",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/ssl/certs",
    "/lib",
    "/sbin",
    "/usr",
];
const LOGS: &str = "/var/log";
/// What programs make as they run.
const RUNTIME_STATE: [&str; 9] = [
    "/dev",
    "/proc",
    "/run",
    "/sys",
    "/var/lib/containerd",
    "/var/lib/containers",
    "/var/lib/kubelet/pods",
    LOGS,
    "/var/run",
];

pub(crate) fn select(store: &Store, kubelet_root: &Path) -> Selection {
    let mut records: Records = store.records().clone();
    records.retain(|_, record| record.is_own_or_essential());
    let mut selection = Selection {
        paths: KUBELET_FILES.iter().map(|name| kubelet_root.join(name)).collect(),
        encryption_keys: credentials::read(store.layout(), &records, None).encryption_keys,
        ..Selection::default()
    };

    let mut drafts = Vec::new();
    for (id, record) in &records {
        // Damage is told by the store.
        drafts.extend(record.revisions.iter().flat_map(|entry| store.read_draft(id, &entry.id)));
        let at_boot = record.revisions_at_boot().into_iter();
        let stored = at_boot.filter_map(|revision| store.on_disk().stored(id, revision));
        selection.images.extend(stored.flat_map(|it| it.shape.images()).map(str::to_owned));
    }
    for pod in static_pods(store) {
        selection.images.extend(Shape::of(&pod).images().map(str::to_owned));
        add_mounts(&mut selection, &pod);
    }
    for draft in &drafts {
        add_mounts(&mut selection, &draft.snapshot.pod);
    }
    // A file that a flag names is needed even from a folder that is left out.
    for file in drafts.iter().flat_map(named_files) {
        let is_taken = selection.paths.iter().any(|path| file.starts_with(path));
        if !is_taken && !overlaps(&file, &RUNTIME_STATE) {
            selection.paths.insert(file);
        }
    }
    selection
}

/// etcd's above all, and any that the control plane's address depends on.
fn static_pods(store: &Store) -> impl Iterator<Item = Value> {
    store.on_disk().foreign.iter().filter_map(|manifest| {
        let bytes = store.disk().read(&store.layout().manifests.join(&manifest.file)).ok()?;
        input::first_document(&bytes)
    })
}

fn add_mounts(selection: &mut Selection, pod: &Value) {
    let volumes = items(&pod["spec"]["volumes"]);
    for path in volumes.filter_map(|volume| volume["hostPath"]["path"].as_str()) {
        let path: PathBuf = Path::new(path).components().collect();
        // The kubelet refuses a pod whose folder or file is missing, unless told to create that.
        if path.starts_with(LOGS) {
            selection.emptied.insert(path);
        } else if overlaps(&path, &OF_THE_SYSTEM) {
            selection.left_out.insert(path, "it is the operating system's".into());
        } else if overlaps(&path, &RUNTIME_STATE) {
            selection.left_out.insert(path, "it is made at run time".into());
        } else {
            selection.paths.insert(path);
        }
    }
}

fn named_files(draft: &Draft) -> impl Iterator<Item = PathBuf> {
    pod::containers(&draft.snapshot.pod).flat_map(move |container| {
        let files = Files::Container { draft, container };
        named_paths(container).into_iter().filter_map(move |path| match files.open(&path)? {
            File::Host(path, _) => Some(path),
            File::Saved(..) | File::Live => None,
        })
    })
}

fn overlaps(path: &Path, folders: &[&str]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder) || Path::new(folder).starts_with(path))
}
