//! The [`Host`] of a real node.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use futures::future::join_all;
use tokio::sync::Notify;

use super::holder::Holder;
use super::host::{ApiView, Host, Relist, RuntimeQuery, RuntimeView, Wants};
use super::ports::Ports;
use crate::convert::ObjectRef;
use crate::model::{Hold, Now, RevisionId, RuntimePod, Steering, WorkloadId};
use crate::observe::api::{Api, Fetched, TokenOrder};
use crate::observe::cri::{Client, ImageCache, Runtime};
use crate::observe::task::{self, Task};
use crate::observe::{self, EtcdWatch, FaultLog, Probes};
use crate::store::Store;

const IMAGES_AT_REST: Duration = Duration::from_mins(1);
const IMAGES_IN_DOUBT: Duration = Duration::from_secs(2);
/// Of the runtime in one pass, while listeners keep coming and going.
const MOST_LISTS: usize = 3;

pub(crate) struct Machine {
    pub(crate) api: Api,
    wake: Rc<Notify>,
    client: Client,
    runtime: Runtime,
    running: Result<Vec<RuntimePod>, String>,
    image_cache: ImageCache,
    address: Option<IpAddr>,
    holder: Holder,
    probes: Probes,
    ports: Ports,
    /// With the revisions that it was started for.
    etcd: Option<(Vec<RevisionId>, EtcdWatch)>,
    /// By container ID.
    stopping: BTreeMap<String, Task>,
    faults: Rc<RefCell<FaultLog>>,
}

impl Machine {
    /// `wake` is notified of every change that needs no poll to be seen.
    pub(crate) fn new(api: Api, client: Client, wake: Rc<Notify>) -> Self {
        Self {
            runtime: Runtime::new(client.clone()),
            running: Ok(Vec::new()),
            image_cache: ImageCache::default(),
            address: None,
            holder: Holder::new(client.clone(), wake.clone()),
            probes: Probes::new(client.clone(), Some(api.caller()), wake.clone()),
            ports: Ports::default(),
            stopping: BTreeMap::new(),
            faults: Rc::default(),
            etcd: None,
            api,
            wake,
            client,
        }
    }

    pub(crate) fn holds(&self) -> &[Hold] {
        &self.runtime.holds
    }

    /// A stop that is cut short would never come to the kill.
    pub(crate) async fn await_stops(&mut self) {
        join_all(std::mem::take(&mut self.stopping).into_values()).await;
    }

    /// The plan tells whose each listener is by when it came, so the two must be of one moment.
    async fn list(&mut self, query: &RuntimeQuery<'_>) -> Result<Vec<RuntimePod>, String> {
        let mut lists = 0;
        loop {
            let running = self.runtime.pods(|uid| query.pods.contains(uid)).await;
            let running = running.map_err(|error| format!("{error:#}"));
            lists += 1;
            let is_as_before = query.is_at_rest
                && running == self.running
                && self.ports.views.keys().eq(&query.ports);
            if is_as_before || !self.ports.look(&query.ports) || lists == MOST_LISTS {
                return running;
            }
        }
    }

    fn watch_etcd(&mut self, of: Option<&WorkloadId>, store: &Store) {
        let Some((id, record)) = of.and_then(|id| store.records().get_key_value(id)) else {
            return self.etcd = None;
        };
        let revisions: Vec<_> = record.revisions.iter().map(|entry| entry.id.clone()).collect();
        if self.etcd.as_ref().is_none_or(|(known, _)| *known != revisions) {
            let drafts =
                revisions.iter().filter_map(|revision| store.read_draft(id, revision).ok());
            let etcd = EtcdWatch::start(drafts, self.address, self.wake.clone());
            self.etcd = Some((revisions, etcd));
        }
    }

    pub(crate) fn hold_images(&mut self, store: &Store) {
        let running = self.running.as_deref().unwrap_or_default();
        self.holder.keep(store, running, &self.image_cache.images, &self.runtime.holds);
    }
}

impl Host for Machine {
    fn now(&self) -> Now {
        observe::now()
    }

    fn api(&mut self) -> ApiView {
        ApiView {
            pods: self.api.pods(),
            reach: self.api.reach(),
            node: self.api.node(),
            server: self.api.server(),
            evidence: self.api.evidence(),
            is_deletion_refused: self.api.is_deletion_refused(),
            is_gate_refused: self.api.is_gate_refused(),
        }
    }

    fn source(&self, object: &ObjectRef) -> Fetched {
        self.api.source(object)
    }

    fn token(&self, order: &TokenOrder) -> Option<Result<String, String>> {
        self.api.token(order)
    }

    async fn ask_runtime(&mut self, query: RuntimeQuery<'_>) {
        self.address = observe::address::current(query.address);
        let running = self.list(&query).await;
        if let Some(pods) = running.as_ref().ok().filter(|_| running != self.running) {
            self.api.set_local_pods(pods);
            // A container that comes or goes may be the API's.
            self.api.look_now();
        }
        self.running = running;
        if self.running.is_err() {
            return;
        }
        let known_configs = self.image_cache.images.configs.len();
        let max_age = if query.is_at_rest { IMAGES_AT_REST } else { IMAGES_IN_DOUBT };
        self.image_cache.refresh(&self.client, query.images, max_age).await;
        // A save may have been waiting for it.
        if self.image_cache.images.configs.len() > known_configs {
            self.wake.notify_one();
        }
    }

    fn runtime(&self) -> RuntimeView<'_> {
        RuntimeView {
            pods: self.running.as_deref().map_err(String::as_str),
            images: &self.image_cache.images,
            probes: self.probes.results(),
            ports: self.ports.views.clone(),
            etcd_is_down: self.etcd.as_ref().is_some_and(|(_, etcd)| etcd.is_down()),
            address: self.address,
        }
    }

    fn steer(&mut self, ports: BTreeMap<u16, Steering>) {
        if self.ports.steer(ports) {
            self.wake.notify_one();
        }
    }

    async fn stop(&mut self, containers: &[(String, Duration)]) {
        self.stopping.retain(|_, task| !task.is_finished());
        let already = self.stopping.len();
        for (id, grace) in containers.iter().cloned() {
            let (client, wake, faults) =
                (self.client.clone(), self.wake.clone(), self.faults.clone());
            self.stopping.entry(id.clone()).or_insert_with(|| {
                task::spawn(async move {
                    let work = format!("cannot stop container {id}");
                    let stopped = client.stop(&id, grace).await.context(work.clone());
                    if faults.borrow_mut().check(&work, stopped).is_some() {
                        wake.notify_one();
                    }
                })
            });
        }
        if self.stopping.len() > already {
            // There is one thread: let the requests leave before it blocks on the disk.
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    async fn remove_exited(&mut self, pod_uid: &str, container_name: &str) {
        if let Err(error) = self.client.remove_exited(pod_uid, container_name).await {
            tracing::warn!("cannot remove the exited containers of pod {pod_uid}: {error:#}");
        }
    }

    fn follow(&mut self, wants: Wants, store: &Store) {
        self.probes.keep(wants.probes, store.header().address);
        self.watch_etcd(wants.etcd.as_ref(), store);
        self.api.want_sources(wants.sources);
        self.api.want_tokens(wants.tokens);
        self.api.want_evidence(&wants.evidence, |id| store.read_best_draft(id));
        self.api.want_deletion(wants.deletion);
        self.api.want_gates(wants.gates);
        self.api.want_cluster_age(wants.cluster_age);
        self.api.set_doubt(!wants.is_at_rest);
        match wants.relist {
            Some(Relist::Pods) => self.api.relist(),
            Some(Relist::Everything) => self.api.relist_all(),
            None => {}
        }
    }
}
