//! What `unpivot` leaves, so that a component's edits, Secrets and ConfigMaps outlast its time as a
//! static pod: its DaemonSet for the next pivot, and a patch for `kubeadm upgrade`.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::cluster::Master;
use super::manifests::{Folders, PATCHES, StaticPod, UNPIVOTED};
use super::merge::merge;
use super::workloads::Workload;
use super::{definition, diff, sharing};
use crate::model::pod::items;
use crate::model::{Component, Digest, pod};

/// An edit by hand keeps this first line, and kubeadm writes a manifest afresh without it.
pub(super) const MARK: &str = "# Written by `pod-checkpointer unpivot`.\n";
/// How a container is run, as opposed to which version it is.
const SETTINGS: [&str; 4] = ["command", "args", "env", "volumeMounts"];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Unpivoted {
    /// `kubeadm reset` leaves this file, and the next cluster must not inherit it.
    node_uid: String,
    daemon_set: Value,
    /// As `unpivot` wrote it.
    static_pod: Value,
    /// Of the copies of Secrets and ConfigMaps that it mounted then.
    copies: Digest,
}

struct Paths {
    unpivoted: PathBuf,
    /// The static pod before any edit. Later backups of it may have been patched.
    original: PathBuf,
    patch: PathBuf,
}

impl Paths {
    fn of(folders: &Folders, component: Component) -> Self {
        let file = |folder, end| folders.path(folder).join(format!("{}{end}", component.name()));
        Self {
            unpivoted: file(UNPIVOTED, ".json"),
            original: file(UNPIVOTED, ".original.json"),
            patch: file(PATCHES, "+strategic.json"),
        }
    }
}

/// Returns whether the static pod has edits that kubeadm would drop.
pub(super) fn keep(
    folders: &Folders,
    manifest: &StaticPod,
    daemon_set: Option<&Workload>,
    master: &Master,
) -> Result<bool> {
    let paths = Paths::of(folders, manifest.component);
    let original = folders.read_json(&paths.original)?;
    let original = original.or_else(|| Some(folders.backed_up(manifest.component)?.pod));
    if let Some(original) = &original {
        folders.write_json(&paths.original, original)?;
    }
    match daemon_set {
        Some(daemon_set) => {
            let unpivoted = Unpivoted {
                node_uid: pod::uid(&master.object).to_owned(),
                daemon_set: definition::of(&daemon_set.object),
                static_pod: manifest.pod.clone(),
                copies: folders.digest_of_copies(&manifest.pod),
            };
            folders.write_json(&paths.unpivoted, &unpivoted)?;
        }
        None => folders.discard(&paths.unpivoted)?,
    }
    // kubeadm's pod has this container in any case, and its image must be left to kubeadm.
    let least = || json!({"spec": {"containers": [{"name": manifest.component.name()}]}});
    let patch = edits(&original.unwrap_or_else(least), &manifest.pod);
    folders.make_room_for(&paths.patch)?;
    match &patch {
        Some(patch) => folders.write_json(&paths.patch, patch)?,
        None => folders.discard(&paths.patch)?,
    }
    Ok(patch.is_some())
}

/// For a component that is self-hosted. If it has just been moved, and not on its way back from
/// `unpivot`, its manifest is a new original. On the way back, only what kubeadm has changed is.
pub(super) fn forget(folders: &Folders, component: Component, is_moved: bool) -> Result<()> {
    let paths = Paths::of(folders, component);
    if is_moved && !paths.unpivoted.exists() && !paths.patch.exists() {
        folders.discard(&paths.original)?;
    }
    let unpivoted: Option<Unpivoted> = folders.read_json(&paths.unpivoted)?;
    let rewritten = folders.backed_up(component).filter(is_rewritten);
    if let (Some(unpivoted), Some(rewritten)) = (unpivoted, rewritten)
        && let Some(original) = folders.read_json::<Value>(&paths.original)?
    {
        let earlier = [original, unpivoted.static_pod];
        folders.write_json(&paths.original, &merge(&earlier[0], &rewritten.pod, &earlier))?;
    }
    folders.discard(&paths.unpivoted)?;
    folders.discard(&paths.patch)
}

fn is_rewritten(manifest: &StaticPod) -> bool {
    !manifest.bytes.starts_with(MARK.as_bytes())
}

/// A strategic merge patch with the settings, volumes and containers that `original` does not have.
pub(super) fn edits(original: &Value, edited: &Value) -> Option<Value> {
    let (original, edited) = (&original["spec"], &edited["spec"]);
    let named =
        |list: &str, like: &Value| items(&original[list]).find(|it| it["name"] == like["name"]);
    let mut spec = Map::new();
    for list in ["containers", "initContainers", "volumes"] {
        let changed = items(&edited[list]).filter_map(|item| match named(list, item) {
            Some(before) if list != "volumes" => {
                let differs = |field: &&str| !item[field].is_null() && item[field] != before[field];
                let fields: Vec<&str> = SETTINGS.into_iter().filter(differs).collect();
                let patch =
                    fields.iter().chain(&["name"]).map(|field| (*field, item[field].clone()));
                (!fields.is_empty()).then(|| patch.collect())
            }
            before => (before != Some(item)).then(|| item.clone()),
        });
        let changed: Vec<Value> = changed.collect();
        spec.extend((!changed.is_empty()).then(|| (list.to_owned(), changed.into())));
    }
    (!spec.is_empty()).then(|| json!({"spec": spec}))
}

impl Unpivoted {
    /// `None` too if a copy in use was edited: going back to its Secret could lose a key.
    pub(super) fn read(
        folders: &Folders,
        manifest: &StaticPod,
        master: &Master,
    ) -> Result<Option<Self>> {
        let path = Paths::of(folders, manifest.component).unpivoted;
        let uses_copies = !folders.copies(&manifest.pod).is_empty();
        Ok(folders.read_json(&path)?.filter(|it: &Self| {
            let is_edited = uses_copies && it.copies != folders.digest_of_copies(&it.static_pod);
            it.node_uid == pod::uid(&master.object) && !is_edited
        }))
    }

    /// The DaemonSet with what is new in the static pod: without a shared port, and with one if it
    /// had one. `convert` makes a DaemonSet of a static pod.
    pub(super) fn daemon_set(
        &self,
        folders: &Folders,
        manifest: &StaticPod,
        convert: impl Fn(&Value) -> Value,
    ) -> Result<(Workload, Option<Workload>)> {
        let template = |pod: &Value| convert(pod)["spec"]["template"].take();
        let mut earlier = vec![template(&self.static_pod)];
        if is_rewritten(manifest) {
            // That kubeadm has dropped an edit is no wish to be rid of it.
            let original = folders.read_json(&Paths::of(folders, manifest.component).original)?;
            earlier.extend(original.as_ref().map(template));
        }

        let before = Workload::new(self.daemon_set.clone())?;
        let (mut object, is_shared) = (before.object.clone(), pod::has_gate(&before.pod["spec"]));
        let ours = &mut object["spec"]["template"];
        sharing::disable(ours);
        let merged = merge(ours, &template(&manifest.pod), &earlier);
        let is_changed = std::mem::replace(ours, merged) != *ours;
        if !is_shared {
            return Ok((Workload::new(object)?, None));
        }
        let strategy = object["spec"]["updateStrategy"].take();
        object["spec"]["updateStrategy"] = sharing::one_at_a_time();
        let plain = Workload::new(object)?;
        let mut shared = if is_changed { sharing::enable(&plain).ok() } else { Some(before) };
        if let Some(shared) = &mut shared {
            shared.object["spec"]["updateStrategy"] = strategy;
        }
        Ok((plain, shared))
    }

    pub(super) fn remarks(&self, now: &Workload) -> Vec<String> {
        let [before, after] =
            [&self.daemon_set, &now.object].map(|it| &it["spec"]["template"]["spec"]);
        let heading = format!("{} returns with these changes since the unpivot:", now.id);
        diff::under(heading, diff::between(before, after, None))
    }
}
