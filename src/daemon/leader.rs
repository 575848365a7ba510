//! The one pass: [`Leader::decide`], then [`Leader::act`]. The daemon, a command that finds no daemon,
//! and the simulation all make it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::admission::Admission;
use super::host::{ApiView, Host, Relist, RuntimeQuery, Wants};
use super::own_apiserver::OwnApiserver;
use super::saver::{SaveContext, Saver};
use super::spares::Spares;
use super::writers::{Write, Writers};
use crate::model::{
    Action, Decision, Observed, Problem, Progress, Records, Shape, State, WorkloadId, pod,
};
use crate::observe::FaultLog;
use crate::observe::api::Pods;
use crate::plan::{self, Deadlines, Plan, Planner, Settings, Timer};
use crate::store::{Outcome, Store};

/// The static copy finishes a handover before it yields, unless that takes longer than this. After a
/// boot it thus yields inside the apiserver's 10 s back-off, and not in the race that ends it.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(5);

/// Exists only while its maker holds the lock.
pub(crate) struct Leader {
    pub(crate) store: Store,
    /// Ahead of the store's while a write fails.
    pub(crate) records: Records,
    /// Of the last plan.
    pub(crate) deadlines: Deadlines,
    /// Of the last plan's actions.
    pub(crate) faults: BTreeMap<WorkloadId, Problem>,
    /// The last plan had a list of this node's pods.
    has_pod_list: bool,
    planner: Planner,
    admission: Admission,
    saver: Saver,
    spares: Spares,
    own_apiserver: OwnApiserver,
    writers: Writers,
    log: FaultLog,
    has_silent_watch: bool,
    /// While another copy asks for the lock.
    asked: Timer,
}

impl Leader {
    /// Pods may ask for a checkpoint in `namespaces`.
    pub(crate) fn new(
        store: Store,
        settings: Settings,
        namespaces: BTreeSet<String>,
        writers: Writers,
    ) -> Self {
        let mut records = store.records().clone();
        // The first release keeps the Node's UID only in the header, which is overwritten next.
        for record in records.values_mut().filter(|record| record.node_uid.is_none()) {
            record.node_uid.clone_from(&store.header().cluster.node_uid);
        }
        Self {
            store,
            records,
            deadlines: Deadlines::default(),
            faults: BTreeMap::new(),
            has_pod_list: false,
            planner: Planner::new(settings),
            admission: Admission::new(namespaces),
            saver: Saver::default(),
            spares: Spares::default(),
            own_apiserver: OwnApiserver::default(),
            writers,
            log: FaultLog::default(),
            has_silent_watch: false,
            asked: Timer::default(),
        }
    }

    /// Saves what is new, looks at the node, and plans.
    pub(crate) async fn decide(&mut self, host: &mut impl Host) -> Plan {
        self.log.check("refresh", self.store.refresh());
        self.spares.keep(&mut self.store, &self.writers, host.now());
        let api = host.api();
        let decisions = self.save(host, &api);
        host.ask_runtime(self.runtime_query(api.pods.as_ref())).await;

        // The API may have gone away while the runtime was answering.
        let (saved, api) = (api.pods, host.api());
        let (pods, runtime) = (saved.filter(|_| api.pods.is_some()), host.runtime());
        let seen = pods.as_ref().zip(runtime.pods.ok());
        self.has_silent_watch =
            seen.is_some_and(|(pods, run)| self.admission.finds_unlisted(pods, run));
        let list =
            pods.map(|pods| self.admission.for_plan(&pods, &self.saver, &self.records, host.now()));
        self.has_pod_list = list.is_some();
        let observed = Observed {
            disk: self.store.on_disk(),
            runtime: runtime.pods.ok(),
            images: &runtime.images.present,
            probes: &runtime.probes,
            ports: &runtime.ports,
            address: runtime.address,
            etcd_is_down: runtime.etcd_is_down,
            api: api.reach,
            pods: list.as_ref(),
            node: api.node.as_ref(),
            evidence: &api.evidence,
            is_deletion_refused: api.is_deletion_refused,
            is_gate_refused: api.is_gate_refused,
            faults: &self.faults,
        };
        let mut plan = self.planner.plan(&mut self.records, observed, host.now());
        plan.decisions.splice(..0, decisions);
        plan
    }

    /// Leaves all other workloads as they are on disk.
    pub(crate) fn limit(&mut self, plan: &mut Plan, to: impl Fn(&WorkloadId) -> bool) {
        plan.actions.retain(|(id, _)| to(id));
        self.records.retain(|id, _| to(id));
        let others = self.store.records().iter().filter(|(id, _)| !to(id));
        self.records.extend(others.map(|(id, record)| (id.clone(), record.clone())));
    }

    /// Returns the decisions that have come true, and whether the checkpointer has uninstalled.
    pub(crate) async fn act(&mut self, plan: Plan, host: &mut impl Host) -> (Vec<Decision>, bool) {
        // Clients must have left a copy before it is stopped, and need not wait for the disk.
        host.steer(plan.steering);
        for (id, action) in &plan.actions {
            if matches!(action, Action::Erase | Action::Uninstall) {
                self.writers.cancel(id);
            }
        }
        // Before an erasure, so that no power cut can leave its component missed for good.
        if self.has_pod_list {
            let components = plan::components(&self.records, self.store.on_disk(), &plan.actions);
            self.log.check("components", self.store.write_components(components));
        }
        let mut outcome = self.store.apply(&plan.actions, &mut self.records);
        host.stop(&outcome.stops).await;
        for (pod, name) in &outcome.exits {
            host.remove_exited(pod, name).await;
        }
        self.store.write_records(&self.records, &mut outcome);
        self.remove_unlisted();

        let relist = self.has_silent_watch.then_some(Relist::Everything);
        let wants = Wants {
            sources: self.saver.sources(),
            tokens: self.saver.token_orders(),
            probes: plan.probes,
            evidence: plan.evidence,
            etcd: plan.etcd,
            // The next leader must find out why the pod went.
            deletion: plan.deletion.filter(|_| *self.store.records() == self.records),
            gates: plan.gates,
            cluster_age: plan.asks_cluster_age,
            relist: relist.or(plan.relist.then_some(Relist::Pods)),
            is_at_rest: plan.deadlines.is_at_rest(),
        };
        host.follow(wants, &self.store);
        let Outcome { faults, uninstalled, .. } = outcome;
        (self.faults, self.deadlines) = (faults, plan.deadlines);
        let decisions = plan.decisions.into_iter().filter(|decision| decision.holds(&self.records));
        (decisions.collect(), uninstalled)
    }

    /// As of the last pass.
    pub(crate) fn progress(&self) -> Progress {
        Progress {
            has_pod_list: self.has_pod_list,
            write_fault: self.faults.values().next().cloned(),
        }
    }

    /// When the next pass is due, if nothing changes. `None` for at once.
    pub(crate) fn due(&self) -> Option<Instant> {
        let is_busy = self.saver.has_more_to_do || self.writers.has_written();
        self.deadlines.earliest().filter(|_| !is_busy).map(|(_, at)| at)
    }

    /// Timers do not pass to the next leader, and a race is lost in less time than that takes.
    pub(crate) fn should_yield(&mut self, is_asked: bool, host: &impl Host) -> bool {
        let is_mid_handover = self.deadlines.awaits_port_race()
            || self.records.values().any(|record| record.state == State::HandingOver);
        let asked_for = self.asked.run_while(is_asked, host.now());
        is_asked && (!is_mid_handover || asked_for >= LONGEST_DEFERRAL)
    }

    fn save(&mut self, host: &impl Host, api: &ApiView) -> Vec<Decision> {
        // An apiserver that is starting needs the CPU, and its etcd the disk.
        let can_wait = |id: &_| self.records.get(id).is_some_and(|r| !r.role.is_essential());
        self.writers.pause(|id| api.pods.is_none() && can_wait(id), host.now());
        let finished = self.writers.take_finished();
        let identity = &self.planner.settings().identity;
        let mut context = SaveContext {
            host,
            server: api.server.as_ref(),
            store: &mut self.store,
            writers: &mut self.writers,
            records: &mut self.records,
            identity,
            own_apiserver: &mut self.own_apiserver,
            decisions: Vec::new(),
        };
        self.saver.has_more_to_do = false;
        for (id, (write, outcome)) in finished {
            match write {
                Write::Save(save) => self.saver.finish(&id, outcome.map(|()| *save), &mut context),
                Write::Removal(removal) => {
                    let removed = outcome.and_then(|()| context.store.finish_removal(removal));
                    self.log.check(&format!("finish removal from {id}"), removed);
                }
            }
        }
        if let Some(pods) = &api.pods {
            self.admission.recognise(identity, pods, context.records);
            self.admission.warn(pods, &mut context.decisions);
            let mut parents = self.admission.parents(pods, context.records);
            if self.planner.is_uninstalling() {
                parents.retain(|_, parent| parent.summary.role.is_essential());
            }
            self.saver.save(parents, &mut context);
        }
        context.decisions
    }

    fn remove_unlisted(&mut self) {
        for id in self.records.keys() {
            if !self.writers.is_busy(id) {
                let begun = self.store.begin_removal(id).and_then(|removal| {
                    removal.map_or(Ok(()), |it| {
                        self.writers.start(id, Write::Removal(it), &self.store)
                    })
                });
                self.log.check(&format!("begin removal from {id}"), begun);
            }
        }
    }

    fn runtime_query<'a>(&'a self, list: Option<&'a Pods>) -> RuntimeQuery<'a> {
        let parents = self.records.values().flat_map(|record| record.parents.keys());
        let mut query = RuntimeQuery {
            pods: parents.map(String::as_str).collect(),
            images: self.store.on_disk().images().map(|image| (image, false)).collect(),
            ports: self.store.on_disk().shapes().filter_map(Shape::shared_port).collect(),
            is_at_rest: self.deadlines.is_at_rest(),
            address: self.store.header().address,
        };
        let listed = list.iter().flat_map(|list| &list.items);
        for parent in
            listed.filter(|p| p.summary.opts_in || self.records.contains_key(&p.summary.workload))
        {
            query.pods.insert(&parent.summary.uid);
            query.ports.extend(parent.summary.shape.shared_port());
            for image in parent.summary.shape.images() {
                let runs_its_own =
                    |c: &Value| c["image"] == image && pod::items(&c["command"]).len() == 0;
                *query.images.entry(image).or_default() |=
                    pod::containers(&parent.json).any(runs_its_own);
            }
        }
        query
    }
}
