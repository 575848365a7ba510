//! A small workload to checkpoint: a pod that idles, with a Secret of its own name mounted.

use anyhow::Result;
use serde_json::{Value, json};

use crate::cluster::{Cluster, OPT_IN, ROLE_LABEL, Role};
use crate::image::{BUSYBOX, IDLE};

/// Where the pod finds its Secret's value.
pub(super) const SECRET_FILE: &str = "/secret/value";

pub(crate) fn secret(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"value": value}})
}

/// A bare pod on the first master that asks to be checkpointed.
pub(crate) fn pod(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": {OPT_IN: "true"}},
        "spec": {
            "nodeName": "n1",
            "hostNetwork": true,
            "terminationGracePeriodSeconds": 2,
            "containers": [{
                "name": name,
                "image": BUSYBOX,
                "command": ["sh", "-c", IDLE],
                "volumeMounts": [{"name": "secret", "mountPath": "/secret"}],
            }],
            "volumes": [{"name": "secret", "secret": {"secretName": name}}],
        },
    })
}

/// Creates the Secret and the pod.
pub(super) fn create(cluster: &Cluster, name: &str, value: &str) -> Result<()> {
    cluster.apply(&[secret(name, value), pod(name)])
}

/// The same as a workload that only masters run, with a change to its pod's spec. Waits until it is proven.
pub(super) fn create_daemon_set(
    cluster: &Cluster,
    name: &str,
    change: impl FnOnce(&mut Value),
) -> Result<()> {
    create_workload(cluster, "DaemonSet", name, change)
}

pub(super) fn create_deployment(cluster: &Cluster, name: &str) -> Result<()> {
    create_workload(cluster, "Deployment", name, |_| {})
}

fn create_workload(
    cluster: &Cluster,
    kind: &str,
    name: &str,
    change: impl FnOnce(&mut Value),
) -> Result<()> {
    let (mut pod, labels) = (pod(name), json!({"app": name}));
    pod["metadata"]["labels"] = labels.clone();
    pod["spec"]["nodeName"].take();
    pod["spec"]["nodeSelector"] = json!({ROLE_LABEL: ""});
    pod["spec"]["tolerations"] = json!([{"key": ROLE_LABEL, "operator": "Exists"}]);
    change(&mut pod["spec"]);
    let template = json!({"metadata": pod["metadata"], "spec": pod["spec"]});
    let workload = json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    });
    cluster.apply(&[secret(name, "value"), workload])?;
    cluster.node().wait_for(name, Role::Parent)?;
    cluster.wait_until_settled()
}
