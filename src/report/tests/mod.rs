//! A node made of plain values, which each test spoils in one way.

mod publishing;
mod verdict;

use std::rc::Rc;

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::NodeStatus;
use crate::model::{
    Component, Container, ContainerState, Credentials, Hold, Images, Kind, OnDisk, Origin,
    OurManifest, Parent, Progress, Record, Records, RevisionId, Role, Run, RuntimePod, ServedBy,
    Shape, State, StoredRevision, WorkloadId,
};
use crate::plan::{Daemon, Facts};

const OWN: &str = "pod-checkpointer";
const SCHEDULER: &str = "kube-scheduler";

struct Node {
    records: Records,
    disk: OnDisk,
    runtime: Result<Vec<RuntimePod>, &'static str>,
    images: Images,
    holds: Vec<Hold>,
    credentials: Credentials,
    progress: Progress,
    has_daemon: bool,
}

impl Node {
    /// The checkpointer and a self-hosted scheduler, at rest on revision 1.
    fn safe() -> Self {
        let mut node = Self {
            records: Records::new(),
            disk: OnDisk::default(),
            runtime: Ok(Vec::new()),
            images: Images::default(),
            holds: Vec::new(),
            credentials: Credentials::default(),
            progress: Progress { has_pod_list: true, write_fault: None },
            has_daemon: true,
        };
        node.images.sandbox = Some("pause".to_owned());
        node.images.present.insert("pause".to_owned(), true);
        for name in [OWN, SCHEDULER] {
            node.save(name, 1);
            node.record(name).revisions[0].proven = true;
            let status = &mut node.record(name).status;
            (status.served_by, status.active) = (ServedBy::Parent, Some(revision(1)));
            node.run(&format!("{name}-abcde"), name, Origin::Api { opts_in: true });
        }
        node.record(SCHEDULER).role = Role::ControlPlane(Component::Scheduler);
        node.record(OWN).own = true;
        node.record(OWN).state = State::StandingIn { revision: revision(1) };
        node.run("static-copy", OWN, checkpoint(OWN));
        node.disk.manifests.push(OurManifest {
            workload: id(OWN),
            revision: revision(1),
            role: Role::Ordinary,
            shape: Rc::default(),
            intact: true,
        });
        node
    }

    /// Gives the workload's parent a new revision, with the image `<name>:<number>`.
    fn save(&mut self, name: &str, number: u8) {
        let image = format!("{name}:{number}");
        let shape =
            Rc::new(Shape::of(&json!({"spec": {"containers": [{"name": name, "image": image}]}})));
        let stored = StoredRevision { shape, whole: true, ..StoredRevision::default() };
        self.disk.revisions.entry(id(name)).or_default().insert(revision(number), stored);
        self.images.present.insert(image, true);
        self.record(name).assign(&revision(number), now());
        self.credentials.read.insert((id(name), revision(number)));
        let parent = self.parent(name);
        parent.revision = Some(revision(number));
        let (container, sandbox, started_with) =
            (String::new(), String::new(), parent.revision.clone());
        parent.run.get_or_insert(Run { container, sandbox, started_with });
        self.record(name).status.served_by = ServedBy::Parent;
    }

    /// A pod's UID is its name.
    fn run(&mut self, pod: &str, container: &str, origin: Origin) {
        let (id, name, state) = (pod.to_owned(), container.to_owned(), ContainerState::Running);
        self.pods().push(RuntimePod {
            uid: pod.to_owned(),
            name: pod.to_owned(),
            namespace: "kube-system".to_owned(),
            origin,
            sandbox: pod.to_owned(),
            ready: true,
            created: now(),
            containers: vec![Container { id, name, attempt: 0, created: now(), state }],
        });
    }

    fn kill(&mut self, name: &str) {
        self.pods().iter_mut().find(|pod| pod.name == name).unwrap().containers.clear();
    }

    fn pods(&mut self) -> &mut Vec<RuntimePod> {
        self.runtime.as_mut().unwrap()
    }

    fn record(&mut self, name: &str) -> &mut Record {
        self.records.entry(id(name)).or_default()
    }

    fn stored(&mut self, name: &str) -> &mut StoredRevision {
        self.disk.revisions.get_mut(&id(name)).unwrap().get_mut(&revision(1)).unwrap()
    }

    fn parent(&mut self, workload: &str) -> &mut Parent {
        let name = format!("{workload}-abcde");
        let parent = self.record(workload).parents.entry(name.clone());
        parent.or_insert(Parent { name, ..Parent::default() })
    }

    fn status(&self) -> NodeStatus {
        let facts = Facts {
            records: &self.records,
            disk: &self.disk,
            runtime: self.runtime.as_deref().map_err(|why| *why),
            images: &self.images,
            holds: &self.holds,
            credentials: &self.credentials,
            disk_fault: None,
            daemon: if self.has_daemon { Daemon::Answers(&self.progress) } else { Daemon::Absent },
            now: crate::model::Now { instant: std::time::Instant::now(), wall: now() },
        };
        NodeStatus::of("n1", &facts)
    }
}

fn id(name: &str) -> WorkloadId {
    WorkloadId::new("kube-system", Kind::DaemonSet, name).unwrap()
}

fn revision(number: u8) -> RevisionId {
    format!("{number:010}").try_into().unwrap()
}

fn checkpoint(name: &str) -> Origin {
    Origin::Checkpoint { workload: id(name), revision: revision(1) }
}

fn now() -> Timestamp {
    "2030-01-01T00:00:00Z".parse().unwrap()
}
