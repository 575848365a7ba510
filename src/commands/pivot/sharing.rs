//! Makes a DaemonSet share its port and surge, and takes that out of a pod again. No I/O.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::edit::{remove, retain};
use super::workloads::Workload;
use crate::model::pod::{self, containers_mut, items};
use crate::model::{Component, DEFAULT_GRACE, PERMIT_PORT_SHARING, Shape, component_port, keys};

const FLAG: &str = "--permit-port-sharing=true";
/// In seconds: how long an apiserver serves on once its pod is deleted. A DaemonSet deletes the old
/// pod of a surge at once if that is not ready for a moment, as when the kubelet restarts.
const DELAY: u64 = 15;
/// With a `--bind-address`, a few of the old pod's probes reach the new one while that starts.
const FAILURES: u64 = 10;
const THRESHOLD: &str = "failureThreshold";
const GRACE: &str = "terminationGracePeriodSeconds";

fn surge() -> Value {
    json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}})
}

pub(super) fn one_at_a_time() -> Value {
    json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}})
}

pub(super) fn surges(daemon_set: &Value) -> bool {
    let most = &daemon_set["spec"]["updateStrategy"]["rollingUpdate"]["maxSurge"];
    !(most.is_null() || *most == 0 || most == "0%")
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
    if !pod::has_gate(&template["spec"]) {
        delay_stop(template);
        allow_failures(template);
        let gates = items(&template["spec"]["readinessGates"]).cloned();
        let gate = json!({"conditionType": keys::SERVES_GATE});
        template["spec"]["readinessGates"] = gates.chain([gate]).collect();
    }

    let shape = Shape::of(template);
    ensure!(shape.component_port.is_some(), "its command does not show a port of the host's");
    let declares_port = pod::containers(template).any(|it| items(&it["ports"]).len() > 0);
    ensure!(!declares_port, "it declares `ports`, so a second pod would not be scheduled");
    if let Some(obstacle) = shape.sharing.obstacle() {
        bail!("{obstacle}");
    }
    Workload::new(object)
}

fn delay_stop(template: &mut Value) {
    let lacks_hook = |it: &&mut Value| is_apiserver(it) && it["lifecycle"]["preStop"].is_null();
    let Some(container) = containers_mut(&mut template["spec"]).find(lacks_hook) else { return };
    container["lifecycle"]["preStop"] = json!({"sleep": {"seconds": DELAY}});
    // The hook's time comes out of the grace period.
    let grace = template["spec"][GRACE].as_u64().unwrap_or(DEFAULT_GRACE);
    template["spec"][GRACE] = grace.saturating_add(DELAY).into();
    template["metadata"]["annotations"][keys::ADDED_DELAY] = DELAY.to_string().into();
}

fn allow_failures(template: &mut Value) {
    let probe = readiness_probe(&mut template["spec"]);
    let Some(probe) = probe.filter(|it| it[THRESHOLD].as_u64() < Some(FAILURES)) else { return };
    let earlier = std::mem::replace(&mut probe[THRESHOLD], FAILURES.into());
    template["metadata"]["annotations"][keys::EARLIER_THRESHOLD] = earlier.to_string().into();
}

fn readiness_probe(spec: &mut Value) -> Option<&mut Value> {
    let apiserver = containers_mut(spec).find(|container| is_apiserver(container))?;
    apiserver.get_mut("readinessProbe").filter(|probe| probe.is_object())
}

fn is_apiserver(container: &Value) -> bool {
    matches!(component_port(container), Some((Component::Apiserver, _)))
}

/// Leaves a pod as it was before [`enable`]. Its annotations say what that added.
pub(super) fn disable(pod: &mut Value) {
    let [flag, delay, threshold] = keys::PIVOT_ADDITIONS.map(|key| {
        let annotations = pod.pointer_mut("/metadata/annotations")?.as_object_mut()?;
        annotations.remove(key)?.as_str().map(str::to_owned)
    });
    let spec = &mut pod["spec"];
    retain(spec, "readinessGates", |gate| !pod::is_gate(gate));
    if flag.is_some() {
        for container in containers_mut(spec) {
            retain(container, "command", |word| word != FLAG);
            retain(container, "args", |word| word != FLAG);
        }
    }
    if let Some(earlier) = threshold
        && let Some(probe) = readiness_probe(spec).filter(|probe| probe[THRESHOLD] == FAILURES)
    {
        match earlier.parse::<u64>() {
            Ok(earlier) => probe[THRESHOLD] = earlier.into(),
            Err(_) => remove(probe, THRESHOLD),
        }
    }
    let delay = delay.and_then(|it| it.parse().ok());
    let sleeps =
        |it: &&mut Value| is_apiserver(it) && it["lifecycle"]["preStop"]["sleep"].is_object();
    let Some((delay, container)) = delay.zip(containers_mut(spec).find(sleeps)) else { return };
    remove(&mut container["lifecycle"], "preStop");
    if container["lifecycle"] == json!({}) {
        remove(container, "lifecycle");
    }
    match spec[GRACE].as_u64().and_then(|grace| grace.checked_sub(delay)) {
        Some(DEFAULT_GRACE) => remove(spec, GRACE),
        Some(grace @ 1..) => spec[GRACE] = grace.into(),
        _ => {}
    }
}
