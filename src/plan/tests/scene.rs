//! One workload, around which nothing happens unless the test does it.
//!
//! Revisions are digits. A parent is a letter, and a checkpoint's pod has its revision's digit.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::model::{
    Component, ContainerKind, ContainerShape, Kind, RevisionId, Role, Shape, WorkloadId, *,
};
use crate::plan::*;

pub(super) const APISERVER: Role = Role::ControlPlane(Component::Apiserver);
pub(super) const SCHEDULER: Role = Role::ControlPlane(Component::Scheduler);
pub(super) const ORDINARY: Role = Role::Ordinary;

/// In seconds: the grace period, the trial period and the handover timeout.
pub(super) const PERIOD: u32 = 30;
const TICK: Duration = Duration::from_millis(250);

pub(super) struct Scene {
    pub(super) id: WorkloadId,
    /// These two are given to the pods and revisions that are made next.
    pub(super) role: Role,
    pub(super) shape: Shape,
    pub(super) disk: OnDisk,
    pub(super) is_writable: bool,
    pub(super) runtime: Vec<RuntimePod>,
    pub(super) has_runtime: bool,
    pub(super) images: BTreeMap<String, bool>,
    pub(super) address: Option<std::net::IpAddr>,
    pub(super) etcd_is_down: bool,
    pub(super) api: Reach,
    pub(super) list: PodList,
    pub(super) has_list: bool,
    pub(super) node: ApiNode,
    /// What a look for evidence would find.
    pub(super) job: Job,
    pub(super) now: Now,
    pub(super) records: Records,
    /// The last plan, with the actions and decisions of all the earlier ones.
    pub(super) plan: Plan,
    planner: Planner,
    faults: BTreeMap<WorkloadId, Problem>,
    /// By container ID. Any other probe fails.
    answers: BTreeMap<String, ProbeResult>,
}

#[derive(Clone, Copy)]
pub(super) enum Job {
    Unseen,
    /// By a copy that cannot be told from this node's.
    Done,
    DoneByAnotherNode,
    DoneForOtherNodes,
    /// It was done at this time, which still counts.
    LastDone(Instant),
}

pub(super) fn revision(digit: char) -> RevisionId {
    digit.to_string().repeat(10).try_into().unwrap()
}

fn planner(identity: Identity) -> Planner {
    let period = Duration::from_secs(PERIOD.into());
    Planner::new(Settings {
        grace_period: period,
        trial_period: period,
        handover_timeout: period,
        identity,
    })
}

impl Scene {
    /// A node with nothing on it. Its pods will be on the host's network, with a probe.
    pub(super) fn empty(role: Role) -> Self {
        let main = json!({"name": "main", "readinessProbe": {"tcpSocket": {"port": 80}}});
        let now = Now { instant: Instant::now(), wall: "2030-01-01T00:00:00Z".parse().unwrap() };
        Self {
            id: WorkloadId::new("kube-system", Kind::DaemonSet, "web").unwrap(),
            role,
            shape: Shape::of(&json!({"spec": {"hostNetwork": true, "containers": [main]}})),
            disk: OnDisk::default(),
            is_writable: true,
            runtime: Vec::new(),
            has_runtime: true,
            images: BTreeMap::new(),
            address: Some([192, 0, 2, 11].into()),
            etcd_is_down: false,
            api: Reach::Answers,
            list: PodList { listed_at: now.instant, namespaces: None, pods: Vec::new() },
            has_list: true,
            node: ApiNode { uid: Some("first".to_owned()), ..ApiNode::default() },
            job: Job::Unseen,
            now,
            records: Records::new(),
            plan: Plan::default(),
            planner: planner(Identity::Process),
            faults: BTreeMap::new(),
            answers: BTreeMap::new(),
        }
    }

    /// Parent `a` serves, and has proven revision 1.
    pub(super) fn at_rest(role: Role) -> Self {
        let mut scene = Self::empty(role);
        scene.roll_out('a', '1');
        scene.prove('a');
        scene
    }

    /// Revision 1 is proven and its checkpoint serves, since parent `a` is gone or does not run.
    pub(super) fn standing_in(role: Role) -> Self {
        let mut scene = Self::at_rest(role);
        scene.lose_parent();
        scene.serve('1');
        scene.wait(1);
        scene
    }

    /// Parent `b` has crashed on revision 2, and the checkpoint of revision 1 is yet to start.
    pub(super) fn fallen_back(role: Role) -> Self {
        let mut scene = Self::at_rest(role);
        scene.roll_out('b', '2');
        scene.crash('b');
        assert_eq!(scene.state(), "fellBack");
        scene
    }

    /// Waits for the checkpoint's activation.
    pub(super) fn lose_parent(&mut self) {
        self.runtime.clear();
        if self.role.is_essential() {
            self.list.pods.clear();
        }
        self.wait(16);
        assert_eq!(self.state(), "standingIn");
    }

    pub(super) fn add_container(&mut self, name: &str, kind: ContainerKind) {
        let (name, image) = (name.to_owned(), String::new());
        self.shape.containers.push(ContainerShape {
            name,
            kind,
            image,
            probe: None,
            is_component: false,
            apiserver: None,
            reads_host_ip: false,
            has_memory_limit: false,
        });
    }

    /// Stores a revision, whose image is `v` and its digit.
    pub(super) fn save(&mut self, digit: char) -> Rc<Shape> {
        let (mut shape, image) = (self.shape.clone(), format!("v{digit}"));
        shape.containers.iter_mut().for_each(|container| container.image.clone_from(&image));
        self.images.entry(image).or_insert(true);
        let shape = Rc::new(shape);
        let stored = StoredRevision { shape: shape.clone(), whole: true, ..<_>::default() };
        self.disk.revisions.entry(self.id.clone()).or_default().insert(revision(digit), stored);
        self.records.entry(self.id.clone()).or_default().assign(&revision(digit), self.now.wall);
        shape
    }

    /// A new pod in the API, saved, and not yet known to the kubelet.
    pub(super) fn create(&mut self, parent: char, digit: char) -> &mut ApiPod {
        let shape = self.save(digit);
        self.list.pods.push(ApiPod {
            is_orphan: false,
            workload: self.id.clone(),
            uid: parent.into(),
            name: format!("web-{parent}"),
            created: self.now.wall,
            opts_in: true,
            terminating: false,
            terminal: false,
            disrupted: None,
            role: self.role,
            shape,
            node_selector: BTreeMap::new(),
            hold_up: None,
            gate: None,
            cpu_request: 0,
            saved: Some(Saved { revision: Some(revision(digit)), ..Saved::default() }),
        });
        self.pod(parent)
    }

    /// Replaces every parent with a new one, whose container runs and is not ready.
    pub(super) fn roll_out(&mut self, parent: char, digit: char) {
        self.list.pods.clear();
        self.runtime.retain(|pod| !matches!(pod.origin, Origin::Api { .. }));
        self.create(parent, digit);
        self.pass();
        self.start(parent);
        self.pass();
    }

    pub(super) fn prove(&mut self, pod: char) {
        self.become_ready(pod);
        self.wait(PERIOD + 3);
    }

    pub(super) fn sandbox(&mut self, pod: char) -> &mut RuntimePod {
        let index = self.runtime.iter().position(|known| known.uid == pod.to_string());
        let index = index.unwrap_or_else(|| {
            let origin = if pod.is_ascii_digit() {
                Origin::Checkpoint { workload: self.id.clone(), revision: revision(pod) }
            } else {
                Origin::Api { opts_in: true }
            };
            self.runtime.push(RuntimePod {
                uid: pod.into(),
                name: format!("web-{pod}"),
                namespace: self.id.namespace.clone(),
                origin,
                sandbox: format!("{pod} of {}", self.now.wall),
                ready: true,
                created: self.now.wall,
                containers: Vec::new(),
            });
            self.runtime.len() - 1
        });
        &mut self.runtime[index]
    }

    /// Starts or restarts a pod's container.
    pub(super) fn start(&mut self, pod: char) -> &mut Container {
        let created = self.now.wall;
        let containers = &mut self.sandbox(pod).containers;
        let attempt = containers.pop().map_or(0, |earlier| earlier.attempt + 1);
        let (id, name) = (format!("{pod}{attempt} of {created}"), "main".to_owned());
        containers.push(Container { id, name, created, attempt, state: ContainerState::Running });
        &mut containers[0]
    }

    pub(super) fn become_ready(&mut self, pod: char) {
        self.answer(pod, ProbeResult::Passes);
    }

    pub(super) fn answer(&mut self, pod: char, result: ProbeResult) {
        let id = self.sandbox(pod).containers[0].id.clone();
        self.answers.insert(id, result);
    }

    pub(super) fn stop_being_ready(&mut self) {
        self.answers.clear();
    }

    pub(super) fn serve(&mut self, pod: char) {
        self.start(pod);
        self.become_ready(pod);
    }

    /// Ends a pod's container, and plans.
    pub(super) fn exit(&mut self, pod: char, code: i32) {
        let exit = Exit { at: self.now.wall, code, out_of_memory: false };
        self.sandbox(pod).containers[0].state = ContainerState::Exited(exit);
        self.pass();
    }

    pub(super) fn crash(&mut self, pod: char) {
        self.exit(pod, 1);
    }

    /// A try that is over before any plan has seen it.
    pub(super) fn start_and_crash(&mut self, pod: char) {
        self.start(pod);
        self.crash(pod);
    }

    pub(super) fn change_leader(&mut self) {
        (self.planner, self.plan.probes) = (planner(Identity::Process), BTreeMap::new());
        self.plan.evidence.clear();
    }

    pub(super) fn let_the_static_copy_lead(&mut self) {
        self.planner = planner(Identity::StaticCopy(self.id.clone()));
    }

    pub(super) fn wait(&mut self, seconds: u32) {
        (0..seconds * 4).for_each(|_| self.pass());
    }

    /// Lets a moment go by, plans, and does what the plan asks of the disk.
    pub(super) fn pass(&mut self) {
        self.now = Now { instant: self.now.instant + TICK, wall: self.now.wall + TICK };
        if self.plan.relist {
            self.list.listed_at = self.now.instant;
        }
        let result = |id| self.answers.get(id).copied().unwrap_or(ProbeResult::Fails);
        let probes = self.plan.probes.keys().map(|id| (id.clone(), result(id)));
        let evidence = match self.job {
            Job::Unseen => None,
            Job::Done => Some((self.now.instant, DoneBy::Any)),
            Job::DoneByAnotherNode => Some((self.now.instant, DoneBy::AnotherNode)),
            Job::DoneForOtherNodes => Some((self.now.instant, DoneBy::MustBeThisNode)),
            Job::LastDone(after) => Some((after, DoneBy::Any)),
        };
        let evidence = self
            .plan
            .evidence
            .iter()
            .zip(evidence)
            .map(|(id, (after, done_by))| (id.clone(), Evidence { after, done_by }));
        let observed = Observed {
            is_deletion_refused: false,
            is_gate_refused: false,
            ports: &BTreeMap::new(),
            disk: &self.disk,
            runtime: self.has_runtime.then_some(&self.runtime),
            images: &self.images,
            probes: &probes.collect(),
            address: self.address,
            etcd_is_down: self.etcd_is_down && self.plan.etcd.is_some(),
            api: self.api,
            pods: self.has_list.then_some(&self.list),
            node: Some(&self.node),
            evidence: &evidence.collect(),
            faults: &self.faults,
        };
        let mut plan = self.planner.plan(&mut self.records, observed, self.now);
        self.faults.clear();
        for (id, action) in &plan.actions {
            if self.is_writable {
                self.perform_for(id, action);
            } else {
                self.faults.insert(id.clone(), Reason::StoreFailed.because(""));
            }
        }
        plan.actions.splice(..0, self.plan.actions.drain(..));
        plan.decisions.splice(..0, self.plan.decisions.drain(..));
        self.plan = plan;
    }

    pub(super) fn perform(&mut self, action: &Action) {
        self.perform_for(&self.id.clone(), action);
    }

    fn perform_for(&mut self, id: &WorkloadId, action: &Action) {
        match action {
            Action::Activate(revision) => self.disk.manifests.push(OurManifest {
                workload: id.clone(),
                revision: revision.clone(),
                role: self.role,
                shape: self.disk.revisions[id][revision].shape.clone(),
                intact: true,
            }),
            Action::Withdraw(revision) => self.disk.manifests.retain(|m| m.revision != *revision),
            Action::Erase => drop((self.records.remove(id), self.disk.revisions.remove(id))),
            Action::Uninstall => (self.records, self.disk) = <_>::default(),
            Action::Stop { .. } | Action::ForgetExits { .. } => {}
        }
    }

    pub(super) fn pod(&mut self, parent: char) -> &mut ApiPod {
        self.list.pods.iter_mut().find(|pod| pod.uid == parent.to_string()).unwrap()
    }

    pub(super) fn stored(&mut self, digit: char) -> &mut StoredRevision {
        self.disk.revisions.get_mut(&self.id).unwrap().get_mut(&revision(digit)).unwrap()
    }

    pub(super) fn record(&mut self) -> &mut Record {
        self.records.get_mut(&self.id).unwrap()
    }

    pub(super) fn state(&self) -> &'static str {
        self.records.get(&self.id).map_or("erased", |record| record.state.name())
    }

    pub(super) fn active(&self) -> Option<char> {
        self.records[&self.id].state.active()?.as_str().chars().next()
    }

    /// The revisions in the kubelet's folder, of every workload.
    pub(super) fn manifests(&self) -> String {
        self.disk.manifests.iter().map(|manifest| &manifest.revision.as_str()[..1]).collect()
    }

    pub(super) fn kept(&self) -> String {
        self.records[&self.id].revisions.iter().map(|kept| &kept.id.as_str()[..1]).collect()
    }

    pub(super) fn verdict(&self, digit: char) -> &'static str {
        self.records[&self.id].revision(&revision(digit)).map_or("gone", RevisionRecord::verdict)
    }

    pub(super) fn poll(&self) -> Poll {
        self.plan.deadlines.poll().unwrap().0
    }

    pub(super) fn served_by(&self) -> ServedBy {
        self.records[&self.id].status.served_by
    }

    pub(super) fn reason(&self) -> Option<&str> {
        Some(&self.records[&self.id].status.error.as_ref()?.reason)
    }

    pub(super) fn count(&self, kind: DecisionKind) -> usize {
        self.plan.decisions.iter().filter(|decision| decision.kind == kind).count()
    }
}
