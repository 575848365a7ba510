//! Reads every node's status from the API.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::model::{keys, pod};
use crate::observe::api::{list_in_pages, untyped};
use crate::report::{NodeStatus, published};

const CONTROL_PLANE_LABELS: [&str; 2] =
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
const PAGE_DEADLINE: Duration = Duration::from_secs(15);

/// The nodes that have a status, and the masters that should.
pub(super) async fn read_nodes(client: &Client) -> Result<Vec<NodeStatus>> {
    let nodes = untyped::<Node>(client, None);
    let nodes = list(&nodes, is_of_interest).await.context("cannot list the Nodes")?;
    let workloads =
        nodes.iter().filter_map(published::annotated).flat_map(|status| status.workloads);
    let namespaces: BTreeSet<_> = workloads.filter(|w| w.own).map(|w| w.namespace).collect();
    let mut running = Vec::new();
    for namespace in namespaces {
        let pods = list(&untyped::<Pod>(client, Some(&namespace)), is_running).await;
        running.extend(pods.with_context(|| format!("cannot list the pods in {namespace}"))?);
    }
    Ok(nodes.iter().map(|node| published::status_of(node, &running)).collect())
}

async fn list(api: &Api<DynamicObject>, keep: fn(&Value) -> bool) -> Result<Vec<Value>> {
    let mut kept = Vec::new();
    let take = |object| kept.extend(Some(json!(object)).filter(keep));
    list_in_pages(api, ListParams::default(), PAGE_DEADLINE, take).await?;
    Ok(kept)
}

fn is_of_interest(node: &Value) -> bool {
    pod::annotation(node, keys::STATUS).is_some()
        || CONTROL_PLANE_LABELS.iter().any(|label| pod::label(node, label).is_some())
}

fn is_running(pod: &Value) -> bool {
    pod::items(&pod["status"]["containerStatuses"]).any(|c| c["state"]["running"].is_object())
}
