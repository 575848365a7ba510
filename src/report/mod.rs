//! Tells people what the daemon does: logs, the node's status and verdict, Events and metrics.
//!
//! A pass only leaves word here. Whatever can wait or fail runs in the background.

mod events;
pub(crate) mod history;
mod log;
mod metrics;
mod node;
pub(crate) mod published;
mod request;
mod server;
mod state;
mod status;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use self::events::Events;
pub(crate) use self::log::start_logging;
use self::node::Publisher;
use self::state::{DaemonState, Lead, Phase};
pub(crate) use self::status::{CrashStatus, NodeStatus, WorkloadStatus};
use crate::model::{
    Decision, Hold, Images, Problem, Progress, Reach, Records, RuntimePod, WorkloadId,
};
use crate::observe;
use crate::observe::CredentialsReader;
use crate::observe::api::Api;
use crate::observe::task::{self, Task};
use crate::plan::{Daemon, Facts};
use crate::store::Store;

const LAST_EVENTS_DEADLINE: Duration = Duration::from_secs(3);

/// What one pass of the leader saw and did.
pub(crate) struct Pass<'a> {
    pub(crate) decisions: &'a [Decision],
    pub(crate) faults: &'a BTreeMap<WorkloadId, Problem>,
    pub(crate) records: &'a Records,
    pub(crate) store: &'a Store,
    pub(crate) api: &'a Api,
    pub(crate) progress: &'a Progress,
    pub(crate) has_uninstalled: bool,
    /// `Err` says why the runtime did not answer.
    pub(crate) runtime: Result<&'a [RuntimePod], &'a str>,
    pub(crate) images: &'a Images,
    pub(crate) holds: &'a [Hold],
}

pub(crate) struct Reporter {
    node_name: String,
    log: log::Log,
    events: Events,
    /// Only while this copy leads.
    publisher: Option<Publisher>,
    credentials: CredentialsReader,
    history: history::Published,
    state: Rc<RefCell<DaemonState>>,
    _server: Option<Task>,
}

impl Reporter {
    pub(crate) fn start(node_name: &str, listen: Option<SocketAddr>) -> Self {
        let state = Rc::<RefCell<DaemonState>>::default();
        Self {
            node_name: node_name.to_owned(),
            log: log::Log::default(),
            events: Events::start(node_name),
            publisher: None,
            credentials: CredentialsReader::default(),
            history: history::Published::default(),
            _server: listen.map(|address| task::spawn(server::serve(address, state.clone()))),
            state,
        }
    }

    /// A copy that waits for the lock is healthy, and leaves the Node to the leader.
    pub(crate) fn waiting(&mut self) {
        self.publisher = None;
        self.events.carry_on_alone();
        self.state.borrow_mut().phase = Phase::Waiting;
    }

    pub(crate) fn runtime_fails(&mut self, why: Option<&str>) {
        self.log.runtime(why);
    }

    pub(crate) fn report(&mut self, pass: &Pass<'_>) {
        self.log.pass(pass);
        let session = pass.api.session();
        self.events.record(pass.decisions, session.borrow().clone());
        let status = self.status(pass);
        let history = self.history.annotation(pass.store, pass.records);
        match &self.publisher {
            Some(publisher) => publisher.set(&status, history),
            None if pass.has_uninstalled => {}
            None => self.publisher = Some(Publisher::start(&status, history, session)),
        }

        let mut state = self.state.borrow_mut();
        for decision in pass.decisions {
            *state.decisions.entry(decision.kind).or_default() += 1;
        }
        state.phase = Phase::Leading(Box::new(Lead {
            at: Instant::now(),
            status,
            api_answers: pass.api.reach() == Reach::Answers,
            impediment: pass.impediment(),
        }));
    }

    fn status(&mut self, pass: &Pass<'_>) -> NodeStatus {
        let disk_fault = observe::disk::fault(pass.store.layout());
        let facts = Facts {
            records: pass.records,
            disk: pass.store.on_disk(),
            runtime: pass.runtime,
            images: pass.images,
            holds: pass.holds,
            credentials: self.credentials.latest(pass.store.layout(), pass.records),
            disk_fault: disk_fault.as_ref(),
            daemon: Daemon::Answers(pass.progress),
            now: observe::now(),
        };
        let status = NodeStatus::of(&self.node_name, &facts);
        self.log.certificates(&status);
        status
    }

    /// Takes our status off the Node. This must come before the static copy's manifest is
    /// withdrawn, because the kubelet then kills it. If the uninstall fails, the status returns.
    pub(crate) async fn leave_node(&mut self) {
        self.publisher = None;
        let farewell = async {
            let client = self.events.client().ok_or("the API does not answer".to_owned())?;
            node::withdraw(&client, &self.node_name).await.map_err(|failure| failure.why)
        };
        match farewell.await {
            Ok(()) => self.events.flush(LAST_EVENTS_DEADLINE).await,
            Err(why) => tracing::warn!(why, "cannot remove the Node's annotation and condition"),
        }
    }
}

impl Pass<'_> {
    fn impediment(&self) -> Option<&'static str> {
        if self.runtime.is_err() {
            Some("the container runtime does not answer")
        } else if !self.faults.is_empty() {
            Some("the store or the manifest folder cannot be written")
        } else {
            (!self.progress.has_pod_list).then_some("the API does not list this node's pods")
        }
    }
}
