//! An installer has applied workloads of its own.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::commands::{is_static, refused, run, self_hosted, wait_until_static};
use crate::cluster::{APISERVER, Cluster, OPT_IN, ROLE_LABEL, Role, SCHEDULER, manifest};
use crate::install::CONTROL_PLANE;
use crate::scenarios::changes::BAD_FLAG;
use crate::wait;

/// The static pod under another name, with a token, and without its declared ports.
fn workload(cluster: &Cluster, kind: &str, component: &str, flag: &str) -> Result<Value> {
    let mut spec = static_spec(cluster, component)?;
    spec["tolerations"] = json!([{"key": ROLE_LABEL, "operator": "Exists"}]);
    let container = &mut spec["containers"][0];
    let port = container["ports"].take()[0]["containerPort"].clone();
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        if let Some(probe) = container.get_mut(probe).filter(|_| port.is_number()) {
            probe["httpGet"]["port"] = port.clone();
        }
    }
    container["args"] = json!([flag]);
    let labels = json!({"k8s-app": component});
    let metadata = json!({"labels": labels, "annotations": {OPT_IN: "true"}});
    Ok(json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": format!("own-{component}")},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": metadata, "spec": spec}},
    }))
}

fn static_spec(cluster: &Cluster, component: &str) -> Result<Value> {
    let yaml = cluster.node().read(&manifest(component))?;
    Ok(serde_saphyr::from_str::<Value>(&yaml)?["spec"].take())
}

/// Pivots the first master, with a Deployment for each of these components. Gives their names.
pub(crate) fn to_deployments(cluster: &Cluster, components: &[&str]) -> Result<Vec<String>> {
    let deployments = components.iter().map(|name| workload(cluster, "Deployment", name, "--v=1"));
    cluster.apply(&deployments.collect::<Result<Vec<_>>>()?)?;
    run(cluster.node(), "pivot")?;
    Ok(components.iter().map(|component| format!("own-{component}")).collect())
}

pub(super) fn cannot_start(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let read = || CONTROL_PLANE.map(|name| node.read(&manifest(name)).ok());
    let originals = read();
    cluster.apply(&[workload(cluster, "DaemonSet", APISERVER, BAD_FLAG)?])?;
    let api = cluster.watch_api();
    refused(node, "pivot", "exited with code")?;
    api.stop()?;
    node.running(APISERVER, Role::Static)?;
    node.api_ready()?;
    ensure!(read() == originals, "a manifest has changed");
    // Its checkpoint may outlast it, which the next pivot must allow for.
    cluster.kubectl(&format!("delete daemonset/own-{APISERVER}"))?;
    wait_until_static(cluster)
}

pub(super) fn own_workloads(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let mut apiserver = workload(cluster, "DaemonSet", APISERVER, "--v=1")?;
    // Two of these do not fit on the node.
    let memory = cluster.kubectl("get node/n1 -o jsonpath={.status.allocatable.memory}")?;
    let most = format!("{}Ki", memory.trim_end_matches("Ki").parse::<u64>()? * 3 / 5);
    apiserver["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["memory"] =
        most.into();
    cluster.apply(&[apiserver, workload(cluster, "Deployment", SCHEDULER, "--v=1")?])?;
    wait::until("the installer's apiserver is in back-off", || {
        let pods = cluster.kubectl(&format!("get pods -l k8s-app={APISERVER}"))?;
        ensure!(pods.contains("CrashLoopBackOff"), "{pods}");
        Ok(())
    })?;

    for _there_and_back in 0..2 {
        super::measure(cluster, "pivot")?;
        self_hosted(node)?;
        for name in [APISERVER, SCHEDULER] {
            ensure!(node.only(name, Role::Parent)?.pod.starts_with("own-"));
        }
        run(node, "unpivot")?;
        wait_until_static(cluster)?;
        ensure!(node.only(APISERVER, Role::Static)?.has_flag("--v=1"));
        cluster.get(&format!("daemonset/own-{APISERVER}"))?;
        cluster.get(&format!("deployment/own-{SCHEDULER}"))?;
        cluster.wait_until_pods_are_scheduled()?;
        wait::until("their checkpoints are erased", || {
            ensure!(CONTROL_PLANE.iter().all(|c| node.stored(&format!("own-{c}")).is_none()));
            is_static(node)
        })?;
    }
    Ok(())
}
