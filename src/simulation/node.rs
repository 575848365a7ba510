//! All that a leader can see or touch, the disk aside.

use std::collections::BTreeSet;

use super::clock::{Clock, Time};
use super::cluster::Cluster;
use super::kubelet::Kubelet;
use super::runtime::Runtime;
use super::workloads::{App, Behaviour, Template};
use crate::model::{DoneBy, Evidence};

pub(super) struct Node {
    pub(super) clock: Clock,
    pub(super) cluster: Cluster,
    /// Another master serves the API, and runs the controllers whenever it has the Lease.
    pub(super) has_peer: bool,
    /// Otherwise it has the Lease only while this node's scheduler does not serve.
    pub(super) peer_keeps_lease: bool,
    /// The daemon's credential may not delete a pod.
    pub(super) refuses_deletion: bool,
    pub(super) runtime: Runtime,
    pub(super) lost_images: BTreeSet<String>,
    /// How much longer an apiserver takes to start.
    pub(super) slowness: Time,
    /// It worked once, and now exits this long after every start.
    pub(super) spoilt: Option<(Template, Time)>,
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

    pub(super) fn peer_has_lease(&self) -> bool {
        self.has_peer && (self.peer_keeps_lease || !self.runtime.answers(App::Scheduler))
    }

    pub(super) fn replaces_pods(&self) -> bool {
        let mut schedulers = self.runtime.running(App::Scheduler).filter(|(_, it)| it.has_port);
        let works_here = self.runtime.answers(App::Scheduler)
            && schedulers.all(|(sandbox, _)| sandbox.template.behaviour == Behaviour::Good);
        self.api_answers() && (self.peer_has_lease() || works_here)
    }

    pub(super) fn evidence(&self, app: App) -> Option<Evidence> {
        let serves = self.runtime.answers(app);
        let is_another = if app == App::Apiserver { self.has_peer } else { self.peer_has_lease() };
        let done_by = if is_another { DoneBy::AnotherNode } else { DoneBy::Any };
        let evidence = Evidence { after: self.clock.instant(self.clock.now), done_by };
        (self.api_answers() && (serves || self.has_peer)).then_some(evidence)
    }
}
