//! Reads from the API what the nodes have published.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Client, Resource};
use serde_json::{Value, json};

use crate::model::{keys, pod};
use crate::observe::api::{list_in_pages, untyped};
use crate::report::{NodeStatus, published};

const CONTROL_PLANE_LABELS: [&str; 2] = [keys::CONTROL_PLANE, "node-role.kubernetes.io/master"];
const PAGE_DEADLINE: Duration = Duration::from_secs(15);
const ASK_AGAIN: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Snapshot {
    /// Those that have a status, and the masters that should.
    pub(super) nodes: Vec<Value>,
    /// The pods that run in the checkpointer's namespace.
    running: Vec<Value>,
}

impl Snapshot {
    pub(super) async fn read(client: &Client) -> Result<Self> {
        let nodes = list::<Node>(client, None, is_of_interest).await?;
        let workloads =
            nodes.iter().filter_map(published::annotated).flat_map(|status| status.workloads);
        let namespaces: BTreeSet<_> = workloads.filter(|w| w.own).map(|w| w.namespace).collect();
        let mut running = Vec::new();
        for namespace in namespaces {
            running.extend(list::<Pod>(client, Some(&namespace), is_running).await?);
        }
        Ok(Self { nodes, running })
    }

    pub(super) fn statuses(&self) -> Vec<NodeStatus> {
        self.nodes.iter().map(|node| published::status_of(node, &self.running)).collect()
    }
}

/// Each with its `apiVersion` and `kind`, which the items of a list lack.
pub(super) async fn list<K: Resource<DynamicType = ()>>(
    client: &Client,
    namespace: Option<&str>,
    keep: fn(&Value) -> bool,
) -> Result<Vec<Value>> {
    let (api, began) = (untyped::<K>(client, namespace), Instant::now());
    loop {
        let mut kept = Vec::new();
        let take = |object| {
            let mut object = json!(object);
            (object["apiVersion"], object["kind"]) =
                (K::api_version(&()).into(), K::kind(&()).into());
            kept.extend(Some(object).filter(keep));
        };
        match list_in_pages(&api, ListParams::default(), PAGE_DEADLINE, take).await {
            Err(failure) if failure.is_throttled() && began.elapsed() < PATIENCE => {
                tokio::time::sleep(ASK_AGAIN).await;
            }
            listed => {
                let place = namespace.map(|name| format!(" in {name}")).unwrap_or_default();
                let context = || format!("cannot list the {}s{place}", K::kind(&()));
                return listed.map(|_| kept).with_context(context);
            }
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
