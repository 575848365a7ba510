//! An exported revision becomes the static pod that kubeadm would know. No I/O.

use serde_json::{Value, json};

use super::cluster::Master;
use super::daemon_set::KUBEADM_ENDPOINT;
use super::edit::{remove, retain};
use super::workloads::{MADE_BY_PIVOT, NAMESPACE};
use super::{address, sharing};
use crate::convert::{SERVICE_ACCOUNT_PATH, requested, thousandths};
use crate::model::pod::{containers, containers_mut, is_live, items, text};
use crate::model::{Component, keys, pod};

/// `template` is the workload's pod, or null if that is gone. It has what a checkpoint gives up.
pub(super) fn from_export(
    component: Component,
    mut pod: Value,
    template: &Value,
    master: &Master,
) -> Value {
    sharing::disable(&mut pod);
    let on_host_network = pod["spec"]["hostNetwork"] == true;
    for container in containers_mut(&mut pod["spec"]) {
        let original = containers(template).find(|other| other["name"] == container["name"]);
        restore(container, original.unwrap_or(&Value::Null));
        if let Some(address) = master.address.filter(|_| on_host_network) {
            address::localise(container, address);
        }
    }

    let mut labels = template["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    labels.remove(MADE_BY_PIVOT);
    labels.insert("component".into(), component.name().into());
    labels.insert("tier".into(), "control-plane".into());
    let mut annotations = pod["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.remove(keys::EXPORT_OF);
    if let Some(endpoint) = endpoint(&pod, master).filter(|_| component == Component::Apiserver) {
        annotations.insert(KUBEADM_ENDPOINT.into(), endpoint.into());
    }
    pod["metadata"] = json!({"name": component.name(), "namespace": NAMESPACE, "labels": labels});
    if !annotations.is_empty() {
        pod["metadata"]["annotations"] = annotations.into();
    }
    pod
}

fn restore(container: &mut Value, original: &Value) {
    // With other limits the template is not this revision's, and its requests might exceed ours.
    if original["resources"].is_object()
        && original["resources"]["limits"] == container["resources"]["limits"]
    {
        container["resources"] = original["resources"].clone();
    }
    let is_client = items(&container["volumeMounts"])
        .any(|mount| text(&mount["mountPath"]).starts_with(SERVICE_ACCOUNT_PATH));
    retain(container, "env", |variable| {
        let is_api_address = matches!(
            text(&variable["name"]),
            "KUBERNETES_SERVICE_HOST" | "KUBERNETES_SERVICE_PORT"
        );
        let is_own = items(&original["env"]).any(|own| own["name"] == variable["name"]);
        !is_api_address || is_client || is_own
    });
}

fn endpoint(pod: &Value, master: &Master) -> Option<String> {
    let flag = |name| containers(pod).find_map(|container| pod::flag(container, name));
    let address = flag("advertise-address").and_then(|text| text.parse().ok()).or(master.address)?;
    let port = flag("secure-port").map_or(Some(6443), |port| port.parse().ok())?;
    Some(std::net::SocketAddr::new(address, port).to_string())
}

/// The kubelet would refuse for good a static pod that does not fit beside its parent, or evict
/// others for it. Returns the resources whose requests had to go.
pub(super) fn make_fit(
    pod: &mut Value,
    neighbours: &[Value],
    master: &Master,
) -> Vec<&'static str> {
    let resources = lacking(pod, neighbours, master);
    for container in containers_mut(&mut pod["spec"]) {
        for resource in &resources {
            // An absent request would copy the limit.
            if container["resources"]["limits"].get(resource).is_some() {
                container["resources"]["requests"][resource] = "0".into();
            } else if let Some(requests) = container.pointer_mut("/resources/requests") {
                remove(requests, resource);
            }
        }
    }
    resources
}

/// The resources of which the node has too little for this pod's requests beside its neighbours'.
pub(super) fn lacking(pod: &Value, neighbours: &[Value], master: &Master) -> Vec<&'static str> {
    let mut resources = vec!["cpu", "memory", "ephemeral-storage"];
    resources.retain(|resource| {
        let taken: u128 =
            neighbours.iter().filter(|p| is_live(p)).map(|p| requested(p, resource)).sum();
        let room = thousandths(&master.object["status"]["allocatable"][resource]);
        let wanted = requested(pod, resource);
        wanted > 0 && room.is_some_and(|room| taken + wanted > room)
    });
    resources
}
