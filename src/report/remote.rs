//! Reads every node's status from the API. An annotation outlives the daemon that wrote it, so it
//! counts only while the Node is Ready and a copy of the checkpointer runs there.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{Concern, NodeStatus};
use crate::api::describe;
use crate::workload::WorkloadId;
use crate::{keys, pod};

const CONTROL_PLANE_LABELS: [&str; 2] =
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
const PAGE: u32 = 500;
const PAGE_DEADLINE: Duration = Duration::from_secs(15);

/// The nodes that have a status, and the masters that should.
pub(crate) async fn read_nodes(client: &Client) -> Result<Vec<NodeStatus>> {
    let nodes = Api::all_with(client.clone(), &ApiResource::erase::<Node>(&()));
    let nodes = list(&nodes, is_of_interest).await.context("cannot list the Nodes")?;
    let workloads = nodes.iter().filter_map(published).flat_map(|status| status.workloads);
    let namespaces: BTreeSet<_> = workloads.filter(|w| w.own).map(|w| w.namespace).collect();
    let mut running = Vec::new();
    for namespace in namespaces {
        let pods =
            Api::namespaced_with(client.clone(), &namespace, &ApiResource::erase::<Pod>(&()));
        let pods = list(&pods, is_running).await;
        running.extend(pods.with_context(|| format!("cannot list the pods in {namespace}"))?);
    }
    Ok(nodes.iter().map(|node| status_of(node, &running)).collect())
}

async fn list(api: &Api<DynamicObject>, keep: fn(&Value) -> bool) -> Result<Vec<Value>> {
    let (mut kept, mut params) = (Vec::new(), ListParams::default().limit(PAGE));
    loop {
        let page = tokio::time::timeout(PAGE_DEADLINE, api.list(&params)).await;
        let page = page.map_err(|_| anyhow!("no answer in {PAGE_DEADLINE:?}"))?;
        let page = page.map_err(|error| anyhow!(describe(&error)))?;
        kept.extend(page.items.iter().map(|object| json!(object)).filter(keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(kept);
        }
    }
}

fn is_of_interest(node: &Value) -> bool {
    pod::annotation(node, keys::STATUS).is_some()
        || CONTROL_PLANE_LABELS.iter().any(|label| pod::label(node, label).is_some())
}

fn is_running(pod: &Value) -> bool {
    pod::items(&pod["status"]["containerStatuses"]).any(|c| c["state"]["running"].is_object())
}

fn published(node: &Value) -> Option<NodeStatus> {
    serde_json::from_str(pod::annotation(node, keys::STATUS)?).ok()
}

pub(super) fn status_of(node: &Value, running: &[Value]) -> NodeStatus {
    let name = pod::name(node);
    let Some(published) = published(node) else {
        let mut status = NodeStatus { node: name.to_owned(), ..NodeStatus::default() };
        status.condemn(Concern::NoStatus.because(
            "The Node has no status that can be read. Install the checkpointer, and let its \
             identity patch nodes/status.",
        ));
        return status;
    };
    let mut status = NodeStatus { node: name.to_owned(), ..published };

    let own = status.workloads.iter().find(|workload| workload.own).map(super::WorkloadStatus::id);
    let is_a_copy = |pod: &Value| {
        let as_mirror = pod::annotation(pod, keys::WORKLOAD).map(str::to_owned);
        let workload = as_mirror.or_else(|| Some(WorkloadId::of(pod).ok()?.to_string()));
        pod["spec"]["nodeName"] == name && workload == own
    };
    let mut conditions = pod::items(&node["status"]["conditions"]);
    if !conditions.any(|c| c["type"] == "Ready" && c["status"] == "True") {
        status.condemn(Concern::NodeNotReady.because(
            "The Node is not Ready, so its status may be stale. Run `pod-checkpointer status` there.",
        ));
    } else if own.is_some() && !running.iter().any(is_a_copy) {
        status.condemn(Concern::NoDaemon.because(
            "No copy of the checkpointer runs, so the status is stale. Read its pod's log.",
        ));
    }
    status
}
