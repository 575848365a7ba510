//! What the tests put in the API.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

pub(crate) const NODE: &str = "master-1";

/// A DaemonSet's pod that asks for nothing.
pub(crate) fn pod(workload: &str) -> Value {
    let name = format!("{workload}-abcde");
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": "kube-system",
            "uid": format!("uid-of-{name}"),
            "creationTimestamp": "2020-01-01T00:00:00Z",
            "annotations": {},
            "ownerReferences": [{
                "apiVersion": "apps/v1", "kind": "DaemonSet", "name": workload, "uid": "owner",
                "controller": true,
            }],
        },
        "spec": {
            "nodeName": NODE,
            "hostNetwork": true,
            "containers": [{"name": "main", "image": "app", "command": ["run"]}],
        },
        "status": {"phase": "Running", "hostIP": "127.0.0.1"},
    })
}

pub(crate) fn plain_parent(workload: &str) -> Value {
    let mut pod = pod(workload);
    pod["metadata"]["annotations"]["checkpointer.alpha.coreos.com/checkpoint"] = "true".into();
    pod
}

/// It has a token, and the Secret of its own name both as a volume and as a variable.
pub(crate) fn parent(workload: &str) -> Value {
    let mut pod = plain_parent(workload);
    let token = json!({"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}});
    let spec = &mut pod["spec"];
    spec["serviceAccountName"] = workload.into();
    spec["volumes"] = json!([
        {"name": "tls", "secret": {"secretName": workload}},
        {"name": "access", "projected": {"sources": [token]}},
    ]);
    let container = &mut spec["containers"][0];
    container["volumeMounts"] =
        json!([{"name": "tls", "mountPath": "/tls"}, {"name": "access", "mountPath": "/access"}]);
    container["env"] =
        json!([{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": workload, "key": "key"}}}]);
    pod
}

pub(crate) fn secret(name: &str, value: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": "kube-system"},
        "data": {"key": STANDARD.encode(value)},
    })
}
