//! The chart says what the one-file manifest and its overlays say. This needs Helm, and no cluster.
#![cfg(test)]

use std::process::Command;

use serde_json::{Value, json};

const MANIFEST: &str = include_str!("../../manifests/pod-checkpointer.yaml");
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../chart");

fn parse(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

/// The objects, or why the values are refused.
fn template(flags: &str) -> Result<Vec<Value>, String> {
    let mut helm = Command::new("helm");
    helm.args(["template", "any", ".", "--namespace=kube-system"]).args(flags.split_whitespace());
    let output = helm.current_dir(CHART).output().expect("`make linters` installs Helm");
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(parse(&text(output.stdout))) } else { Err(text(output.stderr)) }
}

fn of_kind(objects: &[Value], kind: &str) -> Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap().clone()
}

fn pod_spec(flags: &str) -> Value {
    of_kind(&template(flags).unwrap(), "DaemonSet")["spec"]["template"]["spec"].take()
}

#[test]
fn its_defaults_are_the_install_manifest() {
    assert_eq!(template("").unwrap(), parse(MANIFEST));
}

#[test]
fn its_identity_is_the_overlays_and_outlasts_an_uninstall() {
    let identity = parse(include_str!("../../overlays/service-account/identity.yaml"));
    let rbac = parse(include_str!("../../overlays/service-account/rbac.yaml"));
    let chart = template("--set serviceAccount.create=true").unwrap();
    assert_eq!(chart.len(), 1 + identity.len() + rbac.len());
    for mut expected in identity.into_iter().chain(rbac) {
        expected["metadata"]["annotations"]["helm.sh/resource-policy"] = "keep".into();
        assert_eq!(of_kind(&chart, expected["kind"].as_str().unwrap()), expected);
    }
}

#[test]
fn its_monitor_has_a_port_to_scrape_and_the_shipped_alerts() {
    let flags = "--set podMonitor.enabled=true";
    let (chart, container) = (template(flags).unwrap(), &pod_spec(flags)["containers"][0]);
    let patch = parse(include_str!("../../overlays/prometheus/patch.yaml"));
    for field in ["args", "ports"] {
        assert_eq!(container[field], patch[0]["spec"]["template"]["spec"]["containers"][0][field]);
    }
    let endpoint = &of_kind(&chart, "PodMonitor")["spec"]["podMetricsEndpoints"][0];
    assert_eq!(endpoint["port"], container["ports"][0]["name"]);
    let alerts = parse(include_str!("../../manifests/alerts.yaml"));
    assert_eq!(of_kind(&chart, "PrometheusRule")["spec"], alerts[0]);
}

#[test]
fn every_path_that_a_flag_names_is_mounted_where_it_is_on_the_host() {
    for flags in [
        "-f values-k3s.yaml",
        "--set runtime.socket=unix:///run/crio/crio.sock,paths.checkpoints=/srv/store",
    ] {
        let spec = pod_spec(flags);
        let list = |value: &Value| value.as_array().unwrap().clone();
        let container = &spec["containers"][0];
        for flag in list(&container["args"]) {
            let (_, path) = flag.as_str().unwrap().split_once('=').unwrap();
            let holds = |mount: &Value| {
                let folder = mount["mountPath"].as_str().unwrap();
                let is_its =
                    |it: &Value| it["name"] == mount["name"] && it["hostPath"]["path"] == folder;
                path.starts_with(folder) && list(&spec["volumes"]).iter().any(is_its)
            };
            assert!(list(&container["volumeMounts"]).iter().any(holds), "{flag}");
        }
    }
}

#[test]
fn a_selector_and_timers_take_the_place_of_the_defaults() {
    let spec =
        pod_spec("--set nodeSelector.role=master,timers.handoverTimeout=1m30s,namespaces={a,b}");
    assert_eq!(
        [&spec["nodeSelector"], &spec["affinity"]],
        [&json!({"role": "master"}), &Value::Null]
    );
    assert_eq!(
        spec["containers"][0]["args"],
        json!(["--namespaces=a,b", "--handover-timeout=1m30s"])
    );
}

#[test]
fn the_schema_names_a_wrong_value() {
    for (value, name) in [
        ("image.tga=1", "tga"),
        ("timers.trialPeriod=soon", "trialPeriod"),
        ("paths.manifests=relative", "manifests"),
        ("runtime.socket=tcp://host:1", "socket"),
    ] {
        let error = template(&format!("--set {value}")).unwrap_err();
        assert!(error.contains(name), "{error}");
    }
}
