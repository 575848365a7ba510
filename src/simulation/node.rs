//! All that a leader can see or touch, the disk aside.

use std::collections::BTreeSet;

use super::clock::{Clock, Time};
use super::cluster::Cluster;
use super::kubelet::Kubelet;
use super::runtime::Runtime;
use super::workloads::{App, Template};
use crate::model::{DoneBy, Evidence};

pub(super) struct Node {
    pub(super) clock: Clock,
    pub(super) cluster: Cluster,
    /// Another master serves the API and runs the controllers, whatever this one does.
    pub(super) has_peer: bool,
    pub(super) runtime: Runtime,
    pub(super) lost_images: BTreeSet<String>,
    /// How much longer an apiserver takes to start.
    pub(super) slowness: Time,
    /// It worked once, and now exits at every start.
    pub(super) spoilt: Option<Template>,
    pub(super) kubelet: Option<Kubelet>,
    pub(super) outages: Outages,
}

/// When each ends.
#[derive(Default)]
pub(super) struct Outages {
    pub(super) etcd: Time,
    pub(super) kubelet: Time,
    pub(super) runtime: Time,
    pub(super) leader: Time,
    /// The pod list is refused.
    pub(super) list: Time,
    /// The watch is silent, so its answers go stale.
    pub(super) watch: Time,
    pub(super) disk: Option<Time>,
}

impl Node {
    pub(super) fn runtime_answers(&self) -> bool {
        self.clock.has_reached(self.outages.runtime)
    }

    pub(super) fn api_answers(&self) -> bool {
        self.clock.has_reached(self.outages.etcd)
            && (self.has_peer || self.runtime.answers(App::Apiserver))
    }

    /// While this node's scheduler serves, it is the one that holds the Lease.
    pub(super) fn evidence(&self, app: App) -> Option<Evidence> {
        let serves = self.runtime.answers(app);
        let is_another = self.has_peer && (app == App::Apiserver || !serves);
        let done_by = if is_another { DoneBy::AnotherNode } else { DoneBy::Any };
        let evidence = Evidence { after: self.clock.instant(self.clock.now), done_by };
        (self.api_answers() && (serves || self.has_peer)).then_some(evidence)
    }
}
