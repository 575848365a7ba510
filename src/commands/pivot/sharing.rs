//! Makes a DaemonSet share its port and surge, and takes that out of a pod again. No I/O.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::edit::{remove, retain};
use super::workloads::Workload;
use crate::model::pod::{self, containers_mut, items};
use crate::model::{PERMIT_PORT_SHARING, Shape, component_port, keys};

const FLAG: &str = "--permit-port-sharing=true";

fn surge() -> Value {
    json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}})
}

pub(super) fn surges(daemon_set: &Value) -> bool {
    let most = &daemon_set["spec"]["updateStrategy"]["rollingUpdate"]["maxSurge"];
    !(most.is_null() || *most == 0 || most == "0%")
}

pub(super) fn has_gate(spec: &Value) -> bool {
    items(&spec["readinessGates"]).any(is_gate)
}

fn is_gate(gate: &Value) -> bool {
    gate["conditionType"] == keys::SERVES_GATE
}

/// Adds only what is missing. An error says why two of its pods could not run on one node.
pub(super) fn enable(daemon_set: &Workload) -> Result<Workload> {
    let mut object = daemon_set.object.clone();
    let strategy = &object["spec"]["updateStrategy"]["type"];
    ensure!(strategy == "RollingUpdate", "its update strategy is {strategy}");
    if !surges(&object) {
        object["spec"]["updateStrategy"] = surge();
    }
    let template = &mut object["spec"]["template"];
    let lacks_flag = |it: &&mut Value| {
        component_port(it).is_some() && pod::flag(it, PERMIT_PORT_SHARING).is_none()
    };
    let container = containers_mut(&mut template["spec"]).find(lacks_flag);
    if let Some(container) = container {
        let field = if items(&container["args"]).len() > 0 { "args" } else { "command" };
        container[field] = items(&container[field]).cloned().chain([FLAG.into()]).collect();
        template["metadata"]["annotations"][keys::ADDED_FLAG] = FLAG.into();
    }
    if !has_gate(&template["spec"]) {
        let gates = items(&template["spec"]["readinessGates"]).cloned();
        let gate = json!({"conditionType": keys::SERVES_GATE});
        template["spec"]["readinessGates"] = gates.chain([gate]).collect();
    }

    let shape = Shape::of(template);
    ensure!(shape.component_port.is_some(), "its command does not show a port of the host's");
    ensure!(shape.long_running().count() == 1, "it has other containers, which may not run twice");
    let declares_port = pod::containers(template).any(|it| items(&it["ports"]).len() > 0);
    ensure!(!declares_port, "it declares `ports`, so a second pod would not be scheduled");
    if let Some(obstacle) = shape.sharing.obstacle() {
        bail!("{obstacle}");
    }
    Workload::new(object)
}

/// Leaves a pod or a template as it was before [`enable`].
pub(super) fn disable(pod: &mut Value) {
    retain(&mut pod["spec"], "readinessGates", |gate| !is_gate(gate));
    if pod::annotation(pod, keys::ADDED_FLAG).is_some() {
        remove(&mut pod["metadata"]["annotations"], keys::ADDED_FLAG);
        for container in containers_mut(&mut pod["spec"]) {
            retain(container, "command", |word| word != FLAG);
            retain(container, "args", |word| word != FLAG);
        }
    }
}
