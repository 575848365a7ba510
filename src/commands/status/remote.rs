//! Reads every node's status from the API.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::model::{keys, pod};
use crate::observe::api::describe;
use crate::report::{NodeStatus, published};

const CONTROL_PLANE_LABELS: [&str; 2] =
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
const PAGE: u32 = 500;
const PAGE_DEADLINE: Duration = Duration::from_secs(15);

/// The nodes that have a status, and the masters that should.
pub(super) async fn read_nodes(client: &Client) -> Result<Vec<NodeStatus>> {
    let nodes = Api::all_with(client.clone(), &ApiResource::erase::<Node>(&()));
    let nodes = list(&nodes, is_of_interest).await.context("cannot list the Nodes")?;
    let workloads =
        nodes.iter().filter_map(published::annotated).flat_map(|status| status.workloads);
    let namespaces: BTreeSet<_> = workloads.filter(|w| w.own).map(|w| w.namespace).collect();
    let mut running = Vec::new();
    for namespace in namespaces {
        let pods =
            Api::namespaced_with(client.clone(), &namespace, &ApiResource::erase::<Pod>(&()));
        let pods = list(&pods, is_running).await;
        running.extend(pods.with_context(|| format!("cannot list the pods in {namespace}"))?);
    }
    Ok(nodes.iter().map(|node| published::status_of(node, &running)).collect())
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
