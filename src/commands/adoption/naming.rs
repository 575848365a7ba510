//! Which workload a checkpoint of bootkube's belongs to. It names only its pod.

use anyhow::Result;
use serde_json::Value;

use crate::model::{ApiPod, Kind, WorkloadId, pod};

/// What Kubernetes makes the random part of a name from.
const GENERATED: &str = "bcdfghjklmnpqrstvwxz2456789";

/// By the parent or its successor if the API lists one, or else by the pod's labels and name.
pub(super) fn workload<'a>(
    checkpoint: &Value,
    listed: impl Iterator<Item = &'a ApiPod> + Clone,
) -> Result<WorkloadId> {
    let (namespace, name) = (pod::namespace(checkpoint), pod::name(checkpoint));
    let mut neighbours = listed.filter(|pod| pod.workload.namespace == namespace);
    let parent = neighbours.clone().find(|pod| pod.name == name);
    let successor = || neighbours.find(|pod| pod.opts_in && pod.workload.could_name(name));
    if let Some(pod) = parent.or_else(successor) {
        return Ok(pod.workload.clone());
    }
    let (kind, name) = guess(checkpoint).unwrap_or((Kind::Pod, name));
    WorkloadId::new(namespace, kind, name)
}

fn guess(checkpoint: &Value) -> Option<(Kind, &str)> {
    let has_label = |key| pod::label(checkpoint, key).is_some();
    let is_random = |part: &str| part.chars().all(|c| GENERATED.contains(c));
    let (owner, suffix) = pod::name(checkpoint).rsplit_once('-')?;
    if suffix.len() != 5 || has_label("statefulset.kubernetes.io/pod-name") {
        return None;
    }
    if has_label("pod-template-generation") || has_label("controller-revision-hash") {
        return Some((Kind::DaemonSet, owner));
    }
    // Early versions kept no labels.
    let is_hash = |part: &str| part.len() >= 8 && is_random(part);
    if let Some((deployment, hash)) = owner.rsplit_once('-')
        && (has_label("pod-template-hash") || is_hash(hash))
    {
        return Some((Kind::Deployment, deployment));
    }
    let labels = checkpoint["metadata"]["labels"].as_object();
    let is_labelled_so = labels.is_some_and(|labels| labels.values().any(|value| value == owner));
    (is_random(suffix) || is_labelled_so).then_some((Kind::DaemonSet, owner))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn with_no_api_the_labels_and_the_name_decide() {
        for (name, labels, expected) in [
            ("api-aaaaa", json!({"pod-template-generation": "1"}), "daemonset/api"),
            ("kube-apiserver-x7k2p", json!(null), "daemonset/kube-apiserver"),
            (
                "kube-apiserver-abcde",
                json!({"k8s-app": "kube-apiserver"}),
                "daemonset/kube-apiserver",
            ),
            ("web-31415-x7k2p", json!({"pod-template-hash": "31415"}), "deployment/web"),
            ("kube-scheduler-5d8f7c6b9-x7k2p", json!(null), "deployment/kube-scheduler"),
            ("db-24567", json!({"statefulset.kubernetes.io/pod-name": "db-24567"}), "pod/db-24567"),
            ("kube-proxy", json!({"k8s-app": "kube-proxy"}), "pod/kube-proxy"),
            ("etcd-0", json!({"controller-revision-hash": "x"}), "pod/etcd-0"),
        ] {
            let checkpoint = json!({"metadata": {"name": name, "labels": labels}});
            let found = workload(&checkpoint, [].iter()).unwrap();
            assert_eq!(found.to_string(), format!("default/{expected}"));
        }
    }
}
