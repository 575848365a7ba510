//! The pods that run one workload on this node, and which of them serves.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::deadline::Clock;
use super::health::{Health, History, PodHealth, PortUser};
use super::rivals::Rivals;
use crate::model::{
    Container, Exit, Gate, HoldUp, Observed, OnDisk, Origin, Parent, ParentName, ParentPhase,
    Record, RevisionId, Role, RuntimePod, ServedBy, Shape, WorkloadId,
};

/// `MaxCrashLoopBackOff` in Kubernetes' `pkg/kubelet/kubelet.go`.
const LONGEST_BACK_OFF: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(super) struct Copies<'a> {
    pub(super) parents: Vec<ParentCopy<'a>>,
    /// Withdrawn ones too.
    pub(super) checkpoints: Vec<(&'a RevisionId, PodHealth<'a>)>,
    /// Static pods of the same component: someone else's, and a rival's checkpoints.
    pub(super) foreign: Vec<&'a RuntimePod>,
    /// With those of the last look. On a busy node a withdrawn checkpoint can end and be removed
    /// between two looks, and a parent that lost the port to it must still not be blamed.
    port_users: Vec<PortUser>,
    /// The ports on which this workload's connections can be steered.
    steerable: BTreeSet<u16>,
}

pub(super) struct ParentCopy<'a> {
    pub(super) uid: String,
    pub(super) known: Parent,
    pub(super) hold_up: Option<&'a HoldUp>,
    pub(super) gate: Option<Gate>,
    pub(super) copy: PodHealth<'a>,
}

impl<'a> Copies<'a> {
    /// `is_parent` says whether any workload's record lists a pod's UID.
    pub(super) fn find(
        (id, record): (&WorkloadId, &Record),
        history: &mut History,
        observed: Observed<'a>,
        rivals: &Rivals,
        is_parent: impl Fn(&str) -> bool,
        clock: &Clock,
    ) -> Self {
        let mut copies = Self::default();
        let Some(runtime) = observed.runtime else { return copies };
        let shape_of = |revision: &RevisionId| shape_of(id, revision, observed.disk);
        let newest_shape = || record.revisions.iter().rev().find_map(|entry| shape_of(&entry.id));
        let mut assess = |pod, shape: Option<Rc<Shape>>| {
            let shape = shape.or_else(newest_shape).unwrap_or_default();
            history.assess(pod, shape, observed.probes, clock)
        };

        for (uid, known) in &record.parents {
            let in_api = observed.pods.and_then(|list| list.pods.iter().find(|p| p.uid == *uid));
            let shape = in_api.map(|pod| pod.shape.clone());
            let shape = shape.or_else(|| shape_of(known.revision.as_ref()?));
            copies.parents.push(ParentCopy {
                uid: uid.clone(),
                known: known.clone(),
                hold_up: in_api.and_then(|pod| pod.hold_up.as_ref()),
                gate: in_api.and_then(|pod| pod.gate),
                copy: assess(runtime.iter().find(|pod| pod.uid == *uid), shape),
            });
        }
        let is_listed = observed.pods.is_some_and(|list| list.covers(id));
        for pod in runtime {
            match &pod.origin {
                Origin::Checkpoint { workload, revision } if workload == id => {
                    copies.checkpoints.push((revision, assess(Some(pod), shape_of(revision))));
                }
                Origin::Checkpoint { workload, .. } if rivals.are(id, workload) => {
                    copies.foreign.push(pod);
                }
                Origin::Static(Some(of)) if record.role == Role::ControlPlane(*of) => {
                    copies.foreign.push(pod);
                }
                // The kubelet has heard of a parent that we have not.
                _ if !is_listed
                    && pod.is_alive()
                    && pod.seems_parent_of(id)
                    && !is_parent(&pod.uid) =>
                {
                    let (name, created) = (pod.name.clone(), pod.created);
                    copies.parents.push(ParentCopy {
                        uid: pod.uid.clone(),
                        known: Parent { name, created, ..Parent::default() },
                        hold_up: None,
                        gate: None,
                        copy: assess(Some(pod), None),
                    });
                }
                _ => {}
            }
        }
        let ports = observed.ports.iter().filter(|_| rivals.chosen_over(id).is_none());
        copies.steerable = ports.filter(|(_, it)| it.fault.is_none()).map(|(it, _)| *it).collect();
        history.keep(&copies.pods().collect::<Vec<_>>());
        copies.port_users = history.with_removed(copies.listed_port_users());
        copies
    }

    fn listed_port_users(&self) -> Vec<PortUser> {
        let own = self.all().filter(|copy| copy.shape.host_network);
        let own = own.filter_map(|copy| Some((copy.pod?, self.steered_port(&copy.shape))));
        let pods = own.chain(self.foreign.iter().map(|pod| (*pod, None)));
        let users = pods.flat_map(|(pod, steered_port)| {
            let user = move |container| PortUser { pod: pod.uid.clone(), container, steered_port };
            pod.containers.iter().cloned().map(user)
        });
        users.collect()
    }

    /// The port of such a pod, if it could start beside another and get no client.
    pub(super) fn steered_port(&self, shape: &Shape) -> Option<u16> {
        shape.shared_port().filter(|port| self.steerable.contains(port))
    }

    /// What serves, and its revision. A checkpoint goes before a parent that has no clients, the
    /// checkpointer's own aside. `is_trusted` says whether a copy that only runs is taken to serve.
    pub(super) fn served_by(
        &self,
        record: &Record,
        checkpoint: Option<&RevisionId>,
        is_trusted: impl Fn(Option<&ParentCopy<'_>>) -> bool,
    ) -> (ServedBy, Option<RevisionId>) {
        let serves = |health, parent| {
            health == Health::Serving || (health == Health::Running && is_trusted(parent))
        };
        let parent = self.running_parent().filter(|p| serves(p.copy.health, Some(*p)));
        let checkpoint = checkpoint.filter(|r| serves(self.checkpoint_health(r), None));
        match (parent, checkpoint) {
            (Some(parent), _)
                if checkpoint.is_none() || record.own || parent.copy.has_clients() =>
            {
                (ServedBy::Parent, parent.revision().cloned())
            }
            (_, Some(revision)) => (ServedBy::Checkpoint, Some(revision.clone())),
            _ => (ServedBy::None, None),
        }
    }

    /// Parents and checkpoints.
    pub(super) fn all(&self) -> impl Iterator<Item = &PodHealth<'a>> {
        let parents = self.parents.iter().map(|parent| &parent.copy);
        parents.chain(self.checkpoints.iter().map(|(_, copy)| copy))
    }

    pub(super) fn all_mut(&mut self) -> impl Iterator<Item = &mut PodHealth<'a>> {
        let parents = self.parents.iter_mut().map(|parent| &mut parent.copy);
        parents.chain(self.checkpoints.iter_mut().map(|(_, copy)| copy))
    }

    fn pods(&self) -> impl Iterator<Item = &'a RuntimePod> {
        self.all().filter_map(|copy| copy.pod).chain(self.foreign.iter().copied())
    }

    pub(super) fn live_parents(&self) -> impl Iterator<Item = &ParentCopy<'a>> {
        self.parents.iter().filter(|parent| parent.known.phase == ParentPhase::Live)
    }

    /// The parent that matters most: one that has the clients, or runs, or else the newest.
    pub(super) fn parent(&self) -> Option<&ParentCopy<'a>> {
        self.live_parents()
            .max_by_key(|p| (p.copy.runs(), p.copy.has_clients(), p.known.created, &p.known.name))
    }

    pub(super) fn newest_parent(&self) -> Option<&ParentCopy<'a>> {
        self.live_parents().max_by_key(|p| (p.known.created, &p.known.name))
    }

    /// An older parent that runs, and the newest.
    pub(super) fn surge(&self) -> Option<(&ParentCopy<'a>, &ParentCopy<'a>)> {
        let new = self.newest_parent()?;
        let older = self.live_parents().filter(|it| it.uid != new.uid && it.copy.runs());
        Some((older.max_by_key(|it| it.copy.health)?, new))
    }

    /// One that is terminating and no longer serves does not count.
    pub(super) fn running_parent(&self) -> Option<&ParentCopy<'a>> {
        let draining = self.parents.iter().find(|parent| parent.copy.health > Health::Failing);
        self.parent().filter(|parent| parent.copy.runs()).or(draining)
    }

    /// A manifest that was put back under another UID leaves an older sandbox behind.
    pub(super) fn checkpoint(&self, revision: &RevisionId) -> Option<&PodHealth<'a>> {
        let copies = self.checkpoints.iter().filter(|(r, _)| *r == revision).map(|(_, copy)| copy);
        copies.max_by_key(|copy| (copy.runs(), copy.pod.map(|pod| pod.created)))
    }

    pub(super) fn checkpoint_health(&self, revision: &RevisionId) -> Health {
        self.checkpoint(revision).map_or(Health::Down, |copy| copy.health)
    }

    pub(super) fn a_checkpoint_is_alive(&self) -> bool {
        self.checkpoints.iter().filter_map(|(_, copy)| copy.pod).any(RuntimePod::is_alive)
    }

    /// A parent or a checkpoint.
    pub(super) fn a_copy_is_alive(&self) -> bool {
        self.all().filter_map(|copy| copy.pod).any(RuntimePod::is_alive)
    }

    /// Someone else's static pod too.
    pub(super) fn a_pod_is_alive(&self) -> bool {
        self.pods().any(RuntimePod::is_alive)
    }

    /// Whether no second copy could be answering its probes.
    pub(super) fn is_alone(&self, copy: &PodHealth<'a>) -> bool {
        !copy.can_be_answered_for() || self.is_only(copy)
    }

    /// A pod that is still in its init containers does not count: it may never get further.
    pub(super) fn is_only(&self, copy: &PodHealth<'a>) -> bool {
        let uid = copy.pod.map(|pod| &pod.uid);
        let own = self.all().filter(|it| !it.runs_init_container()).filter_map(|it| it.pod);
        let mut pods = own.chain(self.foreign.iter().copied());
        !pods.any(|pod| Some(&pod.uid) != uid && pod.is_alive())
    }

    pub(super) fn serves_alone(&self, copy: &PodHealth<'a>) -> bool {
        copy.serves() && self.is_alone(copy)
    }

    /// Whether a second copy could have held the port at any time in this container's life.
    pub(super) fn overlapped(
        &self,
        copy: &PodHealth<'a>,
        container: &Container,
        exit: Exit,
    ) -> bool {
        let overlaps = |other: &Container| {
            other.exit().is_none_or(|end| end.at >= container.created && other.created <= exit.at)
        };
        let shared = self.steered_port(&copy.shape);
        let contends = |user: &&PortUser| {
            copy.pod.is_none_or(|pod| pod.uid != user.pod)
                && (shared.is_none() || shared != user.steered_port)
        };
        let mut contenders = self.port_users.iter().filter(contends);
        copy.shape.host_network && contenders.any(|user| overlaps(&user.container))
    }
}

/// A manifest can outlive its revision's index.
fn shape_of(id: &WorkloadId, revision: &RevisionId, disk: &OnDisk) -> Option<Rc<Shape>> {
    let stored = disk.stored(id, revision).map(|stored| &stored.shape);
    let in_manifest = || Some(&disk.manifest(id, revision)?.shape);
    stored.filter(|shape| !shape.containers.is_empty()).or_else(in_manifest).cloned()
}

impl ParentCopy<'_> {
    pub(super) fn name(&self) -> ParentName {
        ParentName { name: self.known.name.clone(), uid: self.uid.clone() }
    }

    /// How long after its last exit the kubelet tries again. The API's word is stale when that exit
    /// took the API away, and each exit since has doubled the time.
    pub(super) fn back_off(&self) -> Option<Duration> {
        let HoldUp::BackOff { delay, attempt } = self.hold_up? else { return None };
        let last = self.copy.containers().filter_map(|c| Some((c.exit()?.at, c.attempt))).max();
        let unreported = last.map_or(0, |(_, last)| last.saturating_sub(*attempt));
        Some(delay.saturating_mul(2_u32.saturating_pow(unreported)).min(LONGEST_BACK_OFF))
    }

    pub(super) fn is_stuck(&self) -> bool {
        matches!(self.hold_up, Some(HoldUp::Stuck(_)))
    }

    /// The revision that its present containers are sure to have started with.
    pub(super) fn started_with(&self) -> Option<&RevisionId> {
        let run = self.known.run.as_ref()?;
        run.started_with.as_ref().filter(|_| self.copy.containers().any(|c| c.id == run.container))
    }

    /// The revision that its present containers are judged as.
    pub(super) fn revision(&self) -> Option<&RevisionId> {
        self.started_with().or(self.known.revision.as_ref())
    }
}
