//! Where everything is. `docs/store.md` describes the format.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::{Digest, ParentName, Placement, RevisionId, WorkloadId, manifest_file_name};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(crate) store: PathBuf,
    /// The kubelet's manifest folder.
    pub(crate) manifests: PathBuf,
}

impl Default for Layout {
    fn default() -> Self {
        Self { store: Self::DEFAULT_STORE.into(), manifests: Self::DEFAULT_MANIFESTS.into() }
    }
}

impl Layout {
    pub(crate) const DEFAULT_STORE: &str = "/etc/kubernetes/checkpoints";
    pub(crate) const DEFAULT_MANIFESTS: &str = "/etc/kubernetes/manifests";
    pub(super) const STATE: &str = "state.json";
    pub(super) const REVISIONS: &str = "revisions";
    pub(super) const LIVE: &str = "live";
    pub(super) const INDEX: &str = "revision.json";
    pub(super) const FILES: &str = "files";

    pub(super) fn header(&self) -> PathBuf {
        self.store.join("store.json")
    }

    pub(super) fn orders(&self) -> PathBuf {
        self.store.join("orders.json")
    }

    pub(super) fn reserve(&self) -> PathBuf {
        self.store.join("reserve")
    }

    pub(super) fn bin(&self) -> PathBuf {
        self.store.join("bin")
    }

    /// The copy of our binary: the launcher, and the rescue tool.
    pub(crate) fn binary(&self) -> PathBuf {
        self.bin().join("pod-checkpointer")
    }

    pub(super) fn workloads(&self) -> PathBuf {
        self.store.join("workloads")
    }

    pub(super) fn set_aside(&self) -> PathBuf {
        self.store.join("previous-cluster")
    }

    /// No Kubernetes name holds an underscore, so two workloads never share a folder.
    pub(super) fn workload(&self, id: &WorkloadId) -> PathBuf {
        let name = format!("{}_{}_{}", id.namespace, id.kind.as_str(), id.name);
        self.workloads().join(match name.get(..240).filter(|start| start.len() < name.len()) {
            Some(start) => format!("{start}_{}", Digest::of(name.as_bytes()).short()),
            None => name,
        })
    }

    pub(super) fn revision(&self, id: &WorkloadId, revision: &RevisionId) -> PathBuf {
        self.workload(id).join(Self::REVISIONS).join(revision.as_str())
    }

    pub(super) fn live(&self, id: &WorkloadId) -> PathBuf {
        self.workload(id).join(Self::LIVE)
    }

    /// Where a checkpoint finds its files in this store. It names no node.
    pub(crate) fn placement<'a>(
        &self,
        id: &WorkloadId,
        revision: &'a RevisionId,
        parent: &'a ParentName,
    ) -> Placement<'a> {
        Placement {
            revision,
            parent,
            node_name: "",
            files: self.revision(id, revision).join(Self::FILES),
            live: self.live(id),
            launcher: self.binary(),
            static_copy: false,
        }
    }

    pub(crate) fn manifest(&self, id: &WorkloadId, revision: &RevisionId) -> PathBuf {
        self.manifests.join(manifest_file_name(id, revision))
    }
}
