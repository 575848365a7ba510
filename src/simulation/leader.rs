//! The daemon's loop around the real plan and the real store, fed from the model.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::clock::{SECOND, Time};
use super::cluster::{Cluster, Pod};
use super::kubelet::MANIFESTS;
use super::workloads::{App, Behaviour, Key, ROLE_LABEL};
use super::world::World;
use crate::model::{
    ApiNode, ApiPod, Observed, PodList, Problem, Reach, Record, Records, RevisionId, Saved,
    WorkloadId,
};
use crate::plan::{Deadlines, Identity, Plan, Planner, Settings};
use crate::store::{Layout, MemoryDisk, Outcome, Store};

pub(super) const GRACE: Time = 20 * SECOND;
pub(super) const TRIAL: Time = 20 * SECOND;
pub(super) const HANDOVER_TIMEOUT: Time = 30 * SECOND;

pub(super) struct Leader {
    pub(super) identity: Identity,
    pub(super) store: Store,
    pub(super) records: Records,
    planner: Planner,
    started: Time,
    /// What the watches have delivered, and when it was listed.
    view: Option<(Time, Cluster)>,
    relist: bool,
    /// By pod UID.
    saved: BTreeMap<String, (Key, RevisionId)>,
    probed: Vec<String>,
    wants_evidence: BTreeSet<WorkloadId>,
    faults: BTreeMap<WorkloadId, Problem>,
    pub(super) deadlines: Deadlines,
}

pub(super) fn layout() -> Layout {
    Layout { store: "/store".into(), manifests: MANIFESTS.into() }
}

/// With a salt from the seed. Revisions' names decide the order of manifests, and a run must replay.
pub(super) fn create_store(disk: &Rc<MemoryDisk>, seed: u64) {
    let mut store = Store::open_on(disk.clone(), layout()).unwrap();
    store.prepare("node").unwrap();
    let mut header = serde_json::to_value(store.header()).unwrap();
    header["salt"] = seed.to_string().into();
    store.write_header(serde_json::from_value(header).unwrap()).unwrap();
}

impl Leader {
    pub(super) fn start(identity: Identity, disk: &Rc<MemoryDisk>, now: Time) -> Option<Self> {
        let mut store = Store::open_on(disk.clone(), layout()).ok()?;
        assert_eq!(store.take_damage(), [""; 0], "promise 3: the store is damaged");
        store.prepare("node").ok()?;
        let settings = Settings {
            grace_period: Duration::from_millis(GRACE),
            trial_period: Duration::from_millis(TRIAL),
            handover_timeout: Duration::from_millis(HANDOVER_TIMEOUT),
            identity: identity.clone(),
        };
        Some(Self {
            identity,
            records: store.records().clone(),
            store,
            planner: Planner::new(settings),
            started: now,
            view: None,
            relist: false,
            saved: BTreeMap::new(),
            probed: Vec::new(),
            wants_evidence: BTreeSet::new(),
            faults: BTreeMap::new(),
            deadlines: Deadlines::default(),
        })
    }

    /// Observes and plans. The caller checks the plan before [`Self::apply`].
    pub(super) fn plan(&mut self, world: &World) -> Plan {
        let clock = &world.clock;
        let _stale_if_unreadable = self.store.refresh();
        let api = match world.api_answers() {
            _ if clock.now == self.started => Reach::Unknown,
            true => Reach::Answers,
            false => Reach::Away,
        };
        self.watch(world, api);
        self.save(world);
        let list = self.view.as_ref().map(|(at, cluster)| PodList {
            listed_at: clock.instant(*at),
            namespaces: None,
            pods: cluster.pods.iter().map(|pod| self.api_pod(pod, cluster, world)).collect(),
        });
        let label = world.cluster.is_master.then(|| (ROLE_LABEL.into(), String::new()));
        let node = ApiNode {
            name: "node".to_owned(),
            uid: Some(world.cluster.node_uid.to_string()),
            labels: label.into_iter().collect(),
            cluster_created: Some(world.cluster.created),
        };
        let evidence = self.wants_evidence.iter();
        let evidence = evidence.filter_map(|id| Some((id.clone(), world.evidence(App::of(id))?)));

        let running: Vec<_> =
            world.runtime.sandboxes.iter().map(|sandbox| sandbox.pod.clone()).collect();
        let stored =
            self.store.on_disk().revisions.values().flat_map(BTreeMap::values).map(|r| &r.shape);
        let shapes = stored.chain(list.iter().flat_map(|list| &list.pods).map(|pod| &pod.shape));
        let is_present =
            |image: &str| !image.contains("absent") && !world.lost_images.contains(image);
        let images = shapes
            .flat_map(|shape| shape.images())
            .map(|i| (i.to_owned(), is_present(i)))
            .collect();
        let probes = world.runtime.sandboxes.iter().filter_map(|sandbox| {
            let id = &sandbox.main().filter(|main| self.probed.contains(&main.id))?.id;
            let passes = if sandbox.template.options.on_pod_network {
                sandbox.process.as_ref()?.serves
            } else {
                world.runtime.answers(sandbox.template.app)
            };
            Some((id.clone(), passes))
        });
        let observed = Observed {
            disk: self.store.on_disk(),
            runtime: clock.has_reached(world.outages.runtime).then_some(&running),
            images: &images,
            probes: &probes.collect(),
            address: None,
            api,
            pods: list.as_ref(),
            node: Some(&node),
            evidence: &evidence.collect(),
            faults: &self.faults,
        };
        self.planner.plan(&mut self.records, observed, clock.for_plan())
    }

    pub(super) fn record(&self, app: App) -> Option<&Record> {
        self.records.iter().find_map(|(id, record)| (App::of(id) == app).then_some(record))
    }

    pub(super) fn has_proven(&self, app: App) -> bool {
        self.record(app).is_some_and(|record| record.revisions.iter().any(|r| r.proven))
    }

    /// Returns whether the plan has asked for a new list or probe, whose answer will wake it.
    pub(super) fn apply(&mut self, plan: Plan) -> (Outcome, bool) {
        let mut outcome = self.store.apply(&plan.actions, &mut self.records);
        self.store.commit_all(&self.records, &mut outcome);
        self.faults.clone_from(&outcome.faults);
        let has_asked =
            (plan.relist && !self.relist) || plan.probes.keys().any(|id| !self.probed.contains(id));
        (self.deadlines, self.relist) = (plan.deadlines, plan.relist);
        self.wants_evidence = plan.evidence;
        self.probed = plan.probes.into_keys().collect();
        (outcome, has_asked)
    }

    fn watch(&mut self, world: &World, api: Reach) {
        let clock = &world.clock;
        match &mut self.view {
            _ if api != Reach::Answers || !clock.has_reached(world.outages.list) => {
                self.view = None;
            }
            Some((_, seen)) if !self.relist => {
                if clock.has_reached(world.outages.watch) && seen.version != world.cluster.version {
                    *seen = world.cluster.clone();
                }
            }
            _ => self.view = Some((clock.now, world.cluster.clone())),
        }
    }

    fn save(&mut self, world: &World) {
        let Some((_, cluster)) = &self.view else { return };
        for pod in App::ALL.into_iter().filter_map(|app| cluster.pod(app)) {
            let key = cluster.set(pod.template.app).key;
            let draft = pod.template.converted(key).0;
            let id = &draft.snapshot.workload;
            let is_saved = self
                .saved
                .get(&pod.uid)
                .is_some_and(|(k, r)| *k == key && self.store.is_whole(id, r));
            let is_unwanted = self.planner.is_uninstalling() && !draft.snapshot.role.is_essential();
            if is_saved || !pod.annotated || pod.failed || is_unwanted {
                continue;
            }
            let record = self.records.entry(id.clone()).or_default();
            if record.revisions.is_empty() {
                record.role = draft.snapshot.role;
            }
            match self.store.save(&draft, record, world.clock.wall()) {
                Ok(revision) => drop(self.saved.insert(pod.uid.clone(), (key, revision))),
                Err(_) => drop(self.saved.remove(&pod.uid)),
            }
        }
    }

    fn api_pod(&self, pod: &Pod, cluster: &Cluster, world: &World) -> ApiPod {
        let set = cluster.set(pod.template.app);
        let (draft, shape) = pod.template.converted(set.key);
        let saved = self.saved.get(&pod.uid).filter(|(key, _)| *key == set.key && !pod.terminating);
        ApiPod {
            workload: draft.snapshot.workload.clone(),
            uid: pod.uid.clone(),
            name: pod.name.clone(),
            created: pod.created,
            opts_in: pod.annotated,
            terminating: pod.terminating,
            terminal: pod.failed,
            role: draft.snapshot.role,
            shape,
            node_selector: (pod.template.app != App::Checkpointer)
                .then(|| (ROLE_LABEL.to_owned(), String::new()))
                .into_iter()
                .collect(),
            hold_up: world.kubelet.as_ref().and_then(|kubelet| kubelet.hold_up(&pod.uid)),
            saved: saved.map(|(_, revision)| Saved {
                revision: Some(revision.clone()),
                data_changed: (pod.template.app != App::Checkpointer).then_some(set.key_changed.1),
                fault: None,
            }),
        }
    }

    /// Whether a revision would serve, by what is in its files.
    pub(super) fn is_truly_good(&self, id: &WorkloadId, revision: &RevisionId) -> bool {
        let draft = self.store.read_draft(id, revision).expect("promise 4: the way back is gone");
        let key =
            draft.contents.values().next().map(|bytes| serde_json::from_slice(bytes).unwrap());
        let key: Key = key.unwrap_or_default();
        let template = super::workloads::Template::of_manifest(&draft.snapshot.pod);
        template.behaviour == Behaviour::Good && !key.ruined
    }
}
