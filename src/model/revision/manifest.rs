//! From a snapshot to the manifest that the kubelet reads.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Mount, RevisionId, Snapshot};
use crate::model::{WorkloadId, keys};

/// The parent that a checkpoint stands in for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ParentName {
    pub(crate) name: String,
    pub(crate) uid: String,
}

/// What a manifest needs beyond the snapshot. Paths are as the kubelet sees them.
pub(crate) struct Placement<'a> {
    pub(crate) revision: &'a RevisionId,
    pub(crate) parent: &'a ParentName,
    pub(crate) node_name: &'a str,
    /// Holds the snapshot's entries.
    pub(crate) files: PathBuf,
    /// Holds one folder for each live file.
    pub(crate) live: PathBuf,
    pub(crate) launcher: PathBuf,
    /// The manifest is the checkpointer's own.
    pub(crate) static_copy: bool,
}

impl Snapshot {
    pub(crate) fn manifest(&self, placement: &Placement<'_>) -> Value {
        let mut pod = self.pod.clone();
        let metadata = &mut pod["metadata"];
        metadata["name"] = pod_name(&self.workload, placement).into();
        metadata["namespace"] = self.workload.namespace.as_str().into();
        let annotations = &mut metadata["annotations"];
        annotations[keys::CHECKPOINT_OF] = placement.parent.name.as_str().into();
        annotations[keys::PARENT_UID] = placement.parent.uid.as_str().into();
        annotations[keys::WORKLOAD] = self.workload.to_string().into();
        annotations[keys::REVISION] = placement.revision.as_str().into();

        for (name, mount) in &self.mounts {
            let (path, kind) = match mount {
                Mount::Revision(folder) => (placement.files.join(folder), "Directory"),
                Mount::LiveFolder(folder) => (placement.live.join(folder), "Directory"),
                Mount::Launcher => (placement.launcher.clone(), "File"),
            };
            let source = json!({"path": path.to_string_lossy(), "type": kind});
            push(&mut pod["spec"]["volumes"], json!({"name": name, "hostPath": source}));
        }
        if placement.static_copy {
            let marker = json!({"name": keys::STATIC_COPY, "value": self.workload});
            for container in pod["spec"]["containers"].as_array_mut().into_iter().flatten() {
                push(&mut container["env"], marker.clone());
                // The static copy leaves the port to the DaemonSet's, so a probe would judge that one.
                if let Some(container) = container.as_object_mut() {
                    container.retain(|field, _| !field.ends_with("Probe"));
                }
            }
        }
        pod
    }
}

pub(crate) fn manifest_file_name(workload: &WorkloadId, revision: &RevisionId) -> String {
    // Leaves room in 255 bytes for the namespace, the revision and a temporary file's prefix.
    format!("{}-{}-{revision}.json", workload.namespace, shortened(&workload.name, 140))
}

/// The name holds the revision, because a kubelet that has not seen the API will not replace a pod
/// of the same name.
fn pod_name(workload: &WorkloadId, placement: &Placement<'_>) -> String {
    // The kubelet's log folder is `<namespace>_<name>-<node>_<uid>`, which must fit 255 bytes.
    let taken = workload.namespace.len() + placement.node_name.len() + RevisionId::LENGTH + 40;
    let room = 255_usize.saturating_sub(taken).max(1);
    format!("{}-{}", shortened(&workload.name, room), placement.revision)
}

fn shortened(name: &str, length: usize) -> &str {
    name.get(..length).unwrap_or(name).trim_end_matches(['-', '.'])
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        absent => *absent = json!([item]),
    }
}
