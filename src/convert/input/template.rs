//! The pod that a controller and admission would make of a workload's template.

use serde_json::{Value, json};

use crate::convert::SERVICE_ACCOUNT_PATH;
use crate::model::pod;
use crate::model::pod::{containers_mut, items, text};

/// Stands for the random part of a generated name.
const SUFFIX: &str = "xxxxx";

/// `None` for an object that makes no pods. The pod may be malformed: conversion tells how.
pub(crate) fn first_pod(object: &Value) -> Option<Value> {
    let group = text(&object["apiVersion"]).rsplit_once('/').map_or("", |(group, _)| group);
    let kind = text(&object["kind"]);
    let template = match (group, kind) {
        ("", "Pod") => object,
        ("apps", "DaemonSet" | "Deployment" | "StatefulSet" | "ReplicaSet")
        | ("", "ReplicationController")
        | ("batch", "Job") => &object["spec"]["template"],
        ("batch", "CronJob") => &object["spec"]["jobTemplate"]["spec"]["template"],
        _ => return None,
    };
    let or_empty = |value: &Value| if value.is_null() { json!({}) } else { value.clone() };
    let mut pod =
        json!({"metadata": or_empty(&template["metadata"]), "spec": or_empty(&template["spec"])});
    if !pod["metadata"].is_object() || !pod["spec"].is_object() {
        return Some(pod);
    }

    let name = match (pod::name(object), text(&object["metadata"]["generateName"])) {
        ("", prefix) if !prefix.is_empty() => format!("{prefix}{SUFFIX}"),
        (name, _) => name.to_owned(),
    };
    pod["metadata"]["namespace"] = pod::namespace(object).into();
    match kind {
        "Pod" => pod["metadata"]["name"] = name.into(),
        "StatefulSet" => make_stateful(&mut pod, &name, &object["spec"]),
        _ => {
            // A ReplicaSet's name stands for its Deployment's when there is no template hash.
            let owner = if kind == "Deployment" { "ReplicaSet" } else { kind };
            pod["metadata"]["name"] = format!("{name}-{SUFFIX}").into();
            pod["metadata"]["ownerReferences"] = json!([
                {"apiVersion": object["apiVersion"], "kind": owner, "name": name, "uid": "", "controller": true}
            ]);
        }
    }
    Some(pod)
}

fn make_stateful(pod: &mut Value, name: &str, set: &Value) {
    let ordinal = set["ordinals"]["start"].as_u64().unwrap_or(0);
    let name = format!("{name}-{ordinal}");
    pod["metadata"]["name"] = name.as_str().into();
    let labels = &mut pod["metadata"]["labels"];
    if labels.is_object() {
        labels["statefulset.kubernetes.io/pod-name"] = name.as_str().into();
        labels["apps.kubernetes.io/pod-index"] = ordinal.to_string().into();
    }
    pod["spec"]["hostname"] = name.as_str().into();
    if let Some(service) = set.get("serviceName") {
        pod["spec"]["subdomain"] = service.clone();
    }
    for claim in items(&set["volumeClaimTemplates"]).map(pod::name) {
        let source = json!({"claimName": format!("{claim}-{name}")});
        append(
            &mut pod["spec"],
            "volumes",
            json!({"name": claim, "persistentVolumeClaim": source}),
        );
    }
}

/// Does what the Priority and ServiceAccount admission plugins do. `account` is null if unknown.
pub(crate) fn admit(pod: &mut Value, account: &Value) {
    let Some(spec) = pod.get_mut("spec").filter(|spec| spec.is_object()) else { return };
    match text(&spec["priorityClassName"]) {
        "system-node-critical" => spec["priority"] = 2_000_001_000.into(),
        "system-cluster-critical" => spec["priority"] = 2_000_000_000.into(),
        _ => {}
    }
    if items(&spec["imagePullSecrets"]).len() == 0 {
        for secret in items(&account["imagePullSecrets"]) {
            append(spec, "imagePullSecrets", secret.clone());
        }
    }
    let choice = |holder: &Value| holder["automountServiceAccountToken"].as_bool();
    if choice(spec).or(choice(account)) == Some(false) {
        return;
    }

    let existing = items(&spec["volumes"]).map(|volume| text(&volume["name"]));
    let existing = existing.into_iter().find(|name| name.starts_with("kube-api-access-"));
    let is_new = existing.is_none();
    let name = existing.map_or_else(|| format!("kube-api-access-{SUFFIX}"), str::to_owned);
    let mut is_mounted = false;
    for container in containers_mut(spec) {
        if !items(&container["volumeMounts"]).any(|m| m["mountPath"] == SERVICE_ACCOUNT_PATH) {
            let mount = json!({"name": name, "mountPath": SERVICE_ACCOUNT_PATH, "readOnly": true});
            append(container, "volumeMounts", mount);
            is_mounted = true;
        }
    }
    if is_mounted && is_new {
        let namespace =
            json!({"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}});
        let sources = json!([
            {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [namespace]}},
        ]);
        append(spec, "volumes", json!({"name": name, "projected": {"sources": sources}}));
    }
}

/// Leaves a malformed object or list as it is.
fn append(object: &mut Value, list: &str, item: Value) {
    let list = object.as_object_mut().map(|fields| fields.entry(list).or_insert(json!([])));
    if let Some(Value::Array(items)) = list {
        items.push(item);
    }
}
