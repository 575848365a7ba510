//! Sees an operator's order through. A daemon carries it out if one leads. If none does, the command
//! takes the lock and makes the same pass, for the workloads in the order and no others: nobody
//! would be there to withdraw anything else that it activated.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};

use crate::daemon::{Leader, LockFiles, Machine, Writers};
use crate::model::{Observed, RuntimePod, WorkloadId};
use crate::observe::api::Api;
use crate::observe::cri::Runtime;
use crate::observe::{cri, now};
use crate::plan::{Identity, Planner, Settings, Works};
use crate::store::watchdog::Watchdog;
use crate::store::{Layout, Store};

const POLL: Duration = Duration::from_millis(100);
/// A container that cannot bind its port runs for a moment too.
const STEADY: Duration = Duration::from_secs(1);
/// Long enough for several renewals of a Lease.
const LONGEST_LOOK: Duration = Duration::from_secs(10);

pub(crate) struct LocalNode {
    pub(crate) layout: Layout,
    pub(crate) lock_file: PathBuf,
    pub(crate) runtime: cri::Endpoints,
    pub(crate) timeout: Duration,
}

/// The node, as a command sees it.
pub(crate) struct NodeView {
    pub(crate) store: Store,
    /// `Err` says why the runtime did not answer.
    pub(crate) running: Result<Vec<RuntimePod>, String>,
    pub(crate) has_daemon: bool,
}

impl LocalNode {
    /// Returns once `awaited` has had nothing to name for a moment. The order is already on disk.
    pub(crate) async fn await_order(
        &self,
        concerns: impl Fn(&WorkloadId) -> bool,
        awaited: impl Fn(&NodeView) -> Option<String>,
    ) -> Result<NodeView> {
        let lock = LockFiles::open(&self.lock_file)?;
        let client = cri::Client::new(self.runtime.clone());
        let mut runtime = Runtime::new(client.clone());
        let mut lead = None;
        let mut last = "the runtime has not answered".to_owned();
        let attend = async {
            let mut done_since = None;
            loop {
                if lead.is_none() && lock.try_lead()? {
                    lead = Some(Lead::new(&self.layout, &client)?);
                }
                if let Some(lead) = &mut lead {
                    lead.pass(&concerns).await?;
                }
                let view = self.view(&mut runtime, lead.is_none()).await?;
                match awaited(&view) {
                    Some(what) => (last, done_since) = (what, None),
                    None if done_since.get_or_insert_with(Instant::now).elapsed() >= STEADY => {
                        return Ok(view);
                    }
                    None => "it has only just taken effect".clone_into(&mut last),
                }
                tokio::time::sleep(POLL).await;
            }
        };
        let outcome = tokio::time::timeout(self.timeout, attend).await;
        outcome.map_err(|_| anyhow!("the order stands, but after {:?} {last}", self.timeout))?
    }

    /// For an order that only a daemon can carry out. Returns once `awaited` has nothing to name.
    pub(crate) async fn watch(
        &self,
        awaited: impl Fn(&NodeView) -> Option<&'static str>,
    ) -> Result<NodeView> {
        let (mut runtime, start) =
            (Runtime::new(cri::Client::new(self.runtime.clone())), Instant::now());
        loop {
            let view = self.view(&mut runtime, true).await?;
            match awaited(&view) {
                None => return Ok(view),
                Some(what) if start.elapsed() > self.timeout => {
                    bail!("after {:?} {what}", self.timeout)
                }
                Some(_) => tokio::time::sleep(POLL).await,
            }
        }
    }

    async fn view(&self, runtime: &mut Runtime, has_daemon: bool) -> Result<NodeView> {
        let store = Store::open(self.layout.clone())?;
        let is_known = |uid: &str| store.records().values().any(|r| r.parents.contains_key(uid));
        let running = runtime.pods(is_known).await.map_err(|error| format!("{error:#}"));
        Ok(NodeView { store, running, has_daemon })
    }

    /// Asks the plan, with evidence gathered now. Nothing that the plan decides is carried out.
    pub(crate) async fn works_elsewhere(
        &self,
        id: &WorkloadId,
        kubeconfig: Option<PathBuf>,
    ) -> Result<bool> {
        let store = Store::open(self.layout.clone())?;
        let mut api =
            Api::start(kubeconfig, &store.header().node_name, BTreeSet::new(), Rc::default());
        api.want_evidence(&[id.clone()].into(), |id| store.read_best_draft(id));
        let mut runtime = Runtime::new(cri::Client::new(self.runtime.clone()));
        let mut planner = Planner::new(SETTINGS);
        let look = async {
            while planner.works(id) != Works::Elsewhere {
                tokio::time::sleep(POLL).await;
                let running = runtime.pods(|_| true).await;
                let observed = Observed {
                    evidence: &api.evidence(),
                    ..Observed::without_api(store.on_disk(), running.as_deref().ok())
                };
                planner.plan(&mut store.records().clone(), observed, now());
            }
        };
        Ok(tokio::time::timeout(self.timeout.min(LONGEST_LOOK), look).await.is_ok())
    }
}

/// An order suspends every rule that has a timer.
const SETTINGS: Settings = Settings {
    grace_period: Duration::MAX,
    trial_period: Duration::MAX,
    handover_timeout: Duration::MAX,
    identity: Identity::Process,
};

/// Exists only while the command holds the lock.
struct Lead {
    leader: Leader,
    machine: Machine,
    _watchdog: Watchdog,
}

impl Lead {
    fn new(layout: &Layout, client: &cri::Client) -> Result<Self> {
        let (watchdog, store) = (Watchdog::start()?, Store::open(layout.clone())?);
        let api = Api::unconnected(&store.header().node_name, BTreeSet::new(), Rc::default());
        Ok(Self {
            leader: Leader::new(store, SETTINGS, BTreeSet::new(), Writers::in_place()),
            machine: Machine::new(api, client.clone(), Rc::default()),
            _watchdog: watchdog,
        })
    }

    async fn pass(&mut self, concerns: impl Fn(&WorkloadId) -> bool) -> Result<()> {
        let mut plan = self.leader.decide(&mut self.machine).await;
        self.leader.limit(&mut plan, concerns);
        self.leader.act(plan, &mut self.machine).await;
        if let Some((id, fault)) = self.leader.faults.first_key_value() {
            bail!("{id}: {}", fault.message);
        }
        self.machine.await_stops().await;
        Ok(())
    }
}
