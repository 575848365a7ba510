//! A projected trust bundle, which needs feature gates that are off by default.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::cluster::{Cluster, MANIFESTS, Role};
use crate::scenarios::sample;
use crate::wait;

const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";

pub(super) fn matches_the_parent(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let apiserver = format!("{MANIFESTS}/kube-apiserver.yaml");
    node.power_off()?;
    let mut manifest: Value = serde_saphyr::from_str(&node.read(&apiserver)?)?;
    for flag in [
        "--feature-gates=ClusterTrustBundle=true,ClusterTrustBundleProjection=true",
        "--runtime-config=certificates.k8s.io/v1beta1=true",
    ] {
        manifest["spec"]["containers"][0]["command"]
            .as_array_mut()
            .context("no command")?
            .push(flag.into());
    }
    node.write(&apiserver, manifest.to_string())?;
    let mut config: Value = serde_saphyr::from_str(&node.read(KUBELET_CONFIG)?)?;
    config["featureGates"]["ClusterTrustBundle"] = true.into();
    config["featureGates"]["ClusterTrustBundleProjection"] = true.into();
    node.write(KUBELET_CONFIG, config.to_string())?;
    node.power_on()?;
    cluster.wait_for_api()?;

    let authority = node.read("/etc/kubernetes/pki/ca.crt")?;
    let bundle = json!({
        "apiVersion": "certificates.k8s.io/v1beta1",
        "kind": "ClusterTrustBundle",
        "metadata": {"name": "example.com:signer:first", "labels": {"use": "yes"}},
        "spec": {"signerName": "example.com/signer", "trustBundle": format!("A comment\n{authority}")},
    });
    let mut pod = sample::pod("trusting");
    pod["spec"]["securityContext"] = json!({"runAsUser": 1000});
    pod["spec"]["volumes"] = json!([{"name": "secret", "projected": {"sources": [
        {"clusterTrustBundle": {"path": "chosen", "signerName": "example.com/signer", "labelSelector": {"matchLabels": {"use": "yes"}}}},
        {"clusterTrustBundle": {"path": "absent", "name": "absent", "optional": true}},
    ]}}]);
    cluster.apply(&[bundle, pod])?;

    let seen = |role| {
        let process = crate::shell::file_name(&node.wait_for("trusting", role)?.process);
        node.sh(&format!("cd /proc/{process}/root/secret; stat -L -c '%n %a %u:%g %s' *; cat *"))
    };
    let parent = seen(Role::Parent)?;
    ensure!(parent.contains(authority.trim()), "{parent}");
    node.wait_for_status("trusting", "is saved", |workload| !workload.revisions.is_empty())?;
    node.power_off()?;
    node.remove(&apiserver)?;
    node.power_on()?;
    let checkpoint = seen(Role::Checkpoint)?;
    ensure!(
        checkpoint == parent,
        "the parent saw\n{parent}\nand the checkpoint sees\n{checkpoint}"
    );
    wait::note("the checkpoint sees its parent's trust bundles");
    Ok(())
}
