//! The node's address in a pod's variables. Under an external cloud provider the kubelet knows none
//! until the API is back.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::model::keys;
use crate::model::pod::{containers_mut, items, items_mut, text};

pub(crate) const HOST_FIELDS: [&str; 2] = ["status.hostIP", "status.hostIPs"];
/// On the host's network these are the node's address too.
pub(crate) const POD_FIELDS: [&str; 2] = ["status.podIP", "status.podIPs"];

pub(crate) fn is_read(container: &Value, fields: &[&str]) -> bool {
    items(&container["env"]).any(|variable| fields.contains(&field_path(variable)))
}

/// Answers, in the kubelet's place, the variables that ask for the node's address.
pub(crate) fn freeze(manifest: &mut Value, address: IpAddr) {
    let host_network = manifest["spec"]["hostNetwork"] == true;
    for container in containers_mut(&mut manifest["spec"]) {
        for variable in items_mut(container, "env") {
            let field = field_path(variable);
            if HOST_FIELDS.contains(&field) || (host_network && POD_FIELDS.contains(&field)) {
                *variable = json!({"name": variable["name"], "value": address});
            }
        }
    }
    manifest["metadata"]["annotations"][keys::NODE_ADDRESS] = json!(address);
}

fn field_path(variable: &Value) -> &str {
    text(&variable["valueFrom"]["fieldRef"]["fieldPath"])
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn the_pods_address_is_the_nodes_only_on_the_hosts_network() {
        let asks = |field| json!({"name": field, "valueFrom": {"fieldRef": {"fieldPath": field}}});
        let env = ["status.hostIP", "status.podIP", "spec.nodeName"].map(asks);
        for (host_network, frozen) in [(true, 2), (false, 1)] {
            let spec = json!({"hostNetwork": host_network, "initContainers": [{"env": env}]});
            let mut pod = json!({"spec": spec});
            freeze(&mut pod, Ipv4Addr::new(192, 0, 2, 11).into());
            let mut expected = env.clone();
            for variable in &mut expected[..frozen] {
                *variable = json!({"name": variable["name"], "value": "192.0.2.11"});
            }
            assert_eq!(pod["spec"]["initContainers"], json!([{"env": expected}]));
        }
    }
}
