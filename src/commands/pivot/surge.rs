//! Decides whether a DaemonSet is to share its port and surge, and brings an existing one there.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::cluster::Master;
use super::workloads::Workload;
use super::{Run, sharing, static_pod};
use crate::commands::memory;
use crate::convert::input;
use crate::model::{Component, Shape, pod};
use crate::observe::listeners;

const ENDPOINT_POLICY: &str = include_str!("../../../manifests/endpoint-policy.yaml");
pub(super) const OLDER_DAEMON: &str =
    "the checkpointer does not answer on its --lock-file, and may be too old to steer";

/// A DaemonSet that `pivot` made without a shared port, or did not finish changing.
pub(super) struct Upgrade {
    pub(super) from: Workload,
    pub(super) to: Workload,
}

pub(super) fn endpoint_policy() -> Result<Vec<Value>> {
    let objects = input::parse("the endpoint policy", ENDPOINT_POLICY.as_bytes())?;
    Ok(objects.into_iter().map(|object| object.value).collect())
}

pub(super) fn not_shared(workload: &Workload, why: &str) -> String {
    format!("{} does not share its port, so its rollouts have a gap: {why}", workload.id)
}

pub(super) fn unfit(workload: &Workload, why: &str) -> String {
    format!(
        "{} surges, but this node cannot run two of its pods. Set its maxSurge to 0, or mend this: {why}",
        workload.id
    )
}

impl Run {
    /// An error says why this node cannot run two of its pods. `pods` are this node's, one copy of
    /// the component among them.
    pub(super) async fn check_room(
        &self,
        daemon_set: &Workload,
        pods: &[Value],
        master: &Master,
    ) -> Result<()> {
        if let Some(resource) = static_pod::lacking(&daemon_set.pod, pods, master).first() {
            bail!("the node has too little {resource} for the requests of two");
        }
        if let Some((_, port)) = Shape::of(&daemon_set.pod).component_port {
            listeners::address_of(&listeners::all()?, port)?;
        }
        if Component::of(&daemon_set.pod) == Some(Component::Apiserver) {
            memory::check_room_for_apiserver(&self.node.cri).await?;
        }
        Ok(())
    }

    /// An error says why not.
    pub(super) async fn shared(
        &self,
        daemon_set: &Workload,
        pods: &[Value],
        master: &Master,
    ) -> Result<Workload> {
        let shared = sharing::enable(daemon_set)?;
        self.check_room(&shared, pods, master).await?;
        Ok(shared)
    }

    /// Without it clients in pods have a gap, which is no reason to fail.
    pub(super) async fn keep_endpoint(&self, daemon_set: &Workload) -> Result<()> {
        if Component::of(&daemon_set.pod) == Some(Component::Apiserver) {
            for object in endpoint_policy()? {
                if let Err(error) = self.api.add_policy(&object).await {
                    self.steps
                        .say(&format!("the kubernetes Service may lose its endpoint: {error:#}"));
                    break;
                }
            }
        }
        Ok(())
    }

    /// The pods that run now cannot share their port, so they are replaced before it may surge.
    pub(super) async fn upgrade(&self, Upgrade { from, to }: &Upgrade) -> Result<()> {
        self.keep_endpoint(to).await?;
        let template = &to.object["spec"]["template"];
        if from.object["spec"]["template"] != *template {
            let present = self.await_rollout(from).await?;
            let is_unedited = present["spec"] == from.object["spec"];
            ensure!(is_unedited, "{} was edited meanwhile: run pivot again", from.id);
            let mut patch = json!({
                "metadata": {"resourceVersion": present["metadata"]["resourceVersion"]},
                "spec": {"template": template},
            });
            if sharing::surges(&from.object) {
                patch["spec"]["updateStrategy"] = sharing::one_at_a_time();
            }
            self.api.change(&from.id, &patch).await?;
            self.steps.done(&format!("{} gets pods that share their port", from.id));
        }
        self.await_rollout(from).await?;
        let strategy = &to.object["spec"]["updateStrategy"];
        self.api.change(&from.id, &json!({"spec": {"updateStrategy": strategy}})).await?;
        self.steps.done(&format!("{} surges", from.id));
        Ok(())
    }

    /// Each master has a step's time, and its pod's `minReadySeconds`. Gives the DaemonSet.
    async fn await_rollout(&self, daemon_set: &Workload) -> Result<Value> {
        let Workload { id, object, .. } = daemon_set;
        let masters = object["status"]["desiredNumberScheduled"].as_u64().unwrap_or(1).max(1);
        let min_ready =
            Duration::from_secs(object["spec"]["minReadySeconds"].as_u64().unwrap_or(0));
        let time = self.steps.timeout.saturating_add(min_ready);
        let time = time.saturating_mul(masters.try_into().unwrap_or(u32::MAX));
        let api = self.api.once();
        let is_done = async || {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let present = api.controller(id).await?.context("it is deleted")?;
            let status = &present["status"];
            let all = &status["desiredNumberScheduled"];
            ensure!(
                status["observedGeneration"] == present["metadata"]["generation"]
                    && status["updatedNumberScheduled"] == *all
                    && status["numberAvailable"] == *all,
                "see `kubectl -n {} rollout status daemonset/{}`",
                pod::namespace(&present),
                pod::name(&present)
            );
            Ok(present)
        };
        self.steps.wait_for(time, &format!("{id} has rolled out"), is_done).await
    }
}
