//! Self-hosts the control plane as an installer would: annotated DaemonSets, made from kubeadm's
//! manifests.
//!
//! The parents are as awkward to checkpoint as real ones. They have a token, declared ports and
//! named probes, and the apiserver has its key in a Secret and asks for over half of the memory.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{APISERVER, CHECKPOINTER, Cluster, Node, OPT_IN, ROLE_LABEL, api, manifest};
use crate::install::CONTROL_PLANE;
use crate::shell::Run;
use crate::wait;

const PROBES: [&str; 3] = ["startupProbe", "livenessProbe", "readinessProbe"];

impl Cluster {
    /// Before boot. The scheduler would hold a DaemonSet's pod back for a static pod's ports.
    pub(crate) fn make_room_for_daemon_sets(&self) -> Result<()> {
        for (node, component) in self.components() {
            let mut pod = static_pod(node, component)?;
            let container = &mut pod["spec"]["containers"][0];
            container["ports"] = json!([]);
            point_probes_at(container, &port(component).into());
            node.write(&manifest(component), pod.to_string())?;
        }
        Ok(())
    }

    pub(crate) fn self_host(&self) -> Result<()> {
        let mut objects = vec![self.serving_secret()?];
        for component in CONTROL_PLANE {
            objects.push(self.daemon_set(component)?);
        }
        self.apply(&objects)?;
        wait::until("the control plane's checkpoints are on disk", || {
            self.components().try_for_each(|(node, component)| {
                node.workload(component)?.assigned.map(drop).context("it has no revision")
            })
        })?;
        self.components().try_for_each(|(node, component)| node.remove(&manifest(component)))?;
        wait::note("the static manifests are removed");
        Ok(())
    }

    pub(super) fn pivot(&self) -> Result<()> {
        for node in &self.nodes {
            node.command(CHECKPOINTER).env_remove("KUBECONFIG").arg("pivot").run()?;
            wait::note(format!("{} is pivoted", node.name));
        }
        Ok(())
    }

    /// Moves a pivoted apiserver's certificate and key from the host into a Secret.
    pub(crate) fn serve_from_secret(&self) -> Result<()> {
        self.apply(&[self.serving_secret()?])?;
        self.edit(&format!("daemonset/{APISERVER}"), |daemon_set| {
            use_serving_secret(&mut daemon_set["spec"]["template"]["spec"]);
        })
    }

    fn serving_secret(&self) -> Result<Value> {
        let pki = |file| self.node().read(&format!("/etc/kubernetes/pki/{file}"));
        Ok(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": APISERVER},
            "stringData": {"tls.crt": pki("apiserver.crt")?, "tls.key": pki("apiserver.key")?},
        }))
    }

    fn components(&self) -> impl Iterator<Item = (&Node, &'static str)> {
        self.nodes.iter().flat_map(|node| CONTROL_PLANE.map(|component| (node, component)))
    }

    fn daemon_set(&self, component: &str) -> Result<Value> {
        let mut spec = static_pod(self.node(), component)?["spec"].take();
        spec["nodeSelector"] = json!({ROLE_LABEL: ""});
        spec["tolerations"] = json!([{"operator": "Exists"}]);
        let container = &mut spec["containers"][0];
        container["ports"] = json!([{"name": "https", "containerPort": port(component)}]);
        point_probes_at(container, &"https".into());
        if component == APISERVER {
            self.adapt_apiserver(&mut spec)?;
        }
        let labels = json!({"component": component, "tier": "control-plane"});
        Ok(json!({
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": {"name": component},
            "spec": {
                "selector": {"matchLabels": labels},
                "minReadySeconds": self.pace().grace_period().as_secs() + 2,
                "template": {"metadata": {"labels": labels, "annotations": {OPT_IN: "true"}}, "spec": spec},
            },
        }))
    }

    fn adapt_apiserver(&self, spec: &mut Value) -> Result<()> {
        let node = self.get("node/n1")?;
        let memory = node["status"]["allocatable"]["memory"].as_str().unwrap_or_default();
        let kibibytes: u64 = memory.trim_end_matches("Ki").parse().context("the node's memory")?;

        use_serving_secret(spec);
        let container = &mut spec["containers"][0];
        let host_ip = json!({"fieldRef": {"fieldPath": "status.hostIP"}});
        push(&mut container["env"], json!({"name": "HOST_IP", "valueFrom": host_ip}));
        container["resources"]["requests"]["memory"] = format!("{}Ki", kibibytes * 3 / 5).into();
        api::set_flag(container, "--advertise-address=$(HOST_IP)");
        for probe in PROBES {
            // With no host, a probe goes to the pod's address, which is the node's.
            container[probe]["httpGet"]["host"] = Value::Null;
        }
        Ok(())
    }
}

fn use_serving_secret(spec: &mut Value) {
    push(&mut spec["volumes"], json!({"name": "tls", "secret": {"secretName": APISERVER}}));
    let container = &mut spec["containers"][0];
    push(&mut container["volumeMounts"], json!({"name": "tls", "mountPath": "/tls"}));
    api::set_flag(container, "--tls-cert-file=/tls/tls.crt");
    api::set_flag(container, "--tls-private-key-file=/tls/tls.key");
}

fn static_pod(node: &Node, component: &str) -> Result<Value> {
    Ok(serde_saphyr::from_str(&node.read(&manifest(component))?)?)
}

fn port(component: &str) -> u16 {
    match component {
        APISERVER => 6443,
        super::CONTROLLER_MANAGER => 10257,
        _ => 10259,
    }
}

fn point_probes_at(container: &mut Value, port: &Value) {
    for probe in PROBES {
        if let Some(probe) = container.get_mut(probe) {
            probe["httpGet"]["port"] = port.clone();
        }
    }
}

pub(crate) fn push(list: &mut Value, item: Value) {
    *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect();
}
