//! kubeadm on a cluster that has pivoted, and after the way back.

use anyhow::{Result, ensure};

use super::commands::{run, wait_until_static};
use crate::cluster::{APISERVER, Cluster, KUBEADM_CONFIG};
use crate::wait;

const ENDPOINT: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";
const SOCKET: &str = "unix:///run/containerd/containerd.sock";

pub(super) fn behaves_as_the_manual_says(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let kubeadm = |words: &str| -> Result<String> {
        let output = node.sh(&format!("kubeadm {words} 2>&1"))?;
        ensure!(!output.contains("Falling back to default configuration"), "{output}");
        wait::note(format!("kubeadm {words:.40}"));
        Ok(output)
    };
    cluster.wait_until_pods_are_scheduled()?;

    kubeadm(&format!("init phase upload-certs --upload-certs --config {KUBEADM_CONFIG}"))?;
    kubeadm("certs renew apiserver")?;
    let version = cluster.kubernetes_version();
    let plan = kubeadm(&format!("upgrade plan v{version} --ignore-preflight-errors=all"))?;
    ensure!(plan.contains("StaticPodManifest"), "{plan}");

    // As after a rollout, whose new pod has no such annotation.
    cluster.kubectl(&format!("annotate pods -l component={APISERVER} {ENDPOINT}-"))?;
    kubeadm("certs check-expiration")?;
    // The node is a member already, so only the phase that reads the cluster can run on it. Any
    // other name for it would be looked up in the DNS.
    let join = node.sh("kubeadm token create --print-join-command")?;
    let join = join.trim().replace("kubeadm join", "join phase preflight");
    let join = format!("{join} --node-name localhost --cri-socket {SOCKET}");
    for role in ["", "--control-plane"] {
        kubeadm(&format!("{join} --ignore-preflight-errors=all {role}"))?;
    }

    run(node, "unpivot")?;
    wait_until_static(cluster)?;
    let upgrade = kubeadm("upgrade node phase control-plane --certificate-renewal=false")?;
    ensure!(upgrade.matches("upgraded successfully").count() >= 3, "{upgrade}");
    wait_until_static(cluster)
}
