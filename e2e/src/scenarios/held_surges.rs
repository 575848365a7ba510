//! A surge that cannot end leaves the old pod serving, and status says why.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::sharing::unnoticed;
use super::{Scenario, surges};
use crate::cluster::{APISERVER, Cluster, Role, Start, set_flag};
use crate::wait;

pub(super) fn scenarios() -> Vec<Scenario> {
    let scenario = |name, run| Scenario::new(name, Start::Pivoted, run).tidy().soak();
    vec![
        scenario("sharing_wrong_port", wrong_port),
        scenario("sharing_restart_fails", restart_fails),
        scenario("sharing_gate_refused", gate_refused),
    ]
}

/// Rolls out a flag with which an apiserver cannot run beside the old one.
pub(super) fn block(cluster: &Cluster, flag: &str, cause: &str) -> Result<()> {
    surges::wait_until_ready(cluster)?;
    cluster.roll_out(APISERVER, |container| {
        set_flag(container, flag);
        container["startupProbe"]["failureThreshold"] = json!(1);
    })?;
    let node = cluster.node();
    node.wait_for_status(APISERVER, "is blocked", |w| w.reason() == Some("RolloutBlocked"))?;
    wait_until_stopped(cluster, cause)
}

pub(super) fn wait_until_stopped(cluster: &Cluster, cause: &str) -> Result<()> {
    wait::until("the new pod is stopped", || {
        let events = cluster.kubectl("get events --field-selector reason=CheckpointStopped")?;
        ensure!(events.contains(cause), "{events}");
        Ok(())
    })
}

/// The old pod answers the kubelet's probes of the new one, which listens where no client looks.
fn wrong_port(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let (old, good) = (node.only(APISERVER, Role::Parent)?, node.workload(APISERVER)?.active);
    unnoticed(cluster, || {
        block(cluster, "--secure-port=6444", "different addresses or ports")?;
        wait::throughout(Duration::from_secs(45), "the old pod stays", || {
            let pod = cluster.get(&format!("pod/{}", old.pod))?;
            ensure!(pod["metadata"]["deletionTimestamp"].is_null(), "it is deleted");
            Ok(())
        })
    })?;
    // An operator goes on all the same.
    cluster.kubectl(&format!("delete pod/{} --wait=false", old.pod))?;
    let failed = node.wait_for_status(APISERVER, "has fallen back", |w| {
        w.reason() == Some("RevisionFailed") && w.served_by == "checkpoint"
    })?;
    ensure!(failed.active == good && failed.last_known_good == good, "{failed:?}");
    cluster.wait_for_api()?;
    surges::undo(cluster)
}

/// The new pod has the proven revision, which a boot would use.
fn restart_fails(cluster: &Cluster) -> Result<()> {
    const KEY: &str = "/etc/kubernetes/pki/sa.pub";
    let node = cluster.node();
    unnoticed(cluster, || {
        node.sh(&format!("mv {KEY} {KEY}.away"))?;
        cluster.kubectl("rollout restart daemonset/kube-apiserver")?;
        node.wait_until_unsafe("RehearsalFailed")?;
        node.sh(&format!("mv {KEY}.away {KEY}"))?;
        surges::wait_until_rolled_out(cluster, APISERVER)
    })
}

fn gate_refused(cluster: &Cluster) -> Result<()> {
    const NAME: &str = "no-gates";
    let object = |kind: &str, spec| {
        let version = "admissionregistration.k8s.io/v1";
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": NAME}, "spec": spec})
    };
    let policy = json!({
        "matchConstraints": {"resourceRules": [{
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "operations": ["UPDATE"],
            "resources": ["pods/status"],
        }]},
        "validations": [{
            "expression": "[object, oldObject].map(pod, has(pod.status.conditions) && \
                pod.status.conditions.exists(it, it.type == 'pod-checkpointer/serves')) != [true, false]",
            "reason": "Forbidden",
        }],
    });
    let binding = json!({"policyName": NAME, "validationActions": ["Deny"]});
    cluster.apply(&[
        object("ValidatingAdmissionPolicy", policy),
        object("ValidatingAdmissionPolicyBinding", binding),
    ])?;
    unnoticed(cluster, || {
        let node = cluster.node();
        cluster.roll_out_flag(APISERVER, "--v=3")?;
        node.wait_for_status(APISERVER, "is refused", |w| w.reason() == Some("GateRefused"))?;
        cluster.kubectl(&format!(
            "delete validatingadmissionpolicybinding,validatingadmissionpolicy {NAME}"
        ))?;
        node.wait_for_status(APISERVER, "is let through", |w| w.reason().is_none())?;
        ensure!(node.copies(APISERVER).len() == 2, "the reason outlasted the surge");
        surges::wait_until_rolled_out(cluster, APISERVER)
    })
}
