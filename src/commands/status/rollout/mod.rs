//! Whether the latest rollouts are proven. A node's status alone cannot tell: just after a change it
//! still speaks of the old pod. So the API says which pods are the latest, and the nodes judge those.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet, Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use serde::Serialize;
use serde_json::Value;

use crate::commands::remote::list;
use crate::convert::input::template;
use crate::model::pod::{self, text};
use crate::model::{Reason, WorkloadId};
use crate::report::{NodeStatus, WorkloadStatus, published};

/// The errors that waiting does not mend.
const FAILURES: [Reason; 6] = [
    Reason::ImageMissing,
    Reason::ParentFailed,
    Reason::ParentNotStarting,
    Reason::Refused,
    Reason::RevisionFailed,
    Reason::RolloutBlocked,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Outcome {
    Proven,
    UnderWay,
    Failed,
}

#[derive(Serialize)]
pub(super) struct Rollout {
    pub(super) outcome: Outcome,
    /// Why it has that outcome, unless it is proven.
    messages: Vec<String>,
}

/// The objects in the namespaces that have checkpoints.
#[derive(Default)]
struct Objects {
    /// The DaemonSets and Deployments that ask for checkpoints.
    workloads: Vec<Value>,
    /// Their ControllerRevisions and ReplicaSets.
    templates: Vec<Value>,
    pods: Vec<Value>,
}

type Obstacle = (Outcome, String);

impl Rollout {
    pub(super) async fn read(client: &Client, nodes: &[NodeStatus]) -> Result<Self> {
        let workloads = nodes.iter().flat_map(|node| &node.workloads);
        let namespaces: BTreeSet<_> = workloads.map(|it| Some(it.namespace.as_str())).collect();
        let asks = |it: &Value| template::first_pod(it).is_some_and(|pod| pod::opts_in(&pod));
        let mut all = Objects::default();
        // In this order: a controller that has seen a change has made its template.
        for namespace in namespaces {
            all.workloads.extend(list::<DaemonSet>(client, namespace, asks).await?);
            all.workloads.extend(list::<Deployment>(client, namespace, asks).await?);
            all.templates.extend(list::<ControllerRevision>(client, namespace, |_| true).await?);
            all.templates.extend(list::<ReplicaSet>(client, namespace, asks).await?);
            all.pods.extend(list::<Pod>(client, namespace, pod::is_live).await?);
        }
        Ok(Self::of(&all, nodes))
    }

    fn of(all: &Objects, nodes: &[NodeStatus]) -> Self {
        let doubts = nodes.iter().filter_map(|it| Some((&it.node, published::doubt(it)?)));
        let mut obstacles: Vec<Obstacle> =
            doubts.map(|(node, doubt)| (Outcome::UnderWay, format!("{node}: {doubt}"))).collect();
        if all.workloads.is_empty() {
            obstacles.push((Outcome::UnderWay, "No workload has a checkpoint.".into()));
        }
        for workload in &all.workloads {
            let name = format!("{}/{}", pod::namespace(workload), pod::name(workload));
            let its = all.obstacles(workload, nodes).into_iter();
            obstacles.extend(its.map(|(outcome, why)| (outcome, format!("{name}: {why}"))));
        }
        obstacles.extend(nodes.iter().flat_map(|node| all.without_parent(node)));
        let outcome = obstacles.iter().map(|it| it.0).max().unwrap_or(Outcome::Proven);
        obstacles.retain(|it| it.0 == outcome);
        Self { outcome, messages: obstacles.into_iter().map(|it| it.1).collect() }
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let verdict = match self.outcome {
            Outcome::Proven => "Every rollout is proven.",
            Outcome::UnderWay => "Not settled.",
            Outcome::Failed => "A rollout has failed.",
        };
        self.messages.iter().cloned().chain([verdict.to_owned()]).collect()
    }
}

impl Objects {
    fn obstacles(&self, workload: &Value, nodes: &[NodeStatus]) -> Vec<Obstacle> {
        let status = &workload["status"];
        let is_seen = status["observedGeneration"] == workload["metadata"]["generation"];
        let latest = id_of(workload).zip(self.latest_label(workload));
        let Some((id, (key, hash))) = latest.filter(|_| is_seen) else {
            return vec![(Outcome::UnderWay, "Its controller has not seen the change.".into())];
        };
        let owns = |pod: &&Value| WorkloadId::of(pod).is_ok_and(|of| of == id);
        let (latest, older): (Vec<&Value>, Vec<&Value>) =
            self.pods.iter().filter(owns).partition(|pod| pod::label(pod, key) == Some(hash));
        let mut obstacles: Vec<_> =
            latest.iter().filter_map(|pod| judge(pod, &id, nodes)).collect();

        let wanted = [&status["desiredNumberScheduled"], &workload["spec"]["replicas"]];
        let (have, wanted) = (latest.len() as u64, wanted.into_iter().find_map(Value::as_u64));
        if !older.is_empty() || Some(have) < wanted {
            let (older, wanted) = (older.len(), wanted.unwrap_or_default());
            let why = format!("It has {have} of {wanted} new pods, and {older} older.");
            obstacles.push((Outcome::UnderWay, why));
        }
        obstacles
    }

    /// A change can leave no pod to judge: a wrong selector, say, or a lost annotation.
    fn without_parent(&self, node: &NodeStatus) -> Vec<Obstacle> {
        let asking: BTreeSet<WorkloadId> = self.workloads.iter().filter_map(id_of).collect();
        let here = self.pods.iter().filter(|pod| pod["spec"]["nodeName"] == node.node);
        let here = here.filter_map(|pod| WorkloadId::of(pod).ok()).filter(|id| asking.contains(id));
        let here: BTreeSet<String> = here.map(|id| id.to_string()).collect();
        let needed = node.workloads.iter().filter(|it| {
            (it.essential || it.own) && matches!(it.kind.as_str(), "daemonset" | "deployment")
        });
        let missing = needed.map(WorkloadStatus::id).filter(|id| !here.contains(id));
        let why = |id| format!("{id}: {} has its checkpoint, and no annotated pod.", node.node);
        missing.map(|id| (Outcome::UnderWay, why(id))).collect()
    }

    /// The label that the pods of a workload's latest template have. An undo renumbers an old one.
    fn latest_label(&self, workload: &Value) -> Option<(&'static str, &str)> {
        let is_its =
            |it: &&Value| pod::controller(it).is_some_and(|o| o["uid"] == pod::uid(workload));
        let latest = self.templates.iter().filter(is_its).max_by_key(|it| {
            let of_replica_set = pod::annotation(it, "deployment.kubernetes.io/revision");
            it["revision"].as_u64().or_else(|| of_replica_set?.parse().ok())
        })?;
        let keys = ["controller-revision-hash", "pod-template-hash"];
        keys.into_iter().find_map(|key| Some((key, pod::label(latest, key)?)))
    }
}

fn id_of(workload: &Value) -> Option<WorkloadId> {
    WorkloadId::of(&template::first_pod(workload)?).ok()
}

/// `None` for a pod that is proven, or that is ready on a node with no checkpointer.
fn judge(pod: &Value, id: &WorkloadId, nodes: &[NodeStatus]) -> Option<Obstacle> {
    let (name, node) = (pod::name(pod), text(&pod["spec"]["nodeName"]));
    let under_way = |why: &str| Some((Outcome::UnderWay, format!("Pod {name} {why}.")));
    let is_ready = pod::condition(pod, "Ready")["status"] == "True";
    let Some(status) = nodes.iter().find(|it| it.node == node) else {
        return under_way("is not ready").filter(|_| !is_ready);
    };
    let workload = status.workloads.iter().find(|it| it.id() == id.to_string());
    let parent = workload.and_then(|it| it.parents.iter().find(|parent| parent.name == name));
    let Some((workload, parent)) = workload.zip(parent) else {
        return under_way(&format!("is not in the status of {node}"));
    };
    let WorkloadStatus { revisions, served_by, assigned, error, .. } = workload;
    let started_with = revisions.iter().find(|it| Some(&it.id) == parent.started_with.as_ref());
    if is_ready && served_by == "parent" && started_with.is_some_and(|it| it.verdict == "proven") {
        return None;
    }
    // Just after an undo, the error is still about the pod that was undone.
    let is_its = parent.revision.is_none() || parent.revision == *assigned;
    match error.as_ref().filter(|_| is_its) {
        Some(error) => {
            let has_failed = FAILURES.iter().any(|reason| error.is(*reason))
                && (parent.revision.is_some() || error.is(Reason::Refused));
            let outcome = if has_failed { Outcome::Failed } else { Outcome::UnderWay };
            Some((outcome, format!("Pod {name} on {node}: {error}")))
        }
        None => under_way(&format!("is not proven yet on {node}")),
    }
}
