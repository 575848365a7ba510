//! The model, as the real pass sees and changes it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::clock::Time;
use super::cluster::{Cluster, Pod};
use super::node::Node;
use super::workloads::{App, Key, ROLE_LABEL};
use crate::convert::ObjectRef;
use crate::daemon::{ApiView, Host, Relist, RuntimeQuery, RuntimeView, Wants};
use crate::model::{
    ApiNode, Digest, Gate, HoldUp, Images, Now, PortView, ProbeResult, ProbeTarget, Reach,
    RuntimePod, Steering, WorkloadId,
};
use crate::observe::api::{self, Fetched, Pods, Source, TokenOrder};
use crate::store::Store;

/// What one leader has heard, and asked to hear of.
#[derive(Default)]
pub(super) struct Watches {
    /// When the first look at the API was sent.
    started: Option<Time>,
    /// What the watches have delivered, and when it was listed.
    view: Option<(Time, Cluster)>,
    relist: Option<Relist>,
    sources: BTreeSet<ObjectRef>,
    evidence: BTreeSet<WorkloadId>,
    probed: BTreeMap<String, ProbeTarget>,
    /// The last result of each.
    results: BTreeMap<String, ProbeResult>,
    ports: BTreeMap<u16, PortView>,
    asks_etcd: bool,
    asks_deletion: bool,
    /// By UID. Reading a pod is dear, so it is done only when that has changed.
    pods: BTreeMap<String, (Pod, Rc<api::Pod>)>,
    /// Likewise, by value and time of change.
    secrets: RefCell<BTreeMap<(Key, Time), Rc<Source>>>,
    pub(super) running: Option<Vec<RuntimePod>>,
    pub(super) images: Images,
    /// The last pass asked for something new, whose answer will wake the leader.
    pub(super) has_asked: bool,
}

pub(super) struct ModelHost<'a> {
    pub(super) node: &'a mut Node,
    pub(super) watches: &'a mut Watches,
}

impl Host for ModelHost<'_> {
    fn now(&self) -> Now {
        self.node.clock.for_plan()
    }

    fn api(&mut self) -> ApiView {
        let (node, now) = (&*self.node, self.node.clock.now);
        let reach = match node.api_answers() {
            _ if *self.watches.started.get_or_insert(now) == now => Reach::Unknown,
            true => Reach::Answers,
            false => Reach::Away,
        };
        self.watches.deliver(node, reach);
        let label = node.cluster.is_master.then(|| (ROLE_LABEL.into(), String::new()));
        let evidence = self.watches.evidence.iter();
        let evidence = evidence.filter_map(|id| Some((id.clone(), node.evidence(App::of(id))?)));
        ApiView {
            reach,
            node: Some(ApiNode {
                name: "node".to_owned(),
                uid: Some(node.cluster.node_uid.to_string()),
                labels: label.into_iter().collect(),
                cluster_created: Some(node.cluster.created),
                is_shutting_down: false,
            }),
            server: None,
            evidence: evidence.collect(),
            is_deletion_refused: self.watches.asks_deletion && node.refuses_deletion,
            is_gate_refused: false,
            pods: self.watches.list(node),
        }
    }

    fn source(&self, object: &ObjectRef) -> Fetched {
        let view = self.watches.view.as_ref().filter(|_| self.watches.sources.contains(object));
        let Some((_, cluster)) = view else { return Fetched::Unknown(None) };
        let set = cluster.set(App::named(&object.name));
        let read = || {
            let (json, data_changed) = (set.key.secret(), Some(set.key_changed.1));
            let fingerprint = Digest::of(format!("{:?}", (set.key, set.key_changed.0)).as_bytes());
            Rc::new(Source { json, fingerprint, data_changed })
        };
        let mut secrets = self.watches.secrets.borrow_mut();
        Fetched::Found(secrets.entry((set.key, set.key_changed.0)).or_insert_with(read).clone())
    }

    fn token(&self, _: &TokenOrder) -> Option<Result<String, String>> {
        unreachable!("no pod of the model mounts a token")
    }

    async fn ask_runtime(&mut self, query: RuntimeQuery<'_>) {
        let pods = self.node.runtime.sandboxes.iter().map(|sandbox| sandbox.pod.clone());
        self.watches.running = self.node.runtime_answers().then(|| pods.collect());
        let has = |image: &str| !image.contains("absent") && !self.node.lost_images.contains(image);
        self.watches.images.present =
            query.images.keys().map(|i| ((*i).to_owned(), has(i))).collect();
        let view = |port| PortView {
            sockets: self.node.sockets(port),
            fault: self.node.refuses_steering.then(|| "the kernel refuses".to_owned()),
            ..PortView::default()
        };
        self.watches.ports = query.ports.iter().map(|port| (*port, view(*port))).collect();
        self.watches.results = self.watches.probe(self.node);
    }

    fn runtime(&self) -> RuntimeView<'_> {
        let watches = &*self.watches;
        RuntimeView {
            pods: watches.running.as_deref().ok_or("it is down"),
            images: &watches.images,
            probes: watches.results.clone(),
            ports: watches.ports.clone(),
            etcd_is_down: watches.asks_etcd
                && !self.node.clock.has_reached(self.node.outages.etcd)
                && !self.node.cluster.set(App::Apiserver).template.options.hides_etcd,
            address: None,
        }
    }

    fn steer(&mut self, ports: BTreeMap<u16, Steering>) {
        for (number, Steering { sockets, clients, loopback }) in ports {
            assert_eq!(sockets, self.node.sockets(number));
            // Its record of the listeners is stale, and it has yet to hear from a probe.
            let is_blind = self.node.outages.disk.is_some() && self.watches.probed.is_empty();
            let runtime = &mut self.node.runtime;
            let (app, program) = (App::with_port(number), Some((clients, loopback)));
            let has_answered = runtime.answers(app);
            let earlier = std::mem::replace(&mut runtime.ports[app as usize].program, program);
            runtime.version += u64::from(earlier != program);
            assert!(
                runtime.answers(app) || !has_answered || is_blind,
                "promise 14: clients go to a bad copy, from {earlier:?} in {:?}",
                runtime.ports[app as usize]
            );
        }
    }

    async fn stop(&mut self, containers: &[(String, Duration)]) {
        let answers = self.node.runtime_answers();
        let Node { runtime, clock, .. } = self.node;
        for (container, grace) in containers.iter().filter(|_| answers) {
            let grace = Time::try_from(grace.as_millis()).unwrap();
            let stopped = runtime.by_container(container).map(|s| s.terminate(grace, clock));
            runtime.version += u64::from(stopped == Some(true));
        }
        runtime.follow_ports();
    }

    async fn remove_exited(&mut self, pod_uid: &str, container_name: &str) {
        let answers = self.node.runtime_answers();
        if let Node { kubelet: Some(kubelet), runtime, clock, .. } = self.node
            && answers
        {
            kubelet.forget_exit(pod_uid, container_name, runtime, clock);
        }
    }

    fn follow(&mut self, wants: Wants, _: &Store) {
        let watches = &mut *self.watches;
        watches.has_asked = wants.relist.is_some()
            || !wants.evidence.is_subset(&watches.evidence)
            || !wants.sources.is_subset(&watches.sources)
            || wants.probes.iter().any(|(id, target)| watches.probed.get(id) != Some(target));
        (watches.relist, watches.sources, watches.evidence) =
            (wants.relist, wants.sources, wants.evidence);
        watches.has_asked |= wants.etcd.is_some() && !watches.asks_etcd;
        watches.asks_etcd = wants.etcd.is_some();
        watches.has_asked |= wants.deletion.is_some() && !watches.asks_deletion;
        watches.asks_deletion = wants.deletion.is_some();
        if let Some(pod) = wants.deletion
            && self.node.api_answers()
            && !self.node.refuses_deletion
            && self.node.cluster.pod(App::Checkpointer).is_some_and(|it| it.uid == pod.uid)
        {
            self.node.cluster.delete_pods(App::Checkpointer);
        }
        watches.probed = wants.probes;
        for (pod, gate) in wants.gates {
            self.node.set_gate(&pod.uid, gate == Gate::Open);
        }
    }
}

impl Watches {
    fn probe(&self, node: &Node) -> BTreeMap<String, ProbeResult> {
        let results = node.runtime.sandboxes.iter().filter_map(|sandbox| {
            let (id, target) = self.probed.get_key_value(&sandbox.main()?.id)?;
            let result = match &target.listener {
                _ if !node.clock.has_reached(node.outages.probes) => *self.results.get(id)?,
                _ if sandbox.template.options.on_pod_network => {
                    let serves = sandbox.process.as_ref()?.serves;
                    if serves { ProbeResult::Passes } else { ProbeResult::Fails }
                }
                Some(it) if it.sockets != node.sockets(it.port) => *self.results.get(id)?,
                it => node.runtime.probe(sandbox.template.app, it.as_ref().map(|it| it.index)),
            };
            Some((id.clone(), result))
        });
        results.collect()
    }

    fn deliver(&mut self, Node { clock, cluster, outages, .. }: &Node, reach: Reach) {
        let relists = self.relist.take().is_some();
        match &mut self.view {
            _ if reach != Reach::Answers || !clock.has_reached(outages.list) => self.view = None,
            Some((_, seen)) if !relists => {
                if clock.has_reached(outages.watch) && seen.version != cluster.version {
                    *seen = cluster.clone();
                }
            }
            _ => self.view = Some((clock.now, cluster.clone())),
        }
    }

    fn list(&mut self, node: &Node) -> Option<Pods> {
        let (at, cluster) = self.view.as_ref()?;
        self.pods.retain(|uid, _| cluster.pods.iter().any(|pod| pod.uid == *uid));
        for pod in &cluster.pods {
            let hold_up = node.kubelet.as_ref().and_then(|kubelet| kubelet.hold_up(&pod.uid));
            let known = self.pods.get(&pod.uid);
            if !known.is_some_and(|(was, read)| was == pod && read.summary.hold_up == hold_up) {
                self.pods.insert(pod.uid.clone(), (pod.clone(), Rc::new(read(pod, hold_up))));
            }
        }
        let items = self.pods.values().map(|(_, pod)| pod.clone()).collect();
        Some(Pods { listed_at: node.clock.instant(*at), namespaces: None, items })
    }
}

fn read(pod: &Pod, hold_up: Option<HoldUp>) -> api::Pod {
    let json = pod.template.listed(&pod.name, &pod.uid, pod.annotated);
    let mut read = api::Pod::digest(serde_json::from_value(json).unwrap()).unwrap();
    let summary = &mut read.summary;
    (summary.created, summary.hold_up) = (pod.created, hold_up);
    (summary.terminating, summary.terminal) = (pod.terminating, pod.failed);
    summary.gate = summary.gate.map(|_| if pod.is_gate_open { Gate::Open } else { Gate::Closed });
    read
}
