//! A static pod becomes a DaemonSet. No I/O.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::cluster::Master;
use super::edit::{for_each_action, remove};
use super::workloads::{MADE_BY_PIVOT, NAMESPACE, SELF_HOSTED, node_label};
use super::{address, sharing};
use crate::model::pod::containers_mut;
use crate::model::{Component, keys, pod};

/// On an apiserver's pod: the address that kubeadm finds this master by.
pub(super) const KUBEADM_ENDPOINT: &str =
    "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";
/// A trial starts only once the pod serves alone, which can be after the kubelet calls it ready.
const TRIAL_MARGIN: Duration = Duration::from_secs(10);

pub(super) fn from_static_pod(
    component: Component,
    static_pod: &Value,
    master: &Master,
    trial_period: Duration,
) -> Value {
    let map = |field| static_pod["metadata"][field].as_object().cloned().unwrap_or_default();
    let mut labels: Map<_, _> = map("labels");
    labels.insert(MADE_BY_PIVOT.into(), component.name().into());
    let mut annotations = map("annotations");
    let of_this_copy = [KUBEADM_ENDPOINT, keys::EXPORT_OF, "kubernetes.io/config."];
    annotations.retain(|key, _| !of_this_copy.iter().any(|start| key.starts_with(start)));
    annotations.insert(keys::OPT_IN[0].into(), "true".into());

    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": component.name(), "namespace": NAMESPACE, "labels": labels},
        "spec": {
            "selector": {"matchLabels": {MADE_BY_PIVOT: component.name()}},
            "minReadySeconds": trial_period.saturating_add(TRIAL_MARGIN).as_secs(),
            "updateStrategy": sharing::one_at_a_time(),
            "template": {
                "metadata": {"labels": labels, "annotations": annotations},
                "spec": pod_spec(component, &static_pod["spec"], master),
            },
        },
    })
}

fn pod_spec(component: Component, static_spec: &Value, master: &Master) -> Value {
    let mut spec = static_spec.clone();
    remove(&mut spec, "nodeName");
    // Admission derives it from the class, and refuses a pod in which the two disagree.
    remove(&mut spec, "priority");
    // A static pod has no token, and tolerates every taint.
    spec["automountServiceAccountToken"] = false.into();
    spec["tolerations"] = json!([{"operator": "Exists"}]);
    spec["nodeSelector"] = json!({node_label(component): SELF_HOSTED});
    // A kubelet may give its own node our label, but not this one.
    if let Some(role) = master.label(keys::CONTROL_PLANE) {
        spec["nodeSelector"][keys::CONTROL_PLANE] = role.into();
    }
    let on_host_network = spec["hostNetwork"] == true;
    for container in containers_mut(&mut spec) {
        drop_ports(container);
        if let Some(address) = master.address.filter(|_| on_host_network) {
            address::generalise(container, address);
        }
    }
    spec
}

/// The scheduler would hold the pod back for as long as the mirror pod has the same ports.
fn drop_ports(container: &mut Value) {
    let declared = json!({"ports": container["ports"]});
    for_each_action(container, |action| {
        if let Some(number) = pod::port_number(&declared, &action["port"]) {
            action["port"] = number.into();
        }
    });
    remove(container, "ports");
}
