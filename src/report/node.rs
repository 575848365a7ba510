//! Keeps the Node's annotations and condition equal to the status. It compares with the Node itself,
//! so a restart writes nothing and a loss is repaired.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::NodeStatus;
use super::published::LARGEST_ANNOTATION;
use super::request::{DEADLINE, Retries};
use crate::model::{keys, pod, printable};
use crate::observe::api::{Failure, untyped, within};
use crate::observe::task::{self, Task};

/// Changes come in bursts, and a new leader's first passes know less than its later ones.
const SETTLE: Duration = Duration::from_secs(1);
const RECHECK: Duration = Duration::from_secs(30);
const MOST_FINDINGS: usize = 10;

pub(super) struct Publisher {
    /// With the history's annotation.
    status: watch::Sender<(NodeStatus, String)>,
    _task: Task,
}

impl Publisher {
    pub(super) fn start(
        status: &NodeStatus,
        history: &str,
        session: watch::Receiver<Option<Client>>,
    ) -> Self {
        let (status, changes) = watch::channel((status.clone(), history.to_owned()));
        Self { status, _task: task::spawn(publish(changes, session)) }
    }

    pub(super) fn set(&self, status: &NodeStatus, history: &str) {
        let is_known = |known: &(NodeStatus, String)| known.0 == *status && known.1 == history;
        if !is_known(&self.status.borrow()) {
            self.status.send_replace((status.clone(), history.to_owned()));
        }
    }
}

async fn publish(
    mut status: watch::Receiver<(NodeStatus, String)>,
    mut session: watch::Receiver<Option<Client>>,
) {
    let mut retries = Retries::default();
    while session.wait_for(Option::is_some).await.is_ok() {
        sleep(SETTLE).await;
        let Some(client) = session.borrow_and_update().clone() else { continue };
        let (wanted, history) = status.borrow_and_update().clone();
        let rest = async {
            if let Err(failure) = reconcile(&client, &wanted, &history).await {
                sleep(retries.pause_after("the Node's status", &failure)).await;
            } else {
                retries = Retries::default();
                let _changed = timeout(RECHECK, status.changed()).await;
            }
        };
        tokio::select! {
            () = rest => {}
            _ = session.changed() => {}
        }
    }
}

async fn reconcile(client: &Client, status: &NodeStatus, history: &str) -> Result<(), Failure> {
    let node = within(DEADLINE, untyped::<Node>(client, None).get(&status.node)).await?;
    match patch(&json!(node), status, history, Timestamp::now()) {
        Some(patch) => apply(client, &status.node, &patch).await,
        None => Ok(()),
    }
}

/// A stale condition would say "safe" for ever, so a passing fault gets more tries.
pub(super) async fn withdraw(client: &Client, node: &str) -> Result<(), Failure> {
    let patch = document(None, None, &json!({"type": keys::READY_CONDITION, "$patch": "delete"}));
    for _ in 0..2 {
        match apply(client, node, &patch).await {
            Err(failure) if !failure.is_refusal() => sleep(SETTLE).await,
            settled => return settled,
        }
    }
    apply(client, node, &patch).await
}

/// A Node's status subresource takes annotations too, so the two never disagree.
async fn apply(client: &Client, node: &str, patch: &Value) -> Result<(), Failure> {
    let (nodes, patch) = (untyped::<Node>(client, None), Patch::Strategic(patch));
    within(DEADLINE, nodes.patch_status(node, &PatchParams::default(), &patch)).await.map(drop)
}

fn document(status: Option<&str>, history: Option<&str>, condition: &Value) -> Value {
    json!({
        "metadata": {"annotations": {keys::STATUS: status, keys::HISTORY: history}},
        "status": {"conditions": [condition]},
    })
}

/// `None` if the Node already says it all.
pub(super) fn patch(
    node: &Value,
    status: &NodeStatus,
    history: &str,
    now: Timestamp,
) -> Option<Value> {
    let old = pod::condition(node, keys::READY_CONDITION);
    let (annotation, mut new) = (annotation(status), condition(status));
    let same = |field| old[field] == new[field];
    let (same_status, same_words) = (same("status"), same("reason") && same("message"));
    let has = |key, value| pod::annotation(node, key) == Some(value);
    if same_status && same_words && has(keys::STATUS, &annotation) && has(keys::HISTORY, history) {
        return None;
    }
    let now = json!(format!("{now:.0}"));
    new["lastTransitionTime"] = if same_status { &old["lastTransitionTime"] } else { &now }.clone();
    new["lastHeartbeatTime"] = now;
    Some(document(Some(&annotation), Some(history), &new))
}

fn annotation(status: &NodeStatus) -> String {
    let whole = printable(json!(status));
    if whole.len() <= LARGEST_ANNOTATION {
        return whole;
    }
    let mut brief = status.clone();
    brief.workloads.retain(|workload| workload.own || workload.essential);
    brief.reasons.truncate(MOST_FINDINGS);
    brief.warnings.truncate(MOST_FINDINGS);
    printable(json!(brief))
}

fn condition(status: &NodeStatus) -> Value {
    let findings = status.reasons.iter().chain(&status.warnings).take(MOST_FINDINGS);
    let details = findings.map(printable).collect::<Vec<_>>().join(" ");
    let (truth, reason, message) = match status.reasons.first() {
        Some(first) => ("False", first.reason.as_str(), details),
        None => ("True", "SafeToReboot", format!("Safe to reboot. {details}").trim().to_owned()),
    };
    json!({"type": keys::READY_CONDITION, "status": truth, "reason": reason, "message": message})
}
