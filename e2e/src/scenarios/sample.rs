//! A small workload to checkpoint: a pod that idles, with a Secret of its own name mounted.

use anyhow::Result;
use serde_json::{Value, json};

use crate::cluster::{Cluster, OPT_IN};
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
