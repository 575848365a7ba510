//! Whether the checkpointer would bring this node's control plane back.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::cluster::Master;
use super::node::Node;
use super::workloads::{NAMESPACE, Workload};
use crate::commands::install;
use crate::convert::input;
use crate::model::{ParentPhase, Record, WorkloadId, pod};
use crate::store::Store;

pub(super) const USUAL_NAME: &str = "pod-checkpointer";
const DEFAULT_TRIAL_PERIOD: Duration = Duration::from_mins(1);

/// The checkpointer's workload: the one that the store knows, or else the usual one.
pub(super) fn find<'a>(store: &Store, workloads: &'a [Workload]) -> Option<&'a Workload> {
    let known = own_record(store).and_then(|(id, _)| workloads.iter().find(|w| w.id == *id));
    let is_usual = |w: &&Workload| w.id.namespace == NAMESPACE && w.id.name == USUAL_NAME;
    known.or_else(|| workloads.iter().find(is_usual))
}

pub(super) fn for_node(image: &str, socket: Option<&str>) -> Result<Workload> {
    let manifest = install::manifest(Some(image), socket)?;
    let objects = input::parse("the install manifest", manifest.as_bytes())?;
    Workload::new(objects.into_iter().next().context("the install manifest is empty")?.value)
}

pub(super) fn trial_period(checkpointer: &Workload) -> Result<Duration> {
    let flag = pod::containers(&checkpointer.pod).find_map(|c| pod::flag(c, "trial-period"));
    let Some(flag) = flag else { return Ok(DEFAULT_TRIAL_PERIOD) };
    let period = flag.parse::<kube::core::Duration>().map(Duration::from);
    period.with_context(|| format!("{} has --trial-period={flag}", checkpointer.id))
}

fn own_record(store: &Store) -> Option<(&WorkloadId, &Record)> {
    store.records().iter().find(|(_, record)| record.own)
}

pub(super) fn check_belongs_to(store: &Store, master: &Master) -> Result<()> {
    let (header, name) = (store.header(), &master.name);
    let known = &header.node_name;
    ensure!(known.is_empty() || known == name, "the checkpointer knows this node as {known}");
    ensure!(
        header.cluster.node_uid.as_ref().is_none_or(|uid| uid == pod::uid(&master.object)),
        "this node is not the {name} that the API has: is --kubeconfig another cluster's?"
    );
    Ok(())
}

/// A pause or a pin would keep a checkpoint, or its parent, from starting.
pub(super) fn check_no_orders(store: &Store) -> Result<()> {
    let orders = &store.on_disk().orders;
    ensure!(orders.pause.is_none(), "the checkpointer is paused: run `pod-checkpointer resume`");
    let is_essential = |id| store.records().get(id).is_some_and(|r| r.role.is_essential());
    if let Some(id) = orders.pins.keys().find(|id| is_essential(*id)) {
        bail!("{id} is pinned: run `pod-checkpointer rollback --release {id}`");
    }
    Ok(())
}

/// Passes when it would start at boot: its static copy is on disk and runs.
pub(super) async fn check_works(node: &Node) -> Result<()> {
    let store = node.store()?;
    let (id, record) = own_record(&store).with_context(|| {
        let store = store.layout().store.display();
        format!("it has saved nothing in {store}: see whether its pod runs on this node")
    })?;
    let has_parent = record.parents.values().any(|p| p.phase == ParentPhase::Live);
    ensure!(has_parent, "{id} has no pod on this node");
    let revision = record.state.active().context("it has no static copy")?;
    let is_on_disk = store.on_disk().manifest(id, revision).is_some_and(|manifest| manifest.intact);
    ensure!(is_on_disk && store.is_whole(id, revision), "its static copy is not on disk");
    let pods = node.runtime().pods(|_| false).await?;
    let runs = pods.iter().any(|pod| pod.runs_checkpoint(id, revision));
    ensure!(runs, "its static copy does not run");
    Ok(())
}

/// Passes when what this very pod would start with is whole on disk.
pub(super) fn check_saved(store: &Store, id: &WorkloadId, parent: &Value) -> Result<()> {
    let name = pod::name(parent);
    let known = store.records().get(id).and_then(|record| record.parents.get(pod::uid(parent)));
    let known = known.filter(|known| !known.opted_out).with_context(|| {
        format!("pod {name} is not saved: is {} in the checkpointer's --namespaces?", id.namespace)
    })?;
    if let Some(fault) = &known.fault {
        bail!("pod {name} is not saved: {}", fault.message);
    }
    let is_whole = known.revision.as_ref().is_some_and(|revision| store.is_whole(id, revision));
    ensure!(is_whole, "pod {name} is not saved yet");
    Ok(())
}
