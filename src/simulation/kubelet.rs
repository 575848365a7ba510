//! The kubelet, with the quirks that a checkpointer has to live with.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::clock::{Clock, MINUTE, SECOND, Time};
use super::cluster::Cluster;
use super::runtime::{Runtime, Sandbox};
use super::workloads::{App, Behaviour, Key, Template};
use crate::model::{
    ContainerState, Digest, Exit, HoldUp, Origin, RevisionId, RuntimePod, keys, pod,
};
use crate::store::MemoryDisk;

pub(super) const MANIFESTS: &str = "/manifests";

#[derive(Clone, Default)]
pub(super) struct Kubelet {
    /// Until it has, it stops no pod, and starts none whose name a removed one has.
    has_seen_api: bool,
    workers: Vec<Worker>,
    api_version: Option<u64>,
}

/// A manifest as the kubelet reads it.
#[derive(Clone, PartialEq)]
pub(super) struct StaticPod {
    pub(super) spec: Spec,
    pub(super) key_file: PathBuf,
    pub(super) bytes: Rc<[u8]>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Spec {
    uid: String,
    name: String,
    pub(super) origin: Origin,
    pub(super) template: Template,
}

#[derive(Clone)]
struct Worker {
    spec: Spec,
    key_file: Option<PathBuf>,
    mounted: Key,
    is_wanted: bool,
    due: Option<Time>,
    stop_at: Option<Time>,
    back_off: Time,
    back_off_ends: Option<Time>,
    hold_up: Option<HoldUp>,
}

/// All that the kubelet touches. There is a cluster only while the API answers.
pub(super) struct Reach<'a> {
    pub(super) cluster: Option<&'a mut Cluster>,
    pub(super) runtime: &'a mut Runtime,
    pub(super) disk: &'a MemoryDisk,
    pub(super) static_pods: &'a [StaticPod],
    pub(super) lost_images: &'a BTreeSet<String>,
    pub(super) clock: &'a Clock,
}

impl StaticPod {
    /// Parses only what is not among the `known`.
    pub(super) fn parse_all(
        files: &BTreeMap<PathBuf, Option<Rc<[u8]>>>,
        known: &[Self],
    ) -> Vec<Self> {
        let ours =
            files.iter().filter(|(path, _)| path.to_string_lossy().contains("/kube-system-"));
        let parse = |bytes: &Rc<[u8]>| {
            known
                .iter()
                .find(|pod| pod.bytes == *bytes)
                .cloned()
                .unwrap_or_else(|| Self::parse(bytes))
        };
        ours.filter_map(|(_, bytes)| bytes.as_ref().map(parse)).collect()
    }

    fn parse(bytes: &Rc<[u8]>) -> Self {
        let manifest: Value = serde_json::from_slice(bytes).expect("promise 3: a manifest is torn");
        let annotation = |key| pod::annotation(&manifest, key).unwrap().to_owned();
        let origin = Origin::Checkpoint {
            workload: annotation(keys::WORKLOAD).parse().unwrap(),
            revision: RevisionId::try_from(annotation(keys::REVISION)).unwrap(),
        };
        let (uid, name) = (Digest::of(bytes).short().to_owned(), pod::name(&manifest).to_owned());
        let folder = pod::text(&manifest["spec"]["volumes"][0]["hostPath"]["path"]);
        let spec = Spec { uid, name, origin, template: Template::of_manifest(&manifest) };
        Self { bytes: bytes.clone(), spec, key_file: Path::new(folder).join("key") }
    }
}

impl Kubelet {
    pub(super) fn hold_up(&self, uid: &str) -> Option<HoldUp> {
        self.workers.iter().find(|worker| worker.spec.uid == uid)?.hold_up.clone()
    }

    pub(super) fn run(&mut self, reach: &mut Reach<'_>) {
        if let Some(cluster) =
            reach.cluster.as_deref().filter(|c| Some(c.version) != self.api_version)
        {
            self.hear_from(cluster);
        }
        self.read_manifests(reach.static_pods);
        for index in 0..self.workers.len() {
            let worker = &self.workers[index];
            let is_blocked = self.workers[..index].iter().any(|w| w.spec.name == worker.spec.name);
            if worker.is_wanted && !is_blocked {
                reach.runtime.version += u64::from(self.workers[index].keep_running(reach));
            }
        }
        if self.has_seen_api {
            self.clean_up(reach);
        }
    }

    /// A pod whose exited container is removed starts at once, unless the kubelet saw it first.
    pub(super) fn forget_exit(
        &mut self,
        uid: &str,
        name: &str,
        runtime: &mut Runtime,
        clock: &Clock,
    ) {
        let Some(sandbox) = runtime.sandbox(uid) else { return };
        sandbox
            .pod
            .containers
            .retain(|container| container.name != name || container.exit().is_none());
        runtime.version += 1;
        let is_unseen = clock.after(0..10) > clock.now;
        if let Some(worker) = self.workers.iter_mut().find(|w| is_unseen && w.spec.uid == uid) {
            (worker.due, worker.back_off_ends) = (Some(clock.after(200..3 * SECOND)), None);
            worker.hold_up = None;
        }
    }

    fn hear_from(&mut self, cluster: &Cluster) {
        (self.has_seen_api, self.api_version) = (true, Some(cluster.version));
        self.workers.iter_mut().filter(|w| w.key_file.is_none()).for_each(|w| w.is_wanted = false);
        for pod in cluster.pods.iter().filter(|pod| !pod.terminating && !pod.failed) {
            let origin = Origin::Api { opts_in: pod.annotated };
            let spec = Spec {
                uid: pod.uid.clone(),
                name: pod.name.clone(),
                origin,
                template: pod.template,
            };
            self.want(&spec, None, cluster.set(pod.template.app).key);
        }
    }

    fn read_manifests(&mut self, static_pods: &[StaticPod]) {
        self.workers.iter_mut().filter(|w| w.key_file.is_some()).for_each(|w| w.is_wanted = false);
        for pod in static_pods {
            self.want(&pod.spec, Some(&pod.key_file), Key::default());
        }
    }

    fn want(&mut self, spec: &Spec, key_file: Option<&PathBuf>, mounted: Key) {
        match self.workers.iter_mut().find(|worker| worker.spec.uid == spec.uid) {
            Some(worker) => worker.is_wanted = true,
            None => self.workers.push(Worker {
                spec: spec.clone(),
                key_file: key_file.cloned(),
                mounted,
                is_wanted: true,
                due: None,
                stop_at: None,
                back_off: 0,
                back_off_ends: None,
                hold_up: None,
            }),
        }
    }

    fn clean_up(&mut self, Reach { cluster, runtime, clock, .. }: &mut Reach<'_>) {
        for worker in self.workers.iter_mut().filter(|worker| !worker.is_wanted) {
            let Template { app, options, .. } = worker.spec.template;
            let has_hook = options.surges && app == App::Apiserver && worker.key_file.is_none();
            let hook = if has_hook { 15 * SECOND } else { 0 };
            worker.stop_at.get_or_insert_with(|| clock.after(30..200) + hook);
        }
        let worker = |uid: &str| self.workers.iter().find(|worker| worker.spec.uid == uid);
        let is_wanted = |uid: &str| worker(uid).is_some_and(|worker| worker.is_wanted);
        let before = runtime.sandboxes.len();
        for sandbox in runtime.sandboxes.iter_mut().filter(|sandbox| !is_wanted(&sandbox.pod.uid)) {
            let worker = worker(&sandbox.pod.uid);
            if worker.and_then(|worker| worker.stop_at).is_some_and(|at| !clock.has_reached(at)) {
                continue;
            }
            let grace = if worker.is_some() { 30 * SECOND } else { SECOND };
            runtime.version += u64::from(sandbox.terminate(grace, clock));
        }
        let ended = |sandbox: &Sandbox| sandbox.main().and_then(crate::model::Container::exit);
        let lingers = |sandbox: &Sandbox| {
            let age = ended(sandbox).map(|exit| clock.wall().duration_since(exit.at).as_millis());
            let left =
                age.and_then(|age| Time::try_from(1000 - age).ok()).filter(|left| *left <= SECOND);
            left.is_some_and(|left| !clock.has_reached(clock.now + left))
        };
        runtime.sandboxes.retain(|s| is_wanted(&s.pod.uid) || s.process.is_some() || lingers(s));
        runtime.version += u64::from(runtime.sandboxes.len() != before);

        let is_there = |uid: &str| runtime.sandboxes.iter().any(|sandbox| sandbox.pod.uid == uid);
        self.workers.retain(|worker| worker.is_wanted || is_there(&worker.spec.uid));
        if let Some(cluster) = cluster {
            let before = cluster.pods.len();
            cluster.pods.retain(|pod| !pod.terminating || is_there(&pod.uid));
            cluster.version += u64::from(cluster.pods.len() != before);
        }
    }
}

impl Worker {
    /// Returns whether anything changed.
    fn keep_running(&mut self, reach: &mut Reach<'_>) -> bool {
        let clock = reach.clock;
        let set = reach.cluster.as_deref().map(|cluster| cluster.set(self.spec.template.app));
        if let Some(set) = set
            .filter(|set| set.key != self.mounted && clock.has_reached(set.key_changed.0 + MINUTE))
        {
            self.mounted = set.key;
        }
        let sandbox = reach.runtime.sandbox(&self.spec.uid);
        if let Some(process) = sandbox.as_ref().and_then(|sandbox| sandbox.process.as_ref()) {
            if clock.now > process.started + 10 * MINUTE {
                self.back_off = 0;
            }
            return false;
        }
        let Some(sandbox) = sandbox.filter(|sandbox| sandbox.pod.ready) else {
            // A parent's volumes need the API.
            let can_mount = self.key_file.is_some() || set.is_some();
            if !can_mount || !self.is_due(clock, || clock.after(200..900)) {
                return false;
            }
            self.mounted = set.map_or(self.mounted, |set| set.key);
            self.create_sandbox(reach.runtime, clock);
            return true;
        };
        let template = self.spec.template;
        if template.behaviour == Behaviour::NoImage || reach.lost_images.contains(&template.image())
        {
            // The pull takes a while to fail, and status says nothing meanwhile.
            let has_failed =
                self.hold_up.is_none() && self.is_due(clock, || clock.after(SECOND..3 * SECOND));
            return has_failed
                && self.hold_up.replace(HoldUp::Stuck("ErrImagePull".to_owned())).is_none();
        }
        if template.options.has_init
            && sandbox.main().is_none()
            && !self.has_run_init(sandbox, clock)
        {
            return false;
        }

        let is_restart = sandbox.main().is_some();
        if let Some(last) = sandbox.main().filter(|_| self.back_off > 0) {
            let delay = Duration::from_millis(self.back_off);
            self.hold_up = Some(HoldUp::BackOff { delay, attempt: last.attempt });
        }
        let delay = match (is_restart, self.back_off) {
            (false, _) => 30..150,
            (true, 0) => 500..2 * SECOND,
            (true, back_off) => back_off..back_off + 12 * SECOND,
        };
        if self.due.is_none() && is_restart && self.back_off > 0 {
            self.back_off_ends = Some(clock.now + self.back_off - SECOND / 2);
        }
        if !self.is_due(clock, || clock.after(delay)) {
            // Passes thin out while nothing changes, and the plan must be asked at this moment.
            return self.back_off_ends.take_if(|end| clock.has_reached(*end)).is_some();
        }
        if is_restart {
            self.back_off = (self.back_off * 2).clamp(10 * SECOND, 5 * MINUTE);
        }
        let has_key = template.app != App::Checkpointer;
        let stored = self.key_file.as_ref().filter(|_| has_key).map(|file| {
            let bytes = reach.disk.tree(file).remove(file).flatten();
            let bytes = bytes.expect("promise 3: a manifest names a file that is gone");
            serde_json::from_slice(&bytes).expect("promise 3: a manifest names a torn file")
        });
        self.hold_up = None;
        sandbox.start(stored.or(has_key.then_some(self.mounted)).unwrap_or_default(), clock);
        true
    }

    fn has_run_init(&mut self, sandbox: &mut Sandbox, clock: &Clock) -> bool {
        if sandbox.pod.containers[0].state == ContainerState::Running {
            if !self.is_due(clock, || clock.after(3 * SECOND..8 * SECOND)) {
                return false;
            }
            sandbox.set_state(ContainerState::Exited(Exit {
                at: clock.wall(),
                code: 0,
                out_of_memory: false,
            }));
        }
        true
    }

    fn create_sandbox(&mut self, runtime: &mut Runtime, clock: &Clock) {
        // After a reboot the first start counts as a restart, so there is only one quick try.
        let is_after_reboot =
            runtime.sandbox(&self.spec.uid).is_some_and(|old| old.main().is_some());
        if is_after_reboot {
            self.back_off = 10 * SECOND;
        }
        runtime.sandboxes.retain(|old| old.pod.uid != self.spec.uid);
        let Spec { uid, name, origin, template } = self.spec.clone();
        let (namespace, created) = ("kube-system".to_owned(), clock.wall());
        let sandbox = format!("s{}", clock.serial());
        let pod = RuntimePod {
            uid,
            name,
            namespace,
            origin,
            sandbox,
            ready: true,
            created,
            containers: vec![],
        };
        let mut sandbox = Sandbox { pod, template, process: None, is_after_reboot };
        if template.options.has_companion {
            sandbox.add("companion", ContainerState::Running, clock);
        }
        if template.options.has_init {
            sandbox.add("init", ContainerState::Running, clock);
        }
        runtime.sandboxes.push(sandbox);
    }

    fn is_due(&mut self, clock: &Clock, when: impl FnOnce() -> Time) -> bool {
        let due = *self.due.get_or_insert_with(when);
        self.due.take_if(|_| clock.has_reached(due)).is_some()
    }
}
