//! An apiserver whose key for etcd's encryption is only in a Secret, and so encrypted with itself.

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::cluster::{APISERVER, Cluster, Role, push, set_flag};
use crate::scenarios::sample;
use crate::wait;

pub(super) const FLAG: &str = "--encryption-provider-config=/encryption/value";
const NAME: &str = "encryption";

fn config(keys: &[u8]) -> String {
    let key =
        |key: &u8| json!({"name": format!("key{key}"), "secret": STANDARD.encode([*key; 32])});
    let providers =
        json!([{"aescbc": {"keys": keys.iter().map(key).collect::<Vec<_>>()}}, {"identity": {}}]);
    let config = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": providers}],
    });
    config.to_string()
}

pub(super) fn turn_on(cluster: &Cluster) -> Result<()> {
    cluster.apply(&[sample::secret(NAME, &config(&[1]))])?;
    cluster.edit(&format!("daemonset/{APISERVER}"), |daemon_set| {
        let spec = &mut daemon_set["spec"]["template"]["spec"];
        push(&mut spec["volumes"], json!({"name": NAME, "secret": {"secretName": NAME}}));
        let container = &mut spec["containers"][0];
        push(&mut container["volumeMounts"], json!({"name": NAME, "mountPath": "/encryption"}));
        set_flag(container, FLAG);
    })?;
    wait::until("every apiserver encrypts", || {
        cluster.nodes().iter().try_for_each(|node| {
            ensure!(node.only(APISERVER, Role::Parent)?.has_flag(FLAG), "not on {}", node.name);
            Ok(())
        })
    })?;
    cluster.wait_until_settled()?;
    cluster.insist(&format!("annotate secret/{NAME} written=again"))?;
    let pki = "/etc/kubernetes/pki/etcd";
    cluster.node().sh(&format!(
        "etcdctl --cacert {pki}/ca.crt --cert {pki}/server.crt --key {pki}/server.key \
           get /registry/secrets/kube-system/{NAME} | grep -ac k8s:enc:aescbc"
    ))?;
    Ok(())
}

pub(super) fn can_be_read(cluster: &Cluster) -> Result<()> {
    cluster.insist(&format!("get secret/{NAME}"))
}

/// The apiserver's revision must follow the Secret, and not a copy of it.
pub(super) fn add_key(cluster: &Cluster) -> Result<()> {
    let before = cluster.node().workload(APISERVER)?.assigned;
    cluster.apply(&[sample::secret(NAME, &config(&[1, 2]))])?;
    cluster.node().wait_for_status(APISERVER, "has the new key", |it| it.assigned != before)?;
    Ok(())
}
