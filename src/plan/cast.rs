//! The copies of one workload on this node, and how each is doing.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::memory::{Memory, RunWatch};
use super::turn::Node;
use super::{
    Container, ContainerState, Exit, HoldUp, Now, Observed, Origin, Parent, ParentPhase, Record,
    RuntimePod,
};
use crate::model::{ContainerKind, ParentName, RevisionId, Role, Shape, WorkloadId};

/// With no probe to ask, a container that has run this long serves. A bad flag ends one sooner.
const STEADY: Duration = Duration::from_secs(2);
const LONGEST_BACK_OFF: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(super) struct Cast<'a> {
    pub(super) parents: Vec<ParentCopy<'a>>,
    /// Withdrawn ones too.
    pub(super) checkpoints: Vec<CheckpointCopy<'a>>,
    /// Static pods of the same component: someone else's, and a rival's checkpoints.
    strangers: Vec<&'a RuntimePod>,
}

pub(super) struct ParentCopy<'a> {
    pub(super) uid: String,
    pub(super) known: Parent,
    pub(super) hold_up: Option<&'a HoldUp>,
    pub(super) copy: Copy<'a>,
}

pub(super) struct CheckpointCopy<'a> {
    pub(super) revision: &'a RevisionId,
    pub(super) copy: Copy<'a>,
}

pub(super) struct Copy<'a> {
    pub(super) pod: Option<&'a RuntimePod>,
    pub(super) shape: Rc<Shape>,
    pub(super) health: Health,
    pub(super) running_for: Duration,
    /// A container that has crashed since the last plan.
    pub(super) crashed: Option<(&'a Container, Exit)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    /// Not all of its containers run.
    Down,
    Failing,
    /// They run, and that is all we know.
    Running,
    Serving,
}

impl<'a> Cast<'a> {
    pub(super) fn gather(
        id: &WorkloadId,
        record: &Record,
        memory: &mut Memory,
        node: &Node<'_>,
        observed: Observed<'a>,
        now: Now,
    ) -> Self {
        let runtime = observed.runtime.unwrap_or_default();
        let shape_of = |revision: Option<&RevisionId>| {
            let stored = observed.disk.revisions.get(id).and_then(|all| all.get(revision?));
            let mut manifests = observed.disk.manifests.iter().filter(|m| m.workload == *id);
            let manifest = manifests.find(|manifest| Some(&manifest.revision) == revision);
            stored
                .map(|stored| &stored.shape)
                .filter(|shape| !shape.containers.is_empty())
                .or(manifest.map(|manifest| &manifest.shape))
                .cloned()
        };
        let newest_shape = || record.revisions.iter().rev().find_map(|s| shape_of(Some(&s.id)));
        let mut copy = |pod, shape: Option<Rc<Shape>>| {
            Copy::assess(
                pod,
                shape.or_else(newest_shape).unwrap_or_default(),
                memory,
                observed,
                now,
            )
        };

        let mut cast = Self::default();
        for (uid, known) in &record.parents {
            let in_api = observed.pods.and_then(|list| list.pods.iter().find(|p| p.uid == *uid));
            let shape = in_api.map(|pod| pod.shape.clone());
            cast.parents.push(ParentCopy {
                uid: uid.clone(),
                known: known.clone(),
                hold_up: in_api.and_then(|pod| pod.hold_up.as_ref()),
                copy: copy(
                    runtime.iter().find(|pod| pod.uid == *uid),
                    shape.or_else(|| shape_of(known.revision.as_ref())),
                ),
            });
        }
        let listed = observed.pods.is_some_and(|list| list.covers(id));
        for pod in runtime {
            match &pod.origin {
                Origin::Checkpoint { workload, revision } if workload == id => {
                    let copy = copy(Some(pod), shape_of(Some(revision)));
                    cast.checkpoints.push(CheckpointCopy { revision, copy });
                }
                Origin::Checkpoint { workload, .. } if node.rivals.are(id, workload) => {
                    cast.strangers.push(pod);
                }
                Origin::Static(Some(component))
                    if record.role == Role::ControlPlane(*component) =>
                {
                    cast.strangers.push(pod);
                }
                // The kubelet has heard of a parent that we have not.
                Origin::Api { opts_in: true }
                    if !listed
                        && pod.is_alive()
                        && pod.namespace == id.namespace
                        && id.could_name(&pod.name)
                        && !node.known_parents.contains(&pod.uid) =>
                {
                    let known = Parent {
                        name: pod.name.clone(),
                        created: pod.created,
                        ..Parent::default()
                    };
                    let copy = copy(Some(pod), None);
                    cast.parents.push(ParentCopy {
                        uid: pod.uid.clone(),
                        known,
                        hold_up: None,
                        copy,
                    });
                }
                _ => {}
            }
        }
        cast.remember(memory);
        cast
    }

    /// Forgets what is gone, and notes every exit as seen.
    fn remember(&self, memory: &mut Memory) {
        memory.runs.retain(|uid, _| self.pods().any(|pod| pod.uid == *uid));
        let earlier = memory.explained.take().unwrap_or_default();
        let containers = self.pods().flat_map(|pod| &pod.containers);
        let explained = containers.filter(|c| c.exit().is_some() || earlier.contains(&c.id));
        memory.explained = Some(explained.map(|c| c.id.clone()).collect::<BTreeSet<_>>());
    }

    pub(super) fn copies(&self) -> impl Iterator<Item = &Copy<'a>> {
        let parents = self.parents.iter().map(|parent| &parent.copy);
        parents.chain(self.checkpoints.iter().map(|checkpoint| &checkpoint.copy))
    }

    fn pods(&self) -> impl Iterator<Item = &'a RuntimePod> {
        self.copies().filter_map(|copy| copy.pod).chain(self.strangers.iter().copied())
    }

    fn others(&self, copy: &Copy<'a>) -> impl Iterator<Item = &'a RuntimePod> {
        let uid = copy.pod.map(|pod| &pod.uid);
        self.pods().filter(move |pod| Some(&pod.uid) != uid)
    }

    pub(super) fn live_parents(&self) -> impl Iterator<Item = &ParentCopy<'a>> {
        self.parents.iter().filter(|parent| parent.known.phase == ParentPhase::Live)
    }

    /// The parent that matters most: one that runs, or else the newest.
    pub(super) fn parent(&self) -> Option<&ParentCopy<'a>> {
        self.live_parents().max_by_key(|p| (p.copy.runs(), p.known.created, &p.known.name))
    }

    /// One that is terminating and no longer serves does not count.
    pub(super) fn running_parent(&self) -> Option<&ParentCopy<'a>> {
        let draining = self.parents.iter().find(|parent| parent.copy.health > Health::Failing);
        self.parent().filter(|parent| parent.copy.runs()).or(draining)
    }

    /// A manifest that was put back under another UID leaves an older sandbox behind.
    pub(super) fn checkpoint(&self, revision: &RevisionId) -> Option<&Copy<'a>> {
        let copies = self.checkpoints.iter().filter(|c| c.revision == revision).map(|c| &c.copy);
        copies.max_by_key(|copy| (copy.runs(), copy.pod.map(|pod| pod.created)))
    }

    pub(super) fn a_checkpoint_is_alive(&self) -> bool {
        self.checkpoints.iter().filter_map(|c| c.copy.pod).any(RuntimePod::is_alive)
    }

    /// A parent or a checkpoint.
    pub(super) fn a_copy_is_alive(&self) -> bool {
        self.copies().filter_map(|copy| copy.pod).any(RuntimePod::is_alive)
    }

    pub(super) fn a_pod_is_alive(&self) -> bool {
        self.pods().any(RuntimePod::is_alive)
    }

    /// Whether it serves, with no second copy that could be answering for it.
    pub(super) fn serves_alone(&self, copy: &Copy<'a>) -> bool {
        copy.health == Health::Serving
            && !(copy.can_be_answered_for() && self.others(copy).any(RuntimePod::is_alive))
    }

    /// Whether a second copy could have held the port at any time in this container's life.
    pub(super) fn overlapped(&self, copy: &Copy<'a>, container: &Container, exit: Exit) -> bool {
        let mut others = self.others(copy).flat_map(|pod| &pod.containers);
        copy.shape.host_network
            && others.any(|other| {
                other
                    .exit()
                    .is_none_or(|end| end.at >= container.created && other.created <= exit.at)
            })
    }
}

impl<'a> Copy<'a> {
    fn assess(
        pod: Option<&'a RuntimePod>,
        shape: Rc<Shape>,
        memory: &mut Memory,
        observed: Observed<'a>,
        now: Now,
    ) -> Self {
        let mut copy =
            Self { pod, shape, health: Health::Down, running_for: Duration::ZERO, crashed: None };
        let Some(pod) = pod else { return copy };

        // After a reboot every container of a dead sandbox looks as if it had crashed.
        if let (true, Some(explained)) = (pod.ready, &memory.explained) {
            let mut news = pod.containers.iter().filter(|c| !explained.contains(&c.id));
            copy.crashed = news.find_map(|c| Some((c, c.exit().filter(|exit| exit.is_crash())?)));
        }

        let running: Option<Vec<_>> = (copy.shape.long_running())
            .map(|wanted| Some((wanted, pod.running().find(|c| c.name == wanted.name)?)))
            .collect();
        let Some(running) = running.filter(|_| pod.is_alive()) else {
            memory.runs.remove(&pod.uid);
            return copy;
        };
        let containers: Vec<String> = running.iter().map(|(_, c)| c.id.clone()).collect();
        if memory.runs.get(&pod.uid).is_some_and(|run| run.containers != containers) {
            memory.runs.remove(&pod.uid);
        }
        let fresh = RunWatch { containers, since: now.instant, alone_since: None, passed: false };
        let running_for = now.instant - memory.runs.entry(pod.uid.clone()).or_insert(fresh).since;

        let healths = running.iter().map(|(wanted, container)| {
            match (&wanted.probe, observed.probes.get(&container.id)) {
                (Some(_), Some(false)) => Health::Failing,
                (Some(_), Some(true)) => Health::Serving,
                (None, _) if running_for >= STEADY => Health::Serving,
                _ => Health::Running,
            }
        });
        copy.health = healths.min().unwrap_or(Health::Running);
        copy.running_for = running_for;
        copy
    }

    pub(super) fn runs(&self) -> bool {
        self.health != Health::Down
    }

    pub(super) fn can_be_answered_for(&self) -> bool {
        self.shape.host_network && self.shape.has_probe()
    }

    pub(super) fn has_sandbox(&self) -> bool {
        self.pod.is_some_and(|pod| pod.ready)
    }

    /// The state of each container of this kind, or `None` for one that is not there yet.
    pub(super) fn states(
        &self,
        kind: ContainerKind,
    ) -> impl Iterator<Item = Option<ContainerState>> {
        let state = |name: &str| Some(self.pod?.container(name)?.state);
        self.shape.of_kind(kind).map(move |container| state(&container.name))
    }
}

impl ParentCopy<'_> {
    pub(super) fn name(&self) -> ParentName {
        ParentName { name: self.known.name.clone(), uid: self.uid.clone() }
    }

    /// How long after its last exit the kubelet tries again. The API's word is stale when that exit
    /// took the API away, and each exit since has doubled the time.
    pub(super) fn back_off(&self) -> Option<Duration> {
        let HoldUp::BackOff { delay, attempt } = self.hold_up? else { return None };
        let containers = self.copy.pod.iter().flat_map(|pod| &pod.containers);
        let last = containers.filter_map(|c| Some((c.exit()?.at, c.attempt))).max();
        let unreported = last.map_or(0, |(_, last)| last.saturating_sub(*attempt));
        Some(delay.saturating_mul(2_u32.saturating_pow(unreported)).min(LONGEST_BACK_OFF))
    }

    pub(super) fn is_live_and_serving(&self) -> bool {
        self.known.phase == ParentPhase::Live && self.copy.health == Health::Serving
    }

    /// The revision that its present containers are sure to have started with.
    pub(super) fn started_with(&self) -> Option<&RevisionId> {
        let run = self.known.run.as_ref()?;
        let is_present = self.copy.pod?.containers.iter().any(|c| c.id == run.container);
        run.started_with.as_ref().filter(|_| is_present)
    }

    /// The revision that answers for its present containers.
    pub(super) fn revision(&self) -> Option<&RevisionId> {
        self.started_with().or(self.known.revision.as_ref())
    }
}
