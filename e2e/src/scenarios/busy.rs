//! A busy workload: its name comes first, and its ConfigMap of 5,000 keys is edited every second.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::sample;
use crate::cluster::{Cluster, Role};

const NAME: &str = "aaa";

/// Does the work while the busy workload is saved again and again.
pub(crate) fn while_saved<T>(cluster: &Cluster, work: impl FnOnce() -> Result<T>) -> Result<T> {
    create(cluster, sample::pod(NAME))?;
    let node = cluster.node();
    let first = node.wait_for_status(NAME, "is saved", |w| w.assigned.is_some())?.assigned;
    while_edited(cluster, || {
        node.wait_for_status(NAME, "is saved anew", |w| w.assigned != first)?;
        work()
    })
}

/// The control: it is not checkpointed, and costs the kubelet and the apiserver as much.
pub(crate) fn while_ignored<T>(cluster: &Cluster, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut pod = sample::pod(NAME);
    pod["metadata"]["annotations"].take();
    create(cluster, pod)?;
    while_edited(cluster, work)
}

fn create(cluster: &Cluster, mut pod: Value) -> Result<()> {
    let data: Map<_, _> =
        (0..5000).map(|key| (format!("key-{key}"), json!(key.to_string()))).collect();
    let metadata = json!({"name": NAME});
    pod["spec"]["volumes"] = json!([{"name": "secret", "configMap": metadata}]);
    cluster.apply(&[
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
        pod,
    ])?;
    cluster.node().wait_for(NAME, Role::Parent).map(drop)
}

fn while_edited<T>(cluster: &Cluster, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0_u32..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                let patch = json!({"data": {"round": round.to_string()}});
                let _api_may_be_away =
                    cluster.kubectl(&format!("patch configmap/{NAME} -p {patch}"));
                thread::sleep(Duration::from_secs(1));
            }
        });
        let outcome = work();
        is_over.store(true, Ordering::Relaxed);
        outcome
    })
}
