//! All that a leader can see or touch, the disk aside.

use std::collections::BTreeSet;

use super::clock::{Clock, Time};
use super::cluster::Cluster;
use super::kubelet::Kubelet;
use super::runtime::Runtime;
use super::workloads::{App, Behaviour, Template};
use crate::model::{DoneBy, Evidence, Socket};

#[derive(Clone)]
pub(super) struct Node {
    pub(super) clock: Clock,
    pub(super) cluster: Cluster,
    /// Another master serves the API, and runs the controllers whenever it has the Lease.
    pub(super) has_peer: bool,
    /// Otherwise it has the Lease only while this node's scheduler does not serve.
    pub(super) peer_keeps_lease: bool,
    /// The daemon's credential may not delete a pod.
    pub(super) refuses_deletion: bool,
    pub(super) refuses_steering: bool,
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
#[derive(Clone, Default)]
pub(super) struct Outages {
    pub(super) etcd: Time,
    pub(super) kubelet: Time,
    pub(super) runtime: Time,
    pub(super) leader: Time,
    /// The pod list is refused.
    pub(super) list: Time,
    /// The watch is silent, so its answers go stale.
    pub(super) watch: Time,
    /// No probe's answer comes, as on a node that is short of CPU.
    pub(super) probes: Time,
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

    pub(super) fn sockets(&self, port: u16) -> BTreeSet<Socket> {
        let listeners = &self.runtime.ports[App::with_port(port) as usize].listeners;
        listeners.iter().map(|(socket, _)| *socket).collect()
    }

    pub(super) fn set_gate(&mut self, uid: &str, is_open: bool) {
        let answers = self.api_answers();
        let pod = self.cluster.pods.iter_mut().find(|pod| pod.uid == uid && answers);
        let Some(pod) = pod.filter(|pod| pod.is_gate_open != is_open) else { return };
        let mut copies = self.runtime.running(pod.template.app);
        let has_served = copies.any(|(it, process)| it.pod.uid == uid && process.has_served);
        assert!(has_served || !is_open, "promise 14: the gate of {} opens too soon", pod.name);
        pod.is_gate_open = is_open;
        self.cluster.version += 1;
    }

    pub(super) fn peer_has_lease(&self) -> bool {
        self.has_peer && (self.peer_keeps_lease || !self.runtime.answers(App::Scheduler))
    }

    pub(super) fn replaces_pods(&self) -> bool {
        let mut schedulers = self.runtime.running(App::Scheduler).filter(|(_, it)| it.has_port);
        // Of those that share a port, the first keeps the Lease.
        let holder = self.runtime.ports[App::Scheduler as usize].listeners.first();
        let works_here = schedulers.any(|(sandbox, process)| {
            holder.is_some_and(|(_, uid)| *uid == sandbox.pod.uid)
                && process.serves
                && sandbox.template.behaviour == Behaviour::Good
        });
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
