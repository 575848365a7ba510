//! Other ways in: bootkube's DaemonSet with our image, and the overlays.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Scenario, recovery};
use crate::cluster::{APISERVER, CHECKPOINTER, Cluster, MANIFESTS, Node, OPT_IN, Role, Start};
use crate::image::{self, BUSYBOX, IDLE};
use crate::shell::{self, Run};
use crate::wait;

const OVERLAYS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../overlays");
const INACTIVE: &str = "/etc/kubernetes/inactive-manifests";
const LOCK: &str = "/var/run/lock/pod-checkpointer.lock";
/// The container that plays bootkube's checkpointer, whose CRI version no runtime speaks any more.
const BOOTKUBE: &str = "bootkube";
const OLD_POD: &str = "pod-checkpointer-x7k2p";

pub(super) fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("adopt_from_bootkube", Start::Static, from_bootkube),
        Scenario::new("adopt_overlays_are_valid", Start::SelfHosted, overlays_are_valid).tidy(),
        Scenario::new("adopt_service_account", Start::SelfHosted, service_account).soak(),
    ]
}

/// The worst moment for the swap: bootkube's checkpoint is the only apiserver, and the parent's
/// image is missing, so nothing that the API can show would run.
fn from_bootkube(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let image = stand_in_as_bootkube_would(cluster)?;
    hold_the_lock_as_bootkube_would(node)?;

    let objects = include_str!("adopt.yaml").replace("IMAGE", image::CHECKPOINTER);
    let objects = objects.replace("ADDRESS", &cluster.address());
    cluster.apply(&serde_saphyr::from_str::<Vec<Value>>(&objects)?)?;
    let imported = node.wait_for(APISERVER, Role::Checkpoint)?.revision;
    wait::until("our static copy has replaced bootkube's", || {
        ensure!(
            !node.path(&format!("{MANIFESTS}/kube-system-{OLD_POD}.json")).exists(),
            "it stays"
        );
        node.running(CHECKPOINTER, Role::Checkpoint)
    })?;
    node.wait_for_status(APISERVER, "has its parent's revision too", |w| w.assigned != imported)?;
    ensure!(node.status()?.workloads.len() == 2, "{:?}", node.status()?);

    node.sh("rm -r /etc/kubernetes/checkpoint-secrets")?;
    node.sync()?;
    recovery::reboot(cluster)?;
    ensure!(node.only(APISERVER, Role::Checkpoint)?.revision == imported);
    cluster.roll_out(APISERVER, |container| container["image"] = image.clone())?;
    cluster.wait_until_parent_serves(APISERVER)?;
    ensure!(node.copies(BOOTKUBE).is_empty());
    Ok(())
}

/// Gives the apiserver's real image.
fn stand_in_as_bootkube_would(cluster: &Cluster) -> Result<Value> {
    let node = cluster.node();
    let kubeadms = format!("{MANIFESTS}/{APISERVER}.yaml");
    let mut spec = serde_saphyr::from_str::<Value>(&node.read(&kubeadms)?)?["spec"].take();
    spec["tolerations"] = json!([{"operator": "Exists"}]);
    let container = &mut spec["containers"][0];
    let image = std::mem::replace(&mut container["image"], "localhost/missing:1".into());
    let command = container["command"].as_array_mut().context("no command")?;
    command.push("--tls-private-key-file=/tls/tls.key".into());
    let mounts = container["volumeMounts"].as_array_mut().context("no mounts")?;
    mounts.push(json!({"name": "tls", "mountPath": "/tls"}));
    let volumes = spec["volumes"].as_array_mut().context("no volumes")?;
    volumes.insert(0, json!({"name": "tls", "secret": {"secretName": APISERVER}}));
    // bootkube's apiserver declares no port, since its checkpoint would keep the parent out.
    let container = &mut spec["containers"][0];
    container["ports"] = json!([]);
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        container[probe]["httpGet"]["port"] = 6443.into();
    }

    let key = node.read("/etc/kubernetes/pki/apiserver.key")?;
    let (name, labels) = (json!({"name": APISERVER}), json!({"k8s-app": APISERVER}));
    let metadata = json!({"labels": labels, "annotations": {OPT_IN: "true"}});
    let template = json!({"metadata": metadata, "spec": spec});
    let daemon_set = json!({"selector": {"matchLabels": labels}, "template": template});
    cluster.apply(&[
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": name, "stringData": {"tls.key": key}}),
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": name, "spec": daemon_set}),
    ])?;
    let parent = wait::until("the parent is bound", || {
        let pods = cluster.list("pods -l k8s-app=kube-apiserver --field-selector spec.nodeName=n1");
        pods?.pop().context("there is none")
    })?;

    let name = parent["metadata"]["name"].as_str().context("no name")?;
    let folder = format!("/etc/kubernetes/checkpoint-secrets/kube-system/{name}/{APISERVER}");
    node.write(&format!("{folder}/tls.key"), key)?;
    spec["volumes"][0] = json!({"name": "tls", "hostPath": {"path": folder}});
    spec["containers"][0]["image"] = image.clone();
    node.remove(&kubeadms)?;
    node.wait_for_none(APISERVER)?;
    write_checkpoint(node, &parent["metadata"], &spec)?;
    cluster.wait_for_api()?;
    Ok(image)
}

fn hold_the_lock_as_bootkube_would(node: &Node) -> Result<()> {
    let program = "/var/lib/bootkube-checkpoint";
    node.write(program, format!("#!/bin/sh\nexec 9>>{LOCK}\n/usr/bin/flock 9\n{IDLE}\n"))?;
    node.sh(&format!("chmod +x {program}"))?;
    let paths =
        [("program", program, "/checkpoint"), ("usr", "/usr", "/usr"), ("run", "/run", "/var/run")];
    let spec = json!({
        "hostNetwork": true,
        "containers": [{
            "name": BOOTKUBE,
            "image": BUSYBOX,
            "command": ["/checkpoint"],
            "volumeMounts": paths.map(|(name, _, inside)| {
                json!({"name": name, "mountPath": inside, "readOnly": name != "run"})
            }),
        }],
        "volumes": paths.map(|(name, path, _)| json!({"name": name, "hostPath": {"path": path}})),
    });
    write_checkpoint(node, &json!({"name": OLD_POD, "uid": "gone"}), &spec)?;
    wait::until("bootkube's static copy holds the lock", || {
        node.running(BOOTKUBE, Role::Static)?;
        node.sh(&format!("! flock --nonblock {LOCK} true"))
    })
    .map(drop)
}

/// An active checkpoint, in both of its places.
fn write_checkpoint(node: &Node, parent: &Value, spec: &Value) -> Result<()> {
    let name = parent["name"].as_str().context("no name")?;
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": parent["uid"], "controller": true});
    let metadata = json!({
        "name": name,
        "namespace": "kube-system",
        "labels": parent["labels"],
        "annotations": {"checkpointer.alpha.coreos.com/checkpoint-of": name},
        "ownerReferences": [owner],
    });
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    [INACTIVE, MANIFESTS].iter().try_for_each(|folder| {
        node.write(&format!("{folder}/kube-system-{name}.json"), pod.to_string())
    })
}

fn overlays_are_valid(cluster: &Cluster) -> Result<()> {
    let printed = cluster.node().checkpointer("manifest --image registry.example/p:1")?.stdout;
    let overlays = shell::entries(OVERLAYS);
    ensure!(!overlays.is_empty(), "{OVERLAYS} is empty");
    let built =
        overlays.iter().map(|overlay| cluster.kubectl_command("kustomize").arg(overlay).run());
    for objects in built.chain([Ok(printed)]) {
        let validate =
            "apply --server-side --force-conflicts --dry-run=server --validate=strict -f -";
        let accepted = cluster.kubectl_command(validate).feed(&objects?)?;
        ensure!(accepted.contains("daemonset.apps/pod-checkpointer"), "{accepted}");
    }
    Ok(())
}

/// Applies an overlay, with the flags for the cluster's pace.
pub(super) fn install(cluster: &Cluster, overlay: &str) -> Result<()> {
    const ARGS: &str = "/spec/template/spec/containers/0/args";
    let brisk = cluster.checkpointer_daemon_set()?;
    let built = cluster.kubectl(&format!("kustomize {OVERLAYS}/{overlay}"))?;
    let documents = built.split("\n---\n").map(serde_saphyr::from_str::<Value>);
    let mut objects = documents.collect::<Result<Vec<_>, _>>()?;
    for args in objects.iter_mut().filter_map(|object| object.pointer_mut(ARGS)?.as_array_mut()) {
        args.extend(brisk.pointer(ARGS).and_then(Value::as_array).cloned().unwrap_or_default());
    }
    cluster.apply(&objects)
}

fn service_account(cluster: &Cluster) -> Result<()> {
    const FLAG: &str = "--kubeconfig=/etc/pod-checkpointer/kubeconfig";
    let node = cluster.node();
    install(cluster, "service-account")?;
    wait::until("both copies use the service account", || {
        let copies = node.copies(CHECKPOINTER);
        ensure!(copies.len() == 2 && copies.iter().all(|copy| copy.has_flag(FLAG)), "{copies:?}");
        Ok(())
    })?;
    // New parents need new tokens, and their Secret read again.
    cluster.kubectl("delete pods -l component=kube-apiserver --wait=false")?;
    wait::until("a checkpoint stands in", || node.running(APISERVER, Role::Checkpoint))?;
    cluster.wait_until_settled()?;

    recovery::recover(cluster)?;
    cluster.wait_until_settled()?;
    cluster.kubectl("annotate node/n1 pod-checkpointer/status-")?;
    wait::until("it writes the Node's status", || {
        let node = cluster.get("node/n1")?;
        ensure!(node["metadata"]["annotations"]["pod-checkpointer/status"].is_string());
        Ok(())
    })
}
