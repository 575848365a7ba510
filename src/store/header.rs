//! What the store says of itself: its format, and the node and cluster that it belongs to.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::disk::Disk;
use super::layout::Layout;
use super::sealed::{Twins, twin_paths};
use crate::model::{Component, Digest, KubeletLimits};

pub(super) const FORMAT: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Header {
    pub(super) format: u64,
    /// Mixed into the names of revisions.
    pub(super) salt: String,
    pub(crate) node_name: String,
    /// The node's address as last heard, for probes at boot.
    pub(crate) address: Option<IpAddr>,
    pub(crate) cluster: Cluster,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) kubelet: Option<KubeletLimits>,
    /// Those that this node has had, and has not been seen or told to do without.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) components: BTreeSet<Component>,
    /// The checkpoints of bootkube's that have been imported, as `NAMESPACE/POD`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) imported: BTreeSet<String>,
}

/// Enough to tell one cluster from the next. Either part may be unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Cluster {
    /// Of each certificate authority in the kubeconfig.
    pub(crate) authorities: BTreeSet<Digest>,
    pub(crate) node_uid: Option<String>,
}

impl Header {
    /// Refuses a newer format, before anything else is read.
    pub(super) fn read(disk: &dyn Disk, layout: &Layout) -> Result<Twins<Self>> {
        let intact = disk.read_twins::<Value>(&layout.header()).content;
        // With no copy intact, even an unverified number is reason enough to keep our hands off.
        let unverified = || {
            let bytes = twin_paths(&layout.header()).into_iter().flat_map(|path| disk.read(&path));
            let documents = bytes.flat_map(|bytes| serde_json::from_slice::<Value>(&bytes));
            documents.filter_map(|document| document["content"]["format"].as_u64()).max()
        };
        let format = intact.map_or_else(unverified, |header| header["format"].as_u64());
        if let Some(format) = format.filter(|format| *format > FORMAT) {
            bail!(
                "the store in {} has format {format}, and this version reads only up to {FORMAT}: \
                 run a newer pod-checkpointer",
                layout.store.display()
            );
        }
        Ok(disk.read_twins(&layout.header()))
    }
}

impl Cluster {
    /// Whether what is known of `other` shows it to be another cluster. A new Node does not: the
    /// old one may just have been deleted.
    pub(crate) fn differs_from(&self, other: &Self) -> bool {
        let known = !self.authorities.is_empty() && !other.authorities.is_empty();
        known && self.authorities.is_disjoint(&other.authorities)
    }
}
