//! A container started from a checkpoint, on a boot with no API, sees what its parent saw.

mod trust_bundle;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Scenario;
use crate::cluster::{Cluster, MANIFESTS, Node, OPT_IN, Role, Start};
use crate::image::Image;
use crate::shell::Run;
use crate::wait;

/// Its entry point runs the script, and has a `$` of its own for the launcher to leave alone.
const IMAGE: &str = "localhost/reporter:e2e";
const ENTRY_POINT: &str = r#"exec sh /reports/.script "$0" "$@" '$$ $(PLAIN)'"#;
const REPORTS: &str = "/var/lib/reports";

/// Each report that `pods.yaml` gives, with a line of it, so that two empty reports do not match.
const EXPECTED: [(&str, &str); 13] = [
    ("files", r"file /seen/whole/blob 644 0:0 377\0376"),
    ("group-first", "folder /seen/private/in 2755 0:2000"),
    ("group-second", "token /var/run/secrets/kubernetes.io/serviceaccount/token 640 0:2000 aud:"),
    ("user", "unreadable /seen/private/PASSWORD 400 0:0"),
    ("init-once", "variable 2nd.secret=odd-secret"),
    ("sidecar", "argument odd-name"),
    ("inlined", "variable PLAIN=plain and $(PLAIN) and $(LATER)"),
    ("inlined-probe-once", "argument $(P_PLAIN)"),
    ("launched", "argument --password=p4ss $(PLAIN) $$"),
    ("launched-probe-once", "variable KEY=from-the-secret"),
    ("launched-hook-once", "argument $(KEY)"),
    ("resized", "argument resized"),
    ("stateful", "on stateful-0"),
];

/// The annotation's value and the namespace of pods that get no checkpoint, and whether they are told.
const NEAR_MISSES: [(&str, &str, &str, bool); 3] = [
    ("misspelt", "yes", "kube-system", true),
    ("outsider", "true", "default", true),
    ("declined", "false", "kube-system", false),
];

pub(super) fn scenarios() -> Vec<Scenario> {
    let mut gated = Scenario::new(
        "conversion_of_a_trust_bundle",
        Start::Installed,
        trust_bundle::matches_the_parent,
    );
    // The gates and the API's version are this release's.
    gated.spec.kubernetes = Some("1.34.3");
    vec![
        Scenario::new("conversion_matches_the_parent", Start::Installed, matches_the_parent),
        gated.soak(),
    ]
}

fn matches_the_parent(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    cluster.import(&Image::busybox(IMAGE, ENTRY_POINT)?)?;
    node.write(&format!("{REPORTS}/.script"), include_str!("report.sh"))?;
    node.sh(&format!("chmod 777 {REPORTS}"))?;
    create_lasting_token(cluster)?;
    let octal = serde_saphyr::options! { legacy_octal_numbers: true };
    let mut objects: Vec<Value> =
        serde_saphyr::from_str_multiple_with_options(include_str!("pods.yaml"), octal)?;
    objects.extend([clients(node)?, edited_map(), edited_pod()]);
    objects.iter_mut().for_each(complete);
    if cluster.kubernetes_version() < "1.33" {
        objects.iter_mut().for_each(remove_newer_fields);
    }
    // A checkpoint would stand in for a parent that is slow to start, and report in its name.
    node.sh("pod-checkpointer pause")?;
    // A server-side apply would refuse a variable that is defined twice.
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    cluster.kubectl_command("create --validate=false -f -").feed(&list.to_string())?;

    create_near_misses(cluster)?;
    let parents = wait::until("the parents have reported", || reports(node))?;
    a_refusal_keeps_the_earlier_revision(cluster)?;
    node.wait_for("bound", Role::Parent)?;
    node.sh("pod-checkpointer resume")?;
    wait::until("every pod is saved, with its tokens", || {
        let workloads = node.status()?.workloads;
        let saved = workloads.iter().filter(|w| w.error.is_none() && !w.revisions.is_empty());
        // The checkpointer's own counts in place of the refused one.
        let pods = objects.iter().filter(|object| object.get("spec").is_some());
        ensure!(saved.count() == pods.count(), "{workloads:?}");
        Ok(())
    })?;

    let apiserver = format!("{MANIFESTS}/kube-apiserver.yaml");
    let manifest = node.read(&apiserver)?;
    node.power_off()?;
    node.remove(&apiserver)?;
    for report in parents.keys().chain([&"edited"]) {
        node.remove(&format!("{REPORTS}/{report}"))?;
    }
    node.power_on()?;

    let checkpoints = wait::until("the checkpoints have reported", || reports(node))?;
    compare(&parents, &checkpoints)?;
    manifests_hold_no_secret(node)?;
    let edited = wait::until("edited has reported", || node.read(&format!("{REPORTS}/edited")))?;
    ensure!(edited.contains("/seen/kept 644 0:0 2") && !edited.contains("removed"), "{edited}");
    node.wait_for("bound", Role::Checkpoint)?;
    ensure!(cluster.api_ready().is_err(), "the API came back too soon");

    node.write(&format!("{REPORTS}/.ask"), "")?;
    node.write(&apiserver, manifest)?;
    for (client, account) in [("bound", "default"), ("lasting", "lasting")] {
        wait::until(&format!("the API knows the checkpoint by its {client} token"), || {
            let answer = node.read(&format!("{REPORTS}/{client}"))?;
            ensure!(answer.contains(&format!("serviceaccount:kube-system:{account}")), "{answer}");
            Ok(())
        })?;
        node.only(client, Role::Checkpoint)?;
    }
    near_misses_are_told(cluster)
}

/// Adds what every pod here has.
fn complete(object: &mut Value) {
    let pod = match object["kind"].as_str() {
        Some("Pod") => object,
        Some("StatefulSet") => &mut object["spec"]["template"],
        _ => return,
    };
    let default = |field: &mut Value, value: Value| {
        if field.is_null() {
            *field = value;
        }
    };
    let append = |list: &mut Value, item: Value| {
        *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect();
    };
    default(&mut pod["metadata"]["annotations"][OPT_IN], "true".into());
    let spec = &mut pod["spec"];
    default(&mut spec["hostNetwork"], true.into());
    spec["nodeName"] = "n1".into();
    append(&mut spec["volumes"], json!({"name": "reports", "hostPath": {"path": REPORTS}}));
    for list in ["initContainers", "containers"] {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            container["image"] = IMAGE.into();
            append(
                &mut container["volumeMounts"],
                json!({"name": "reports", "mountPath": "/reports"}),
            );
        }
    }
}

/// The StatefulSet has all that an older apiserver would refuse.
fn remove_newer_fields(object: &mut Value) {
    for field in [
        "dnsConfig",
        "initContainers/0/resizePolicy",
        "initContainers/0/env",
        "containers/0/lifecycle",
    ] {
        object.pointer_mut(&format!("/spec/template/spec/{field}")).map(Value::take);
    }
}

fn pod(name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

/// The manual's way to a token that outlives its pod.
fn create_lasting_token(cluster: &Cluster) -> Result<()> {
    cluster.apply(&[
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "lasting"}}),
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "kubernetes.io/service-account-token",
            "metadata": {"name": "lasting", "annotations": {"kubernetes.io/service-account.name": "lasting"}},
        }),
    ])?;
    wait::until("the Secret is given its token", || {
        ensure!(cluster.get("secret/lasting")?["data"]["token"].is_string());
        Ok(())
    })
}

/// Once `.ask` exists, kubectl asks the API who it is, and a parent no longer gets past its init
/// container. So the answers can only be the checkpoint's.
fn clients(node: &Node) -> Result<Value> {
    let kubectl = node.sh("readlink -f \"$(command -v kubectl)\"")?;
    let ask = "until [ -e /reports/.ask ] && /kubectl auth whoami >/reports/$0 2>&1; do sleep 1; done; sleep inf";
    let program = json!({"name": "kubectl", "mountPath": "/kubectl"});
    let lasting =
        json!({"name": "lasting", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"});
    Ok(pod(
        "clients",
        &json!({
            "initContainers": [{"name": "gate", "command": ["sh", "-c", "[ ! -e /reports/.ask ] || sleep inf"]}],
            "containers": [
                {"name": "bound", "command": ["sh", "-c", ask, "bound"], "volumeMounts": [program]},
                {"name": "lasting", "command": ["sh", "-c", ask, "lasting"], "volumeMounts": [program, lasting]},
            ],
            "volumes": [
                {"name": "kubectl", "hostPath": {"path": kubectl.trim()}},
                {"name": "lasting", "secret": {"secretName": "lasting"}},
            ],
        }),
    ))
}

fn edited_map() -> Value {
    let data = json!({"kept": "1", "removed": "1"});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "edited"}, "data": data})
}

fn edited_pod() -> Value {
    let mounts = json!([{"name": "map", "mountPath": "/seen"}]);
    pod(
        "edited",
        &json!({
            "containers": [{"name": "edited", "args": ["edited"], "volumeMounts": mounts}],
            "volumes": [{"name": "map", "configMap": {"name": "edited"}}],
        }),
    )
}

fn a_refusal_keeps_the_earlier_revision(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    wait::until("edited has reported", || node.read(&format!("{REPORTS}/edited")))?;
    node.wait_for_status("edited", "is saved", |workload| workload.revisions.len() == 1)?;
    cluster.edit("configmap/edited", |map| map["data"] = json!({"kept": "2"}))?;
    node.wait_for_status("edited", "is saved again", |workload| workload.revisions.len() == 2)?;

    cluster.edit("pod/edited", |pod| pod["spec"]["activeDeadlineSeconds"] = 1_000_000.into())?;
    let refused = node.wait_for_status("edited", "is refused by its field", |workload| {
        workload.error.as_ref().is_some_and(|e| e.message.contains("spec.activeDeadlineSeconds"))
    })?;
    ensure!(refused.revisions.len() == 2, "{refused:?}");
    Ok(())
}

fn create_near_misses(cluster: &Cluster) -> Result<()> {
    for (name, value, namespace, _) in NEAR_MISSES {
        let mut pod = pod(name, &json!({"containers": [{"name": name, "args": [name]}]}));
        pod["metadata"]["annotations"][OPT_IN] = value.into();
        complete(&mut pod);
        cluster.kubectl_command(&format!("create -n {namespace} -f -")).feed(&pod.to_string())?;
    }
    Ok(())
}

fn near_misses_are_told(cluster: &Cluster) -> Result<()> {
    wait::until("near misses get a Warning Event, and false gets none", || {
        let events = cluster.list("events -A --field-selector type=Warning")?;
        for (name, _, _, is_told) in NEAR_MISSES {
            let is_ours = |event: &Value| event["source"]["component"] == "pod-checkpointer";
            let found = events.iter().any(|e| is_ours(e) && e["involvedObject"]["name"] == name);
            ensure!(found == is_told, "{name} has an Event: {found}");
            ensure!(cluster.node().stored(name).is_none(), "{name} has a checkpoint");
        }
        Ok(())
    })
}

fn reports(node: &Node) -> Result<BTreeMap<&'static str, String>> {
    let read = |(name, _)| {
        // A variable or a file need not be UTF-8.
        let bytes = std::fs::read(node.path(&format!("{REPORTS}/{name}"))).context(name)?;
        Ok((name, String::from_utf8_lossy(&bytes).into_owned()))
    };
    EXPECTED.into_iter().map(read).collect()
}

fn compare(parents: &BTreeMap<&str, String>, checkpoints: &BTreeMap<&str, String>) -> Result<()> {
    let mut differences = Vec::new();
    for (name, line) in EXPECTED {
        let (parent, checkpoint) = (&parents[name], &checkpoints[name]);
        ensure!(parent.contains(line), "the parent's report {name} lacks {line}:\n{parent}");
        if parent != checkpoint {
            let [saw, sees] = [parent, checkpoint].map(|r| r.lines().collect::<BTreeSet<_>>());
            differences.push(format!("{name}: only the parent {:#?}", &saw - &sees));
            differences.push(format!("{name}: only the checkpoint {:#?}", &sees - &saw));
        }
    }
    ensure!(differences.is_empty(), "{}", differences.join("\n"));
    let lines: usize = parents.values().map(|report| report.lines().count()).sum();
    wait::note(format!("{} reports match, in all their {lines} lines", parents.len()));
    Ok(())
}

/// The kubelet publishes each manifest as a mirror pod.
fn manifests_hold_no_secret(node: &Node) -> Result<()> {
    for name in node.manifests() {
        let manifest = node.read(&format!("{MANIFESTS}/{name}"))?;
        for value in ["p4ss", "from-the-secret", "odd-secret"] {
            ensure!(!manifest.contains(value), "{name} holds a Secret's value");
        }
    }
    Ok(())
}
