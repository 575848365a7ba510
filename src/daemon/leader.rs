//! The one loop: gather observations, call the plan, apply its actions.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Notify;

use super::Config;
use super::holder::Holder;
use super::housekeeping::Housekeeping;
use super::own_apiserver::OwnApiserver;
use super::pods::Admission;
use super::saver::{SaveContext, Saver};
use super::writers::{Write, Writers};
use crate::commands::adoption::Adoption;
use crate::model::{
    Action, Decision, Observed, Problem, Records, RuntimePod, State, WorkloadId, pod,
};
use crate::observe;
use crate::observe::api::{Api, Pods};
use crate::observe::cri::{ImageCache, Runtime};
use crate::observe::task::{self, Task};
use crate::observe::{Probes, cri};
use crate::plan::{Deadlines, Planner};
use crate::report::{Pass, Reporter};
use crate::store::Store;

const IMAGES_AT_REST: Duration = Duration::from_mins(1);
const IMAGES_IN_DOUBT: Duration = Duration::from_secs(2);

/// Exists only while this copy holds the lock.
pub(crate) struct Leader<'a> {
    config: &'a Config,
    store: Store,
    records: Records,
    planner: Planner,
    wake: Rc<Notify>,
    api: Api,
    client: cri::Client,
    runtime: Runtime,
    /// As of the last pass. `Err` says why the runtime did not answer.
    running: Result<Vec<RuntimePod>, String>,
    image_cache: ImageCache,
    holder: Holder,
    probes: Probes,
    admission: Admission,
    saver: Saver,
    own_apiserver: OwnApiserver,
    writers: Writers,
    housekeeping: Housekeeping,
    adoption: Adoption,
    faults: BTreeMap<WorkloadId, Problem>,
    /// By container ID.
    stopping: BTreeMap<String, Task>,
    deadlines: Deadlines,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Progress {
    Leading,
    Uninstalled,
}

impl<'a> Leader<'a> {
    pub(crate) fn start(config: &'a Config) -> Result<Self> {
        let mut store = Store::open(config.layout.clone())?;
        store.prepare(&config.node_name)?;
        let (wake, client) = (Rc::new(Notify::new()), cri::Client::new(config.runtime.clone()));
        let namespaces = config.namespaces.clone();
        let mut records = store.records().clone();
        // Version 0.1.0 keeps the Node's UID in the header alone, which is about to be overwritten.
        for record in records.values_mut().filter(|record| record.node_uid.is_none()) {
            record.node_uid.clone_from(&store.header().cluster.node_uid);
        }
        Ok(Self {
            config,
            records,
            planner: Planner::new(config.settings.clone()),
            api: Api::start(
                config.kubeconfig.clone(),
                &config.node_name,
                namespaces.clone(),
                wake.clone(),
            ),
            runtime: Runtime::new(client.clone()),
            running: Ok(Vec::new()),
            image_cache: ImageCache::default(),
            holder: Holder::new(client.clone(), wake.clone()),
            probes: Probes::new(client.clone(), wake.clone()),
            admission: Admission::new(namespaces),
            saver: Saver::default(),
            own_apiserver: OwnApiserver::default(),
            writers: Writers::new(config.layout.clone(), wake.clone()),
            housekeeping: Housekeeping::new(&store),
            adoption: Adoption::new(&store),
            faults: BTreeMap::new(),
            stopping: BTreeMap::new(),
            deadlines: Deadlines::default(),
            store,
            wake,
            client,
        })
    }

    pub(crate) async fn pass(&mut self, reporter: &mut Reporter) -> Progress {
        let refreshed = self.store.refresh();
        self.housekeeping.attempt(refreshed);
        if !self.housekeeping.claim(&mut self.store, &mut self.records, &self.api) {
            return Progress::Leading;
        }
        let pods = self.api.pods();
        self.housekeeping.keep(
            &mut self.store,
            &self.records,
            &self.api,
            pods.as_ref(),
            self.config,
        );
        self.adoption.import(&mut self.store, &mut self.records, self.api.reach(), pods.as_ref());
        let mut decisions = Vec::new();
        self.save(pods.as_ref(), &mut decisions);
        self.observe_runtime(pods.as_ref()).await;
        if let (Some(pods), Ok(running)) = (&pods, &self.running)
            && self.admission.finds_unlisted(pods, running)
        {
            self.api.relist_all();
        }

        // The API may have gone away while the runtime was answering.
        let list = pods.filter(|_| self.api.pods().is_some());
        let list = list.map(|pods| self.admission.for_plan(&pods, &self.saver));
        let (probes, node) = (self.probes.results(), self.api.node());
        let observed = Observed {
            disk: self.store.on_disk(),
            runtime: self.running.as_deref().ok(),
            images: &self.image_cache.images.present,
            probes: &probes,
            address: observe::address::current(self.store.header().address),
            api: self.api.reach(),
            pods: list.as_ref(),
            node: node.as_ref(),
            evidence: &self.api.evidence(),
            faults: &self.faults,
        };
        let now = super::now();
        let plan = self.planner.plan(&mut self.records, observed, now);

        if plan.actions.iter().any(|(_, action)| *action == Action::Uninstall) {
            reporter.leave_node().await;
        }
        for (id, action) in &plan.actions {
            if matches!(action, Action::Erase | Action::Uninstall) {
                self.writers.cancel(id);
            }
        }
        let mut outcome = self.store.apply(&plan.actions, &mut self.records);
        self.stop(std::mem::take(&mut outcome.stops)).await;
        for (pod, name) in &outcome.exits {
            if let Err(error) = self.client.remove_exited(pod, name).await {
                tracing::warn!("cannot remove the exited containers of pod {pod}: {error:#}");
            }
        }
        self.store.write_records(&self.records, &mut outcome);
        self.remove_unlisted();
        self.probes.keep(plan.probes, self.store.header().address);
        self.api.want_evidence(&plan.evidence, |id| self.store.read_best_draft(id));
        self.api.want_cluster_age(plan.asks_cluster_age);
        let running = self.running.as_deref().unwrap_or_default();
        self.adoption.finish(&self.store, &self.records, running);
        // At boot and in a handover the runtime has more urgent work.
        if !plan.deadlines.awaits_port_race() && list.is_some() {
            self.holder.keep(&self.store, running, &self.image_cache.images, &self.runtime.holds);
        }
        self.deadlines = plan.deadlines;
        self.api.set_doubt(!self.deadlines.is_at_rest());
        if plan.relist {
            self.api.relist();
        }

        decisions.extend(plan.decisions.into_iter().filter(|d| d.holds(&self.records)));
        reporter.report(&Pass {
            decisions: &decisions,
            faults: &outcome.faults,
            has_uninstalled: outcome.uninstalled,
            records: &self.records,
            store: &self.store,
            api: &self.api,
            has_pod_list: list.is_some(),
            runtime: self.running.as_deref().map_err(String::as_str),
            images: &self.image_cache.images,
            holds: &self.runtime.holds,
        });
        self.faults = outcome.faults;
        if outcome.uninstalled { Progress::Uninstalled } else { Progress::Leading }
    }

    /// Waits until something changes, or the next pass is due.
    pub(crate) async fn pause(&self) {
        let now = std::time::Instant::now();
        // However long a pass took, the runtime and the background tasks get a moment before the next.
        let due = self.deadlines.earliest().map_or(now + Duration::from_millis(250), |(_, at)| {
            at.max(now + Duration::from_millis(10))
        });
        let _woken = tokio::time::timeout_at(due.into(), self.wake.notified()).await;
    }

    /// Timers do not pass to the next leader, and a race is lost in less time than that takes.
    pub(super) fn is_mid_handover(&self) -> bool {
        self.deadlines.awaits_port_race()
            || self.records.values().any(|record| record.state == State::HandingOver)
    }

    fn save(&mut self, pods: Option<&Pods>, decisions: &mut Vec<Decision>) {
        // An apiserver that is starting needs the CPU, and its etcd the disk.
        self.writers.pause(|id| {
            pods.is_none() && self.records.get(id).is_some_and(|record| !record.role.is_essential())
        });
        let finished = self.writers.take_finished();
        let mut context = SaveContext {
            api: &mut self.api,
            store: &mut self.store,
            writers: &mut self.writers,
            records: &mut self.records,
            images: &self.image_cache.images.configs,
            identity: &self.config.settings.identity,
            own_apiserver: &mut self.own_apiserver,
            decisions,
        };
        for (id, (write, outcome)) in finished {
            match write {
                Write::Save(save) => self.saver.finish(&id, outcome.map(|()| *save), &mut context),
                Write::Removal(removal) => {
                    let removed = outcome.and_then(|()| context.store.finish_removal(removal));
                    self.housekeeping.attempt(removed);
                }
            }
        }
        let Some(pods) = pods else { return };
        self.admission.recognise(&self.config.settings.identity, pods, context.records);
        self.admission.warn(pods, context.decisions);
        let mut parents = self.admission.parents(pods);
        if self.planner.is_uninstalling() {
            parents.retain(|_, parent| parent.summary.role.is_essential());
        }
        if self.saver.save(parents, &mut context) {
            self.wake.notify_one();
        }
    }

    fn remove_unlisted(&mut self) {
        for id in self.records.keys() {
            if !self.writers.is_busy(id)
                && let Some(Some(removal)) = self.housekeeping.attempt(self.store.begin_removal(id))
            {
                self.housekeeping.attempt(self.writers.start(id, Write::Removal(removal)));
            }
        }
    }

    async fn observe_runtime(&mut self, pods: Option<&Pods>) {
        let listed = || pods.into_iter().flat_map(|list| &list.items);
        let is_known = |uid: &str| {
            self.records.values().any(|record| record.parents.contains_key(uid))
                || listed()
                    .any(|p| p.summary.uid == uid && self.records.contains_key(&p.summary.workload))
        };
        let running = self.runtime.pods(is_known).await.map_err(|error| format!("{error:#}"));
        if running.is_ok() && running != self.running {
            // A container that comes or goes may be the API's.
            self.api.look_now();
        }
        self.running = running;
        if self.running.is_err() {
            return;
        }

        let stored = self.store.on_disk().revisions.values().flat_map(BTreeMap::values);
        let mut wanted: BTreeMap<&str, bool> =
            stored.flat_map(|r| r.shape.images()).map(|i| (i, false)).collect();
        for parent in listed()
            .filter(|pod| self.records.contains_key(&pod.summary.workload) || pod.summary.opts_in)
        {
            for image in parent.summary.shape.images() {
                let runs_its_own = |c: &serde_json::Value| {
                    c["image"] == image && pod::items(&c["command"]).len() == 0
                };
                *wanted.entry(image).or_default() |=
                    pod::containers(&parent.json).any(runs_its_own);
            }
        }
        let known_configs = self.image_cache.images.configs.len();
        let max_age = if self.deadlines.is_at_rest() { IMAGES_AT_REST } else { IMAGES_IN_DOUBT };
        self.image_cache.refresh(&self.client, wanted, max_age).await;
        if self.image_cache.images.configs.len() > known_configs {
            self.wake.notify_one();
        }
    }

    async fn stop(&mut self, stops: Vec<(String, Duration)>) {
        // A stop that failed is asked for again by the next plan.
        self.stopping.retain(|_, task| !task.is_finished());
        let already = self.stopping.len();
        for (container, grace) in stops {
            let (client, wake) = (self.client.clone(), self.wake.clone());
            self.stopping.entry(container.clone()).or_insert_with(|| {
                task::spawn(async move {
                    if client.stop(&container, grace).await.is_ok() {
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
}
