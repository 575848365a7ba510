//! The objects that `pivot` makes, as they belong in Git.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::cluster::Api;
use super::edit::remove;
use super::workloads::{MADE_BY_PIVOT, Workload};
use super::{checkpointer, surge};
use crate::model::pod;
use crate::model::pod::{items, text};
use crate::observe::api::{self, USER_AGENT};

/// Written by the API and by kubectl, and different after each change.
const BOOKKEEPING: [&str; 2] = [
    "deprecated.daemonset.template.generation",
    "kubectl.kubernetes.io/last-applied-configuration",
];
/// The API names a field's manager after the user agent, and the first release sent none.
const OUR_MANAGERS: [&str; 2] = [USER_AGENT, "unknown"];
const PATIENCE: Duration = Duration::from_secs(5);

/// The DaemonSets and the endpoint policy, as the cluster has them now.
pub(crate) async fn definitions(config: kube::Config) -> Result<Vec<Value>> {
    let api = Api::new(api::client(config.clone())?, &config, PATIENCE);
    let workloads = api.workloads().await?;
    let ours = workloads.into_iter().filter(Workload::is_made_by_pivot).map(|it| it.object);
    let mut objects: Vec<Value> = ours.collect();
    if !objects.is_empty() {
        objects.extend(policies(&api).await?);
    }
    Ok(objects.iter().map(of).collect())
}

/// Without what the cluster has added to say where and when it stores the object.
pub(super) fn of(object: &Value) -> Value {
    let mut definition = object.clone();
    remove(&mut definition, "status");
    if let Some(metadata) = definition["metadata"].as_object_mut() {
        if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
            annotations.retain(|key, _| !BOOKKEEPING.contains(&key.as_str()));
        }
        metadata.retain(|field, value| {
            ["name", "namespace", "labels", "annotations"].contains(&field.as_str())
                && *value != json!({})
        });
    }
    if let Some(metadata) = definition.pointer_mut("/spec/template/metadata") {
        remove(metadata, "creationTimestamp");
    }
    definition
}

/// Gives up the fields of what `pivot` has made, so that whoever applies them next meets no conflict
/// and owns them alone.
pub(super) async fn disown_all(api: &Api) -> Result<()> {
    for workload in api.workloads().await? {
        let is_ours = workload.is_made_by_pivot() || workload.id.name == checkpointer::USUAL_NAME;
        if let Some(patch) = disowning(&workload.object).filter(|_| is_ours) {
            api.change(&workload.id, &patch).await?;
        }
    }
    for policy in policies(api).await? {
        if let Some(patch) = disowning(&policy) {
            api.change_policy(&policy, &patch).await?;
        }
    }
    Ok(())
}

async fn policies(api: &Api) -> Result<Vec<Value>> {
    let mut found = Vec::new();
    for like in surge::endpoint_policy()? {
        found.extend(api.policy(&like).await?);
    }
    Ok(found)
}

/// One label stays ours: with no manager at all, the API would make one up that owns every field.
fn disowning(object: &Value) -> Option<Value> {
    let (ours, others): (Vec<_>, Vec<_>) = items(&object["metadata"]["managedFields"])
        .partition(|entry| OUR_MANAGERS.contains(&text(&entry["manager"])));
    ours.iter().find(|entry| entry["fieldsV1"].get("f:spec").is_some())?;
    let label = json!({
        "manager": USER_AGENT,
        "operation": "Update",
        "apiVersion": object["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:metadata": {"f:labels": {format!("f:{MADE_BY_PIVOT}"): {}}}},
    });
    let managers: Vec<&Value> = others.into_iter().chain([&label]).collect();
    Some(json!({"metadata": {"uid": pod::uid(object), "managedFields": managers}}))
}
