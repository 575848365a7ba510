//! `rehearse`: has the daemon start what a boot would start, beside the live parent.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;

use super::order::OrderArgs;
use super::rescue::{self, NodeView};
use super::{crash_log, memory};
use crate::model::{Origin, Record, RehearsalPhase, RevisionId, RuntimePod, WorkloadId};
use crate::observe::{cri, task};
use crate::store::Store;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  pod-checkpointer rehearse && reboot")]
pub(crate) struct Args {
    /// NAME, NAMESPACE/NAME or NAMESPACE/KIND/NAME [default: every essential workload]
    workload: Option<String>,

    #[command(flatten)]
    order: OrderArgs,
}

pub(crate) fn run(Args { workload, order }: &Args) -> Result<ExitCode> {
    let mut store = order.store()?;
    let workloads = if let Some(name) = workload {
        vec![rescue::find(&store, name)?]
    } else {
        let needed =
            store.records().iter().filter(|(_, it)| it.is_essential() && it.is_in_service());
        needed.filter(|(_, it)| !it.own).map(|(id, it)| (id.clone(), it.clone())).collect()
    };
    ensure!(!workloads.is_empty(), "no essential workload has a checkpoint here: name another");
    ensure!(
        order.has_daemon()?,
        "no daemon runs, so nothing would keep clients from a second copy"
    );

    let mut code = ExitCode::SUCCESS;
    for (id, record) in workloads {
        match task::block_on(rehearse(order, &mut store, &id, &record)) {
            Ok(revision) => say!("{id}: revision {revision} served beside its parent."),
            Err(error) => {
                tell!("error: {id}: {error:#}");
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}

async fn rehearse(
    args: &OrderArgs,
    store: &mut Store,
    id: &WorkloadId,
    record: &Record,
) -> Result<RevisionId> {
    check_daemon_would_follow(store, id, record)?;
    let (node, client) = (args.local_node(), cri::Client::new(args.node.runtime()));
    if record.role.is_apiserver() {
        memory::check_room_for_apiserver(&client).await?;
    }
    let order = Timestamp::now();
    store.amend_orders(|orders| _ = orders.rehearsals.insert(id.clone(), order))?;
    let phase = |view: &NodeView| {
        let rehearsal = view.store.records().get(id)?.rehearsal.clone()?;
        (rehearsal.order == order).then_some(rehearsal.phase)
    };
    let awaited = |view: &NodeView| match phase(view) {
        None if checkpoint(view, id).is_some() => Some("an earlier checkpoint has not stopped"),
        None => Some("the daemon has not begun: is it as new as this command?"),
        Some(RehearsalPhase::Running) => {
            Some("it does not serve yet. The daemon carries on, and status will show the result")
        }
        Some(RehearsalPhase::Abandoned(_) | RehearsalPhase::Ended(_)) => None,
    };
    let view = node.watch(awaited).await;
    // The daemon ends a rehearsal whose order has gone, and a slow start has longer than we wait.
    if !args.store()?.records().get(id).is_some_and(Record::is_rehearsing) {
        store.amend_orders(|orders| orders.rehearsals.retain(|_, given| *given != order))?;
    }
    let view = view?;

    let revision = match phase(&view) {
        Some(RehearsalPhase::Ended(revision)) => revision,
        Some(RehearsalPhase::Abandoned(why)) => bail!("not rehearsed: {why}"),
        Some(RehearsalPhase::Running) | None => bail!("not rehearsed"),
    };
    // The log goes with the pod.
    let log = end_of_log(&view, id, &client).await.unwrap_or_default();
    node.watch(|view| checkpoint(view, id).and(Some("its checkpoint has not stopped"))).await?;
    let entry = view.store.records().get(id).and_then(|record| record.revision(&revision));
    let result =
        entry.and_then(|entry| entry.rehearsed.as_ref()).context("its revision is gone")?;
    match &result.failure {
        Some(why) => bail!("revision {revision} failed: {why}{log}"),
        None => Ok(revision),
    }
}

fn checkpoint<'a>(view: &'a NodeView, id: &WorkloadId) -> Option<&'a RuntimePod> {
    view.running
        .iter()
        .flatten()
        .filter(|pod| pod.may_run())
        .find(|pod| matches!(&pod.origin, Origin::Checkpoint { workload, .. } if workload == id))
}

/// Of the container that crashed, or else of the last.
async fn end_of_log(view: &NodeView, id: &WorkloadId, client: &cri::Client) -> Option<String> {
    let crashed = view.store.records().get(id)?.rehearsal.as_ref()?.crashed.as_ref();
    let last = || Some(&checkpoint(view, id)?.containers.iter().max_by_key(|it| it.created)?.id);
    let (_, line) = crash_log::read(crashed.or_else(last)?, client).await?;
    Some(format!(". Its log ends: {}", line?))
}

fn check_daemon_would_follow(store: &Store, id: &WorkloadId, record: &Record) -> Result<()> {
    let on_disk = store.on_disk();
    ensure!(!record.own, "its checkpoint always runs, so there is nothing to rehearse");
    ensure!(on_disk.orders.pause.is_none(), "the checkpointer is paused: run `resume` first");
    ensure!(!on_disk.orders.pins.contains_key(id), "it is pinned, so its checkpoint runs already");
    if let Some(foreign) = on_disk.replacement(id, record.role, &[]) {
        bail!("the static pod in {} takes its place", foreign.file);
    }
    Ok(())
}
