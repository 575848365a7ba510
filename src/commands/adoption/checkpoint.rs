//! Reads a checkpoint of bootkube's, and turns it back into a parent and the objects that it mounts.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, ensure};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::convert::{self, Context, Lookup, ObjectKind, ObjectRef};
use crate::model::pod::text;
use crate::model::{Draft, Kind, ParentName, WorkloadId, keys, pod};

pub(super) const INACTIVE: &str = "inactive-manifests";
const SECRETS: &str = "checkpoint-secrets";
const CONFIG_MAPS: &str = "checkpoint-configmaps";

pub(super) struct Checkpoint {
    pub(super) path: PathBuf,
    pub(super) pod: Value,
}

impl Checkpoint {
    /// Oldest first. Whatever else the folder holds is left out.
    pub(super) fn all_in(folder: &Path) -> Vec<Self> {
        let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut paths: Vec<PathBuf> = paths.filter(|path| path.is_file()).collect();
        paths.sort_by_cached_key(|path| {
            (path.metadata().and_then(|m| m.modified()).ok(), path.clone())
        });
        paths.into_iter().filter_map(Self::read).collect()
    }

    fn read(path: PathBuf) -> Option<Self> {
        let pod =
            fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        let is_bootkubes = |pod: &Value| {
            let (namespace, name) = (pod::namespace(pod), pod::name(pod));
            WorkloadId::new(namespace, Kind::Pod, name).is_ok()
                && path.ends_with(format!("{namespace}-{name}.json"))
                && pod::annotation(pod, keys::CHECKPOINT_OF).is_some()
                && pod::annotation(pod, keys::WORKLOAD).is_none()
        };
        let pod = pod.filter(is_bootkubes);
        if pod.is_none() && path.parent().is_some_and(|folder| folder.ends_with(INACTIVE)) {
            tracing::warn!(
                "{} stays as it is: it is not a checkpoint of bootkube's",
                path.display()
            );
        }
        Some(Self { path, pod: pod? })
    }

    pub(super) fn key(&self) -> String {
        format!("{}/{}", pod::namespace(&self.pod), pod::name(&self.pod))
    }

    pub(super) fn is_checkpointer(&self) -> bool {
        pod::containers(&self.pod).any(|container| container["command"][0] == "/checkpoint")
    }

    /// bootkube makes the parent the checkpoint's owner.
    pub(super) fn parent(&self) -> ParentName {
        let uid = text(&self.pod["metadata"]["ownerReferences"][0]["uid"]);
        ParentName { name: pod::name(&self.pod).to_owned(), uid: uid.to_owned() }
    }

    /// The usual conversion then drops what bootkube left in, such as ports and labels.
    pub(super) fn draft(&self, workload: &WorkloadId, root: &Path) -> Result<Draft> {
        let mut parent = self.pod.clone();
        let mut objects = BTreeMap::new();
        let volumes = parent.pointer_mut("/spec/volumes").and_then(Value::as_array_mut);
        for volume in volumes.into_iter().flatten() {
            if let Some((kind, folder, name)) = saved_folder(volume, root) {
                let (data, files) = read_folder(&folder)?;
                let (source, object) = if kind == ObjectKind::Secret {
                    (("secret", json!({"secretName": name, "items": files})), json!({"data": data}))
                } else {
                    (
                        ("configMap", json!({"name": name, "items": files})),
                        json!({"binaryData": data}),
                    )
                };
                *volume = json!({"name": volume["name"], source.0: source.1});
                let namespace = workload.namespace.clone();
                objects.insert(ObjectRef { kind, namespace, name }, object);
            } else if text(&volume["name"]).starts_with("kube-api-access-") {
                // bootkube predates this volume and saved none of it. An apiserver can do without.
                let sources =
                    volume.pointer_mut("/projected/sources").and_then(Value::as_array_mut);
                if let Some(sources) = sources {
                    sources.retain(|source| source.get("downwardAPI").is_some());
                }
            }
        }

        let lookup = |object: &ObjectRef| objects.get(object).map_or(Lookup::Absent, Lookup::Found);
        let context = Context { objects: &lookup, images: &BTreeMap::new(), api_server: None };
        let conversion = convert::convert(&owned_by(parent, workload), &context);
        let mut draft = conversion.map_err(|obstacle| anyhow!("{}", obstacle.sentence()))?.draft;
        draft.snapshot.workload = workload.clone();
        Ok(draft)
    }
}

/// A conversion needs to know only whether the pod's name is generated.
fn owned_by(mut pod: Value, workload: &WorkloadId) -> Value {
    let controller = json!({"kind": "DaemonSet", "name": workload.name, "controller": true});
    let owners = if workload.kind == Kind::Pod { json!([]) } else { json!([controller]) };
    pod["metadata"]["ownerReferences"] = owners;
    pod
}

/// Everything that bootkube keeps for one pod, its active manifest aside.
pub(super) fn files_of(root: &Path, namespace: &str, name: &str) -> [PathBuf; 3] {
    let data = |folder| root.join(folder).join(namespace).join(name);
    [data(SECRETS), data(CONFIG_MAPS), root.join(INACTIVE).join(format!("{namespace}-{name}.json"))]
}

/// For a host path that ends in `<kind's folder>/<namespace>/<pod>/<object>`: the object's kind,
/// the folder, and the object's name.
fn saved_folder(volume: &Value, root: &Path) -> Option<(ObjectKind, PathBuf, String)> {
    let elements: Vec<&str> = text(&volume["hostPath"]["path"]).split('/').collect();
    let last = elements.last_chunk::<4>()?;
    let kind = match last[0] {
        _ if last.iter().any(|element| matches!(*element, "" | "." | "..")) => return None,
        SECRETS => ObjectKind::Secret,
        CONFIG_MAPS => ObjectKind::ConfigMap,
        _ => return None,
    };
    Some((kind, root.join(last.join("/")), last[3].to_owned()))
}

/// An object's `data`, and the volume's `items` that give each file its path, mode and owner.
fn read_folder(top: &Path) -> Result<(BTreeMap<String, String>, Vec<Value>)> {
    let (mut data, mut files) = (BTreeMap::new(), Vec::new());
    let mut pending = vec![top.to_owned()];
    while let Some(path) = pending.pop() {
        let context = || format!("cannot read {}", path.display());
        let metadata = path.symlink_metadata().with_context(context)?;
        if metadata.is_dir() {
            for entry in fs::read_dir(&path).with_context(context)? {
                pending.push(entry.with_context(context)?.path());
            }
            continue;
        }
        ensure!(metadata.is_file(), "{} is neither a file nor a folder", path.display());
        let key = path.strip_prefix(top)?.to_str().with_context(context)?;
        data.insert(key.to_owned(), BASE64_STANDARD.encode(fs::read(&path).with_context(context)?));
        let (mode, user) = (metadata.mode() & 0o777, metadata.uid());
        files.push(json!({"key": key, "path": key, "mode": mode, "user": user}));
    }
    Ok((data, files))
}
