//! `rollback`: activates a revision and pins it, or ends the pin.

use std::process::ExitCode;

use anyhow::{Result, anyhow, bail, ensure};

use super::order::OrderArgs;
use crate::commands::rescue;
use crate::commands::rescue::NodeView;
use crate::model::{Pause, Record, RevisionId, ServedBy, State, WorkloadId};
use crate::observe::{cri, task};
use crate::store::Store;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  pod-checkpointer rollback kube-apiserver
  pod-checkpointer rollback kube-apiserver --to 3fa9
  pod-checkpointer rollback --release")]
pub(crate) struct Args {
    /// NAME, NAMESPACE/NAME or NAMESPACE/KIND/NAME
    #[arg(required_unless_present = "release")]
    workload: Option<String>,

    /// A revision from `history`, the start of one, or `last-known-good` [default: the last proven
    /// before the newest]
    #[arg(long, value_name = "REVISION", conflicts_with = "release")]
    to: Option<String>,

    /// End the workload's pin, or every pin, so that the parent may try again
    #[arg(long)]
    release: bool,

    #[command(flatten)]
    order: OrderArgs,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let store = args.order.store()?;
    let found = args.workload.as_ref().map(|name| rescue::find(&store, name)).transpose()?;
    match found {
        Some((id, record)) if !args.release => task::block_on(pin(args, store, &id, &record))?,
        found => task::block_on(release(&args.order, store, found.map(|(id, _)| id)))?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn pin(args: &Args, mut store: Store, id: &WorkloadId, record: &Record) -> Result<()> {
    check_nothing_outranks_a_pin(&store, id, record)?;
    let revision = choose_revision(&store, id, record, args.to.as_deref())?;
    check_images(&args.order, &store, id, &revision).await?;
    store.amend_orders(|orders| drop(orders.pins.insert(id.clone(), revision.clone())))?;
    say!("Pinned {id} to revision {revision}.");

    let node = args.order.local_node();
    let view = node.await_order(|other| other == id, |view| awaited(view, id, &revision)).await?;
    match &view.running {
        Err(why) if !view.has_daemon => {
            say!("Its manifest is in place. Whether it runs is not known: {why}");
        }
        _ => say!("Its checkpoint serves."),
    }
    say!("Fix the workload, then run: pod-checkpointer rollback --release {id}");
    Ok(())
}

/// A revision that has failed is chosen only by its name.
fn choose_revision(
    store: &Store,
    id: &WorkloadId,
    record: &Record,
    to: Option<&str>,
) -> Result<RevisionId> {
    const HINT: &str = "see `history`, and name a revision with --to";
    match (to, record.last_known_good()) {
        (Some("last-known-good"), Some(good)) => rescue::revision(store, id, record, good.as_str())
            .map_err(|error| anyhow!("the last known good of {id}: {error:#}; {HINT}")),
        (Some("last-known-good") | None, _) => {
            let newest = record.assigned().map(|entry| &entry.id);
            let earlier = record.ways_back().filter(|id| record.is_good(id) && Some(*id) != newest);
            let found = earlier.chain(record.ways_back()).find(|way| store.is_whole(id, way));
            let none = || anyhow!("{id} has no whole revision that has not failed; {HINT}");
            found.cloned().ok_or_else(none)
        }
        (Some(wanted), _) => rescue::revision(store, id, record, wanted),
    }
}

fn check_nothing_outranks_a_pin(store: &Store, id: &WorkloadId, record: &Record) -> Result<()> {
    ensure!(
        !record.own,
        "the checkpointer's static copy already stays on its last proven revision; undo the \
         DaemonSet's rollout"
    );
    ensure!(
        store.on_disk().orders.pause != Some(Pause::Stop),
        "checkpoints are stopped by `pause --stop`; run `resume` first"
    );
    if let Some(foreign) = store.on_disk().replacement(id, record.role, &[]) {
        let file = store.layout().manifests.join(&foreign.file);
        bail!("{} takes the place of {id}; move it out of the folder first", file.display());
    }
    Ok(())
}

/// What serves now must not make way for a revision that cannot start.
async fn check_images(
    order: &OrderArgs,
    store: &Store,
    id: &WorkloadId,
    revision: &RevisionId,
) -> Result<()> {
    let client = cri::Client::new(order.node.runtime());
    let stored = store.on_disk().revisions.get(id).and_then(|all| all.get(revision));
    for image in stored.into_iter().flat_map(|stored| stored.shape.images()) {
        ensure!(
            client.has_image(image).await.unwrap_or(true),
            "revision {revision} needs the image {image}, which this node does not have; pull or \
             import it first"
        );
    }
    Ok(())
}

fn awaited(view: &NodeView, id: &WorkloadId, revision: &RevisionId) -> Option<String> {
    let pinned = State::Pinned { revision: revision.clone() };
    let mut manifests = view.store.on_disk().manifests.iter();
    let is_active = manifests.any(|m| m.workload == *id && m.revision == *revision);
    let Some(record) = view.store.records().get(id).filter(|r| is_active && r.state == pinned)
    else {
        return Some("whoever holds the lock has not followed it".to_owned());
    };
    let status = &record.status;
    let serves =
        status.served_by == ServedBy::Checkpoint && status.active.as_ref() == Some(revision);
    let is_unknowable = view.running.is_err() && !view.has_daemon;
    (!serves && !is_unknowable).then(|| {
        format!("revision {revision} does not serve; read its container's log, or try another")
    })
}

async fn release(order: &OrderArgs, mut store: Store, only: Option<WorkloadId>) -> Result<()> {
    let is_released = |id: &WorkloadId| only.as_ref().is_none_or(|only| only == id);
    let pins = store.on_disk().orders.pins.keys();
    let released: Vec<WorkloadId> = pins.filter(|id| is_released(id)).cloned().collect();
    if released.is_empty() {
        say!("There is no pin to release.");
        return Ok(());
    }
    store.amend_orders(|orders| orders.pins.retain(|id, _| !is_released(id)))?;
    say!("Released {}.", rescue::list(&released));
    if store.on_disk().orders.pause.is_some() {
        say!("The checkpoint stays as it is until `resume`.");
    } else if order.has_daemon()? {
        let awaited = |view: &NodeView| {
            let mut records = released.iter().filter_map(|id| view.store.records().get(id));
            let is_pinned = records.any(|record| matches!(record.state, State::Pinned { .. }));
            is_pinned.then(|| "the daemon has not followed it".to_owned())
        };
        order.local_node().await_order(|_| false, awaited).await?;
        say!("The checkpoint steps aside when a parent starts.");
    } else {
        say!("No daemon runs, so the checkpoint stays active until one does.");
    }
    Ok(())
}
