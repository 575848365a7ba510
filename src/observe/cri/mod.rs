//! Observes the container runtime over CRI v1: what really runs, and which images it has.

mod client;
mod holds;
mod images;
mod messages;

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::{join_all, try_join};
use k8s_openapi::jiff::Timestamp;

pub(crate) use self::client::{Client, Endpoints};
pub(crate) use self::images::ImageCache;
use self::messages::Sandbox;
use crate::model::{
    Component, Container, ContainerState, Exit, Hold, Origin, RevisionId, RuntimePod, keys, pod,
};

pub(crate) struct Runtime {
    client: Client,
    /// By container ID. An exit never changes, so it is asked for once.
    exits: BTreeMap<String, Exit>,
    /// As of the last list of pods.
    pub(crate) holds: Vec<Hold>,
}

impl Runtime {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, exits: BTreeMap::new(), holds: Vec::new() }
    }

    /// Checkpoints, the control plane's pods, pods that opt in, and those whose UID is known.
    /// Events are not used: in containerd a second reader steals them or stalls the kubelet's.
    pub(crate) async fn pods(
        &mut self,
        is_known: impl Fn(&str) -> bool,
    ) -> Result<Vec<RuntimePod>> {
        let (sandboxes, messages::Containers { mut containers }) =
            try_join(self.client.sandboxes(), self.client.containers()).await?;
        self.holds = containers.iter().filter_map(Hold::of).collect();
        containers.retain(|container| !container.labels.contains_key(keys::HOLDS_IMAGE));
        let mut pods = Vec::new();
        for sandbox in newest(&sandboxes.items, |s| (&s.metadata.uid, sandbox_rank(s))) {
            let inside = containers.iter().filter(|c| c.sandbox_id == sandbox.id);
            let inside = newest(inside, |c| (&c.metadata.name, (c.metadata.attempt, c.created_at)));
            let origin = origin(sandbox, &inside);
            let is_bystander =
                matches!(origin, Origin::Api { opts_in: false } | Origin::Static(None));
            // A self-hosted component that has not opted in makes a reboot unsafe.
            let is_component = inside.iter().any(|c| Component::named(&c.metadata.name).is_some());
            if !is_bystander || is_component || is_known(&sandbox.metadata.uid) {
                pods.push((sandbox, origin, inside));
            }
        }
        let all = pods.iter().flat_map(|(_, _, inside)| inside);
        self.learn_exits(all.filter(|c| c.state == messages::CONTAINER_EXITED).map(|c| &c.id))
            .await;

        let pods = pods.into_iter().map(|(sandbox, origin, inside)| RuntimePod {
            uid: sandbox.metadata.uid.clone(),
            name: sandbox.metadata.name.clone(),
            namespace: sandbox.metadata.namespace.clone(),
            origin,
            sandbox: sandbox.id.clone(),
            ready: sandbox.state == messages::SANDBOX_READY,
            created: timestamp(sandbox.created_at),
            containers: inside.into_iter().map(|container| self.container(container)).collect(),
        });
        Ok(pods.collect())
    }

    async fn learn_exits(&mut self, exited: impl Iterator<Item = &String>) {
        let exited: Vec<&String> = exited.collect();
        self.exits.retain(|id, _| exited.contains(&id));
        let client = &self.client;
        let unknown = exited.into_iter().filter(|id| !self.exits.contains_key(*id));
        let statuses = unknown.map(|id| async move { (id, client.container_status(id).await) });
        for (id, response) in join_all(statuses).await {
            // The kubelet may have removed it meanwhile.
            let Ok(messages::ContainerStatusResponse { status }) = response else { continue };
            let (at, code) = (timestamp(status.finished_at), status.exit_code);
            self.exits
                .insert(id.clone(), Exit { at, code, out_of_memory: status.reason == "OOMKilled" });
        }
    }

    fn container(&self, container: &messages::Container) -> Container {
        let exit = self.exits.get(&container.id).copied();
        Container {
            id: container.id.clone(),
            name: container.metadata.name.clone(),
            created: timestamp(container.created_at),
            attempt: container.metadata.attempt,
            state: match container.state {
                messages::CONTAINER_CREATED => ContainerState::Created,
                messages::CONTAINER_RUNNING => ContainerState::Running,
                _ => exit.map_or(ContainerState::Unknown, ContainerState::Exited),
            },
        }
    }
}

/// The attempt goes before the time, which a node's clock may have set back.
fn sandbox_rank(sandbox: &Sandbox) -> (bool, u32, i64) {
    (sandbox.state == messages::SANDBOX_READY, sandbox.metadata.attempt, sandbox.created_at)
}

/// The item of the highest rank for each name.
fn newest<'a, T, R: Ord>(
    items: impl IntoIterator<Item = &'a T>,
    name_and_rank: impl Fn(&'a T) -> (&'a String, R),
) -> Vec<&'a T> {
    let mut items: Vec<&T> = items.into_iter().collect();
    items.sort_by_key(|item| std::cmp::Reverse(name_and_rank(item)));
    items.dedup_by_key(|item| name_and_rank(item).0);
    items
}

fn origin(sandbox: &Sandbox, containers: &[&messages::Container]) -> Origin {
    let annotation = |key: &str| sandbox.annotations.get(key).map(String::as_str);
    // Only the kubelet can say that a pod is static, so no API pod can pass for a checkpoint.
    if annotation(keys::CONFIG_SOURCE) != Some("file") {
        return Origin::Api {
            opts_in: keys::OPT_IN.into_iter().filter_map(annotation).any(pod::is_true),
        };
    }
    let workload = annotation(keys::WORKLOAD).and_then(|workload| workload.parse().ok());
    let revision = annotation(keys::REVISION).and_then(|r| RevisionId::try_from(r.to_owned()).ok());
    if let Some((workload, revision)) = workload.zip(revision) {
        return Origin::Checkpoint { workload, revision };
    }
    let labels = Component::LABELS.into_iter().filter_map(|key| sandbox.labels.get(key));
    let mut names = labels.chain(containers.iter().map(|container| &container.metadata.name));
    Origin::Static(names.find_map(|name| Component::named(name)))
}

fn timestamp(nanoseconds: i64) -> Timestamp {
    Timestamp::from_nanosecond(nanoseconds.into()).unwrap_or_default()
}
