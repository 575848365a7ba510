//! Looks at the API with a request of its own, since a quiet watch proves nothing. While the API is
//! away these looks are the only requests that a node makes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Context;
use k8s_openapi::api::core::v1::Node;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::backoff::jittered;
use super::credentials::{Connection, Credentials};
use super::kubelet::Kubelet;
use super::request::{untyped, within};
use crate::model::Digest;
use crate::observe::FaultLog;

/// Activation at boot waits no longer than this for the first look.
const FIRST_LOOK: Duration = Duration::from_millis(500);
const DEADLINE: Duration = Duration::from_secs(5);
const AT_REST: Duration = Duration::from_secs(30);
const IN_DOUBT: Duration = Duration::from_secs(2);
/// However often it is prompted, and through the first minute of an outage.
const SOONEST: Duration = Duration::from_millis(400);
const IN_A_LONG_OUTAGE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Look {
    #[default]
    Pending,
    Found {
        uid: String,
        labels: BTreeMap<String, String>,
        kubelet: Kubelet,
    },
    NoSuchNode,
    /// Not every identity may read its Node.
    Forbidden,
    Failed,
}

pub(super) struct Link {
    pub(super) look: RefCell<Look>,
    /// The newest kubeconfig that could be used, whether or not its server answers.
    pub(super) connection: RefCell<Option<(Digest, Connection)>>,
    /// A client while the API answers. Every watch starts afresh when this changes.
    pub(super) session: watch::Sender<Option<kube::Client>>,
    pub(super) in_doubt: Cell<bool>,
    /// The names of the pods that the runtime has, once it has said.
    pub(super) local_pods: RefCell<Option<Vec<String>>>,
    pub(super) prompt: Notify,
    pub(super) wake: Rc<Notify>,
}

impl Link {
    pub(super) fn new(wake: Rc<Notify>) -> Self {
        Self {
            look: RefCell::default(),
            connection: RefCell::default(),
            session: watch::Sender::new(None),
            in_doubt: Cell::new(false),
            local_pods: RefCell::default(),
            prompt: Notify::new(),
            wake,
        }
    }

    pub(super) async fn run(self: Rc<Self>, kubeconfig: Option<PathBuf>, node_name: String) {
        let slow_start = async {
            sleep(FIRST_LOOK).await;
            if *self.look.borrow() == Look::Pending {
                self.publish(Look::Failed);
            }
        };
        tokio::join!(slow_start, self.keep_looking(kubeconfig, &node_name));
    }

    async fn keep_looking(&self, kubeconfig: Option<PathBuf>, node_name: &str) {
        let mut away_since: Option<Instant> = None;
        let mut faults = FaultLog::default();
        loop {
            let reloaded = self.reload(kubeconfig.as_deref()).await;
            let client = self.connection.borrow().as_ref().map(|(_, c)| c.client.clone());
            let outcome = match (&client, &reloaded) {
                (Some(client), _) => look(client, node_name).await,
                (None, Err(error)) => Err(format!("{error:#}")),
                (None, Ok(_)) => Err(String::new()),
            };
            match (&outcome, away_since) {
                (Err(why), None) => {
                    tracing::warn!(why, "the API does not answer");
                    away_since = Some(Instant::now());
                }
                (Ok(_), Some(since)) => {
                    tracing::info!(after = ?Duration::from_secs(since.elapsed().as_secs()), "the API answers");
                    away_since = None;
                }
                _ => {}
            }
            if outcome == Ok(Look::NoSuchNode) && *self.look.borrow() != Look::NoSuchNode {
                tracing::warn!("the API has no Node {node_name}: check --node-name");
            }
            let session = client.filter(|_| outcome.is_ok());
            // With no earlier client, the error has been given as why the API does not answer.
            let reloaded =
                reloaded.or_else(|error| self.config().map_or(Ok(false), |_| Err(error)));
            let is_new = faults
                .check("reload", reloaded.context("the earlier kubeconfig stays in use"))
                == Some(true);
            if is_new || session.is_some() != self.session.borrow().is_some() {
                self.session.send_replace(session);
            }
            self.publish(outcome.unwrap_or(Look::Failed));

            let pause = match away_since {
                Some(since) if since.elapsed() < Duration::from_mins(1) => SOONEST,
                Some(_) => IN_A_LONG_OUTAGE,
                None if self.in_doubt.get() => IN_DOUBT,
                None => AT_REST,
            };
            sleep(SOONEST).await;
            let _prompted =
                timeout(jittered(pause).saturating_sub(SOONEST), self.prompt.notified()).await;
        }
    }

    /// Returns whether there is a new client. After an error the old one stays in use.
    async fn reload(&self, kubeconfig: Option<&std::path::Path>) -> anyhow::Result<bool> {
        let credentials = Credentials::read(kubeconfig)?;
        if self.connection.borrow().as_ref().is_some_and(|(old, _)| *old == credentials.fingerprint)
        {
            return Ok(false);
        }
        let connection = credentials.connect().await?;
        self.connection.replace(Some((credentials.fingerprint, connection)));
        Ok(true)
    }

    /// Waits until the API answers.
    pub(super) async fn client(&self) -> Option<kube::Client> {
        self.session.subscribe().wait_for(Option::is_some).await.ok()?.clone()
    }

    /// For a client that differs from ours in its credential or its server.
    pub(super) fn config(&self) -> Option<kube::Config> {
        self.connection.borrow().as_ref().map(|(_, connection)| connection.config.clone())
    }

    fn publish(&self, look: Look) {
        if *self.look.borrow() != look {
            self.look.replace(look);
            self.wake.notify_one();
        }
    }
}

/// The Node is read from etcd, so an apiserver that has lost its etcd counts as away.
async fn look(client: &kube::Client, node_name: &str) -> Result<Look, String> {
    match within(DEADLINE, untyped::<Node>(client, None).get(node_name)).await {
        Ok(node) => Ok(Look::Found {
            uid: node.metadata.uid.unwrap_or_default(),
            labels: node.metadata.labels.unwrap_or_default(),
            kubelet: Kubelet::of(&node.data),
        }),
        Err(failure) => match failure.code {
            Some(403) => Ok(Look::Forbidden),
            Some(404) => Ok(Look::NoSuchNode),
            _ => Err(failure.why),
        },
    }
}
