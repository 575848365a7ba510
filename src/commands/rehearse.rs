//! `rehearse`: has the daemon start what a boot would start, beside the live parent.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;

use super::memory;
use super::order::OrderArgs;
use super::rescue::{self, NodeView};
use crate::model::{Record, RehearsalPhase, RevisionId, WorkloadId};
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
    if record.role.is_apiserver() {
        memory::check_room_for_apiserver(&cri::Client::new(args.node.runtime())).await?;
    }
    let order = Timestamp::now();
    store.amend_orders(|orders| _ = orders.rehearsals.insert(id.clone(), order))?;
    let phase = |view: &NodeView| {
        let rehearsal = view.store.records().get(id)?.rehearsal.clone()?;
        (rehearsal.order == order).then_some(rehearsal.phase)
    };
    let awaited = |view: &NodeView| match phase(view) {
        None => Some("the daemon has not begun: is it as new as this command?"),
        Some(RehearsalPhase::Running) => Some("it does not serve yet"),
        Some(RehearsalPhase::Abandoned(_)) => None,
        Some(RehearsalPhase::Ended(_)) => {
            let mut live = rescue::live_checkpoints(view.running.as_deref().unwrap_or_default());
            live.any(|(of, _)| of == id).then_some("its checkpoint has not stopped")
        }
    };
    let view = args.local_node().watch(awaited).await;
    // The daemon ends a rehearsal whose order has gone.
    store.amend_orders(|orders| orders.rehearsals.retain(|_, given| *given != order))?;
    let view = view?;

    let revision = match phase(&view) {
        Some(RehearsalPhase::Ended(revision)) => revision,
        Some(RehearsalPhase::Abandoned(why)) => bail!("not rehearsed: {why}"),
        Some(RehearsalPhase::Running) | None => bail!("not rehearsed"),
    };
    let entry = view.store.records().get(id).and_then(|record| record.revision(&revision));
    let result =
        entry.and_then(|entry| entry.rehearsed.as_ref()).context("its revision is gone")?;
    match &result.failure {
        Some(why) => bail!("revision {revision} failed: {why}"),
        None => Ok(revision),
    }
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
