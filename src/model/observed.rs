//! Everything that a plan is made from. For every source, unknown is distinct from empty.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Instant;

use k8s_openapi::jiff::Timestamp;

use super::reason::Problem;
use super::record::{Crash, KubeletLimits, Orders, Record};
use crate::model::{
    Component, ContainerKind, ContainerShape, Kind, PortView, ProbeResult, RevisionId, Role, Shape,
    WorkloadId,
};

#[derive(Clone, Copy)]
pub(crate) struct Now {
    /// Every timer runs on this.
    pub(crate) instant: Instant,
    /// Only for what people read, and for the age of a container.
    pub(crate) wall: Timestamp,
}

#[derive(Clone, Copy)]
pub(crate) struct Observed<'a> {
    pub(crate) disk: &'a OnDisk,
    /// `None` while the runtime does not answer.
    pub(crate) runtime: Option<&'a [RuntimePod]>,
    /// Whether the runtime has an image. One that it could not be asked about is left out.
    pub(crate) images: &'a BTreeMap<String, bool>,
    /// The last result of each probe that the previous plan asked for, by container ID.
    pub(crate) probes: &'a BTreeMap<String, ProbeResult>,
    /// Every port that a stored revision or a parent shares.
    pub(crate) ports: &'a BTreeMap<u16, PortView>,
    /// This node's.
    pub(crate) address: Option<IpAddr>,
    /// It does not answer where any of the apiserver's revisions would look, if the previous plan asked.
    pub(crate) etcd_is_down: bool,
    pub(crate) api: Reach,
    /// `None` unless a complete list is in hand and its watch is unbroken.
    pub(crate) pods: Option<&'a PodList>,
    /// `None` while the API does not say whether it has this node.
    pub(crate) node: Option<&'a ApiNode>,
    /// What is fresh of the evidence that the previous plan asked for.
    pub(crate) evidence: &'a BTreeMap<WorkloadId, Evidence>,
    /// The API will not delete the pod that the previous plan named.
    pub(crate) is_deletion_refused: bool,
    /// The API will not set a readiness gate as the previous plan asked.
    pub(crate) is_gate_refused: bool,
    /// Actions of earlier plans that failed.
    pub(crate) faults: &'a BTreeMap<WorkloadId, Problem>,
}

/// Whether the API answers. A refusal is an answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reach {
    /// The first look is not back yet.
    #[default]
    Unknown,
    Answers,
    Away,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ApiNode {
    pub(crate) name: String,
    /// `None` if the API has no Node of that name.
    pub(crate) uid: Option<String>,
    pub(crate) labels: BTreeMap<String, String>,
    /// When an apiserver first started on what etcd now holds, if the previous plan asked.
    pub(crate) cluster_created: Option<Timestamp>,
    /// Its kubelet stops every pod, and admits none. After the boot it says so until its next report.
    pub(crate) is_shutting_down: bool,
}

/// That some copy of a component has done its job: an apiserver served, or a Lease was renewed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Evidence {
    /// It did so at some moment after this.
    pub(crate) after: Instant,
    pub(crate) done_by: DoneBy,
}

/// What is known of the copy that does a component's job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DoneBy {
    /// It may be this node's.
    Any,
    AnotherNode,
    /// This node is set to use its own apiserver, so no other counts.
    MustBeThisNode,
}

/// The store and the kubelet's manifest folder.
#[derive(Clone, Debug, Default)]
pub(crate) struct OnDisk {
    pub(crate) revisions: BTreeMap<WorkloadId, BTreeMap<RevisionId, StoredRevision>>,
    pub(crate) manifests: Vec<OurManifest>,
    pub(crate) foreign: Vec<ForeignManifest>,
    pub(crate) orders: Orders,
    pub(crate) kubelet: KubeletLimits,
    /// Those that this node has had, static or not, and has not been seen or told to do without.
    pub(crate) components: BTreeSet<Component>,
    pub(crate) has_launcher: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct StoredRevision {
    pub(crate) shape: Rc<Shape>,
    /// Its checksums held when they were last verified.
    pub(crate) whole: bool,
    pub(crate) needs_launcher: bool,
    /// The UIDs of the pods that its tokens are bound to.
    pub(crate) token_holders: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct OurManifest {
    pub(crate) workload: WorkloadId,
    pub(crate) revision: RevisionId,
    pub(crate) role: Role,
    pub(crate) shape: Rc<Shape>,
    /// It says what its revision says.
    pub(crate) intact: bool,
}

/// Someone else's static pod.
#[derive(Clone, Debug, Default)]
pub(crate) struct ForeignManifest {
    pub(crate) file: String,
    pub(crate) component: Option<Component>,
    /// We find no pod in it. The kubelet may.
    pub(crate) is_unreadable: bool,
    /// In thousandths of a core.
    pub(crate) cpu_request: u128,
    /// It is a copy of this workload's manifest under another file name.
    pub(crate) copy_of: Option<WorkloadId>,
    /// `export` made it from this workload.
    pub(crate) export_of: Option<WorkloadId>,
}

/// This node's pods, mirror pods aside.
#[derive(Clone, Debug)]
pub(crate) struct PodList {
    /// When the consistent read that the watch continues was sent.
    pub(crate) listed_at: Instant,
    /// The namespaces that were listed, if not all.
    pub(crate) namespaces: Option<BTreeSet<String>>,
    pub(crate) pods: Vec<ApiPod>,
}

#[derive(Clone, Debug)]
pub(crate) struct ApiPod {
    pub(crate) workload: WorkloadId,
    pub(crate) uid: String,
    pub(crate) name: String,
    pub(crate) created: Timestamp,
    /// It has the annotation, in a namespace that counts.
    pub(crate) opts_in: bool,
    pub(crate) terminating: bool,
    /// No controller would replace it.
    pub(crate) is_orphan: bool,
    /// Failed or Succeeded: the kubelet will never start it again.
    pub(crate) terminal: bool,
    /// Of a terminal one: when it was told to stop, or stopped being ready.
    pub(crate) disrupted: Option<Timestamp>,
    pub(crate) role: Role,
    pub(crate) shape: Rc<Shape>,
    pub(crate) node_selector: BTreeMap<String, String>,
    /// In thousandths of a core.
    pub(crate) cpu_request: u128,
    pub(crate) hold_up: Option<HoldUp>,
    /// Our readiness gate, if it has it.
    pub(crate) gate: Option<Gate>,
    /// What the last attempt to save it came to. `None` if there was none.
    pub(crate) saved: Option<Saved>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gate {
    Closed,
    Open,
}

/// Why the kubelet says that a pod is not starting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum HoldUp {
    /// It tries again this long after the exit of that attempt.
    BackOff { delay: std::time::Duration, attempt: u32 },
    /// It cannot pull an image or create a container, for this reason.
    Stuck(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Saved {
    pub(crate) revision: Option<RevisionId>,
    /// When the data of a Secret or ConfigMap in that revision last changed.
    pub(crate) data_changed: Option<Timestamp>,
    pub(crate) fault: Option<Problem>,
}

/// A pod's newest sandbox, with the newest container of each name in it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RuntimePod {
    pub(crate) uid: String,
    pub(crate) name: String,
    pub(crate) namespace: String,
    pub(crate) origin: Origin,
    pub(crate) sandbox: String,
    pub(crate) ready: bool,
    pub(crate) created: Timestamp,
    pub(crate) containers: Vec<Container>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Api { opts_in: bool },
    Checkpoint { workload: WorkloadId, revision: RevisionId },
    Static(Option<Component>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Container {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) created: Timestamp,
    /// How many ran before it in this pod.
    pub(crate) attempt: u32,
    pub(crate) state: ContainerState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ContainerState {
    Created,
    Running,
    Exited(Exit),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Exit {
    pub(crate) at: Timestamp,
    pub(crate) code: i32,
    pub(crate) out_of_memory: bool,
}

impl<'a> Observed<'a> {
    pub(crate) fn without_api(disk: &'a OnDisk, runtime: Option<&'a [RuntimePod]>) -> Self {
        Self {
            disk,
            runtime,
            images: const { &BTreeMap::new() },
            probes: const { &BTreeMap::new() },
            ports: const { &BTreeMap::new() },
            address: None,
            etcd_is_down: false,
            api: Reach::Unknown,
            pods: None,
            node: None,
            evidence: const { &BTreeMap::new() },
            is_deletion_refused: false,
            is_gate_refused: false,
            faults: const { &BTreeMap::new() },
        }
    }

    pub(crate) fn is_shutting_down(&self) -> bool {
        self.node.is_some_and(|node| node.is_shutting_down)
    }

    /// Those of the parent's node selector that the Node is known to lack, as `KEY=VALUE`.
    pub(crate) fn missing_labels(&self, record: &Record) -> Vec<String> {
        let Some(node) = self.node else { return Vec::new() };
        let selector = record.node_selector.iter();
        let missing = selector.filter(|(key, value)| node.labels.get(*key) != Some(*value));
        missing.map(|(key, value)| format!("{key}={value}")).collect()
    }
}

impl OnDisk {
    pub(crate) fn stored(&self, id: &WorkloadId, revision: &RevisionId) -> Option<&StoredRevision> {
        self.revisions.get(id)?.get(revision)
    }

    /// Of every stored revision.
    pub(crate) fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.revisions.values().flat_map(BTreeMap::values).map(|stored| &*stored.shape)
    }

    pub(crate) fn images(&self) -> impl Iterator<Item = &str> {
        self.shapes().flat_map(Shape::images)
    }

    pub(crate) fn manifest(&self, id: &WorkloadId, revision: &RevisionId) -> Option<&OurManifest> {
        self.manifests.iter().find(|m| m.workload == *id && m.revision == *revision)
    }

    /// Someone else's static pod that keeps this workload's checkpoint from being activated.
    pub(crate) fn replacement(
        &self,
        id: &WorkloadId,
        role: Role,
        runtime: &[RuntimePod],
    ) -> Option<&ForeignManifest> {
        let replacing = self.foreign.iter().filter(|other| {
            [&other.copy_of, &other.export_of].into_iter().flatten().any(|of| of == id)
                || other.has_role(role, runtime)
        });
        replacing.min_by_key(|manifest| manifest.is_unreadable)
    }
}

impl ForeignManifest {
    /// The kubelet says what an unreadable file is: it is taken for any static pod that runs or starts.
    pub(crate) fn has_role(&self, role: Role, runtime: &[RuntimePod]) -> bool {
        let Role::ControlPlane(component) = role else { return false };
        let runs = |pod: &RuntimePod| {
            let is_starting = pod.ready && pod.containers.iter().all(|c| c.exit().is_none());
            pod.origin == Origin::Static(Some(component)) && (is_starting || pod.is_alive())
        };
        self.component == Some(component) || (self.is_unreadable && runtime.iter().any(runs))
    }
}

impl RuntimePod {
    pub(crate) fn container(&self, name: &str) -> Option<&Container> {
        self.containers.iter().find(|container| container.name == name)
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(|container| container.state == ContainerState::Running)
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.running().next().is_some()
    }

    /// Until the kubelet has stopped the sandbox it may start a container again, manifest or none.
    pub(crate) fn may_run(&self) -> bool {
        self.ready || self.is_alive()
    }

    pub(crate) fn runs_checkpoint(&self, id: &WorkloadId, of: &RevisionId) -> bool {
        self.is_alive()
            && matches!(&self.origin, Origin::Checkpoint { workload, revision } if workload == id && revision == of)
    }

    pub(crate) fn crash(&self, container: &Container, exit: Exit) -> Crash {
        let (namespace, pod, name) = (&self.namespace, &self.name, &container.name);
        Crash {
            pod: pod.clone(),
            container: name.clone(),
            container_id: container.id.clone(),
            exit_code: exit.code,
            out_of_memory: exit.out_of_memory,
            logs_command: format!("kubectl -n {namespace} logs {pod} -c {name} --previous"),
        }
    }

    /// By its name, since the runtime keeps no owner references.
    pub(crate) fn seems_parent_of(&self, id: &WorkloadId) -> bool {
        self.origin == Origin::Api { opts_in: true }
            && self.namespace == id.namespace
            && id.could_name(&self.name)
    }

    /// Whether the kubelet's next step is to create its first main container, given the images.
    pub(crate) fn is_about_to_start(&self, shape: &Shape) -> bool {
        let containers = |kind| shape.of_kind(kind).map(|wanted| self.container(&wanted.name));
        !shape.pulls_always
            && containers(ContainerKind::Init).all(|init| init.is_some_and(Container::is_done))
            && containers(ContainerKind::Main).all(|main| main.is_none())
    }
}

impl Container {
    pub(crate) fn exit(&self) -> Option<Exit> {
        match self.state {
            ContainerState::Exited(exit) => Some(exit),
            _ => None,
        }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.exit().is_some_and(|exit| exit.code == 0)
    }
}

impl Exit {
    const KILLED: i32 = 137;
    const TERMINATED: i32 = 143;

    /// Whether the program gave up, rather than being told to stop.
    pub(crate) fn is_crash(self) -> bool {
        self.out_of_memory || !matches!(self.code, 0 | Self::KILLED | Self::TERMINATED)
    }

    /// A kill counts too where memory is limited. systemd may remove a container's cgroup before the
    /// runtime has read there that it ran out of memory.
    pub(crate) fn is_crash_of(self, container: &Container, shape: &Shape) -> bool {
        let is_limited = |it: &ContainerShape| it.name == container.name && it.has_memory_limit;
        self.is_crash() || (self.code == Self::KILLED && shape.containers.iter().any(is_limited))
    }
}

impl ApiPod {
    /// Its ReplicaSet replaces it, on any node, and leaves it in the API.
    pub(crate) fn is_ended_replica(&self) -> bool {
        self.terminal && self.workload.kind == Kind::Deployment
    }
}

impl PodList {
    /// Whether a controller has made a pod since this one ended, and that was scheduled.
    pub(crate) fn has_pod_made_after(&self, ended: &ApiPod) -> bool {
        let end = ended.disrupted.unwrap_or(ended.created);
        self.pods.iter().any(|pod| !pod.terminal && !pod.is_orphan && pod.created >= end)
    }

    pub(crate) fn covers(&self, workload: &WorkloadId) -> bool {
        self.namespaces.as_ref().is_none_or(|listed| listed.contains(&workload.namespace))
    }
}
