//! From a static control plane to a self-hosted one, and back. `docs/pivot.md` is the manual.
//!
//! Either way a component's new copy is on disk before the old one goes, so the node can boot at
//! any moment. A run works out what is left to do from the disk and the API.

mod address;
mod args;
mod backward;
mod checkpointer;
mod checks;
mod cluster;
mod daemon_set;
mod definition;
mod diff;
mod edit;
mod forward;
mod manifests;
mod merge;
mod node;
mod plan;
mod sharing;
mod static_pod;
mod steps;
mod surge;
#[cfg(test)]
mod tests;
mod unpivoted;
mod workloads;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

pub(crate) use self::args::{Args, SharedArgs, run};
pub(crate) use self::backward::unpivot;
use self::cluster::{Api, Master};
pub(crate) use self::definition::definitions;
use self::manifests::Folders;
use self::node::Node;
use self::steps::Steps;
use crate::model::Component;
use crate::observe::cri;
use crate::store::{Layout, Store};

/// The apiserver goes last. After an outage the kubelet and the controllers can take half a minute
/// to notice anything, and by making its pod the new scheduler and controller manager prove that
/// they work.
const ORDER: [Component; 3] =
    [Component::Scheduler, Component::ControllerManager, Component::Apiserver];

pub(crate) struct Options {
    pub(crate) kubeconfig: PathBuf,
    pub(crate) node_name: Option<String>,
    pub(crate) layout: Layout,
    /// For backups, and the files of unpivoted pods.
    pub(crate) pivot_path: PathBuf,
    pub(crate) runtime: cri::Endpoints,
    pub(crate) lock_file: PathBuf,
    /// For each step.
    pub(crate) timeout: Duration,
    pub(crate) dry_run: bool,
}

/// What one run of either command works with.
struct Run {
    steps: Steps,
    folders: Folders,
    api: Api,
    node: Node,
}

impl Run {
    async fn new(options: &Options, folders: Folders) -> Result<Self> {
        Ok(Self {
            steps: Steps::new(options.timeout, options.dry_run),
            folders,
            api: Api::connect(&options.kubeconfig, options.timeout).await?,
            node: Node::new(options),
        })
    }

    /// This node in the API. Taking another for it would change that one's pods.
    async fn find_master(&self, options: &Options, store: &Store) -> Result<Master> {
        let header = store.header();
        let known = Some(header.node_name.clone()).filter(|name| !name.is_empty());
        let name = match options.node_name.clone().or(known) {
            Some(name) => name,
            None => self.node.name_in_runtime(&self.folders.static_pods()?).await?,
        };
        let master = self.api.master(&name).await?;
        checkpointer::check_belongs_to(store, &master)?;
        Ok(master)
    }
}

/// What a pivot makes of a static pod, before it asks the API.
#[cfg(fuzzing)]
pub(super) fn fuzz(pod: &serde_json::Value) -> Result<()> {
    checks::check_convertible(pod)?;
    let addresses = [serde_json::json!({"type": "InternalIP", "address": "192.0.2.1"})];
    let master = Master::new(serde_json::json!({"status": {"addresses": addresses}}));
    let made = daemon_set::from_static_pod(Component::Apiserver, pod, &master, Duration::ZERO);
    workloads::Workload::new(made).map(drop)
}
