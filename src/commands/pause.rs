//! `pause` and `resume`.

use std::process::ExitCode;

use anyhow::{Result, anyhow};

use super::order::OrderArgs;
use crate::commands::rescue;
use crate::commands::rescue::NodeView;
use crate::model::{Origin, Pause, Reason, Record};
use crate::observe::task;

#[derive(clap::Args)]
#[command(after_help = "Example, before an etcd restore:\n  pod-checkpointer pause --stop")]
pub(crate) struct PauseArgs {
    /// Also stop the checkpoints that are active, the checkpointer's own aside
    #[arg(long)]
    stop: bool,

    #[command(flatten)]
    order: OrderArgs,
}

#[derive(clap::Args)]
pub(crate) struct ResumeArgs {
    #[command(flatten)]
    order: OrderArgs,
}

pub(crate) fn pause(args: &PauseArgs) -> Result<ExitCode> {
    let mut store = args.order.store()?;
    // Only `resume` may let a stopped checkpoint run again.
    let is_stopped = store.on_disk().orders.pause == Some(Pause::Stop);
    let pause = if args.stop || is_stopped { Pause::Stop } else { Pause::Hold };
    store.amend_orders(|orders| orders.pause = Some(pause))?;
    say!("Paused, over reboots too: nothing is activated or judged until `resume`.");

    let node = args.order.local_node();
    let awaited = |view: &NodeView| {
        let is_news = view.running.is_ok() && others(view).any(|r| r.status.error.is_none());
        let unheard = is_news.then(|| "whoever holds the lock has not followed it".to_owned());
        unheard.or_else(|| args.stop.then(|| unstopped(view))?)
    };
    let view = task::block_on(node.await_order(|id| !rescue::is_own(&store, id), awaited))?;
    if !args.stop {
        say!("Checkpoints left active: {}.", rescue::list(rescue::standing_in(&view.store)));
        return Ok(ExitCode::SUCCESS);
    }
    let running = view.running.as_ref().map_err(|why| {
        anyhow!("the manifests are withdrawn, but their containers may still run: {why}")
    })?;
    say!("No checkpoint runs, the checkpointer's own aside.");
    let remaining = running.iter().filter(|pod| match pod.origin {
        Origin::Api { .. } => others(&view).any(|record| record.parents.contains_key(&pod.uid)),
        Origin::Static(component) => component.is_some(),
        Origin::Checkpoint { .. } => false,
    });
    let remaining: Vec<_> = remaining.filter(|pod| pod.is_alive()).map(|pod| &pod.name).collect();
    if !remaining.is_empty() {
        say!("These are not checkpoints, and still run: {}.", rescue::list(remaining));
    }
    Ok(ExitCode::SUCCESS)
}

fn others(view: &NodeView) -> impl Iterator<Item = &Record> {
    view.store.records().values().filter(|record| !record.own)
}

fn unstopped(view: &NodeView) -> Option<String> {
    let mut left = rescue::standing_in(&view.store);
    let live = rescue::live_checkpoints(view.running.as_deref().unwrap_or_default());
    left.extend(live.map(|(id, _)| id.clone()).filter(|id| !rescue::is_own(&view.store, id)));
    (!left.is_empty()).then(|| format!("these are not stopped: {}", rescue::list(left)))
}

pub(crate) fn resume(ResumeArgs { order }: &ResumeArgs) -> Result<ExitCode> {
    let mut store = order.store()?;
    if store.on_disk().orders.pause.is_none() {
        say!("It is not paused.");
        return Ok(ExitCode::SUCCESS);
    }
    store.amend_orders(|orders| orders.pause = None)?;
    if !order.has_daemon()? {
        say!("Resumed, but no daemon runs. Until one does, only `rollback` activates anything.");
        return Ok(ExitCode::SUCCESS);
    }
    let awaited = |view: &NodeView| {
        let mut errors = others(view).filter_map(|record| record.status.error.as_ref());
        let is_news = view.running.is_ok() && errors.any(|error| error.is(Reason::Paused));
        is_news.then(|| "the daemon has not followed it".to_owned())
    };
    task::block_on(order.local_node().await_order(|_| false, awaited))?;
    say!("Resumed.");
    Ok(ExitCode::SUCCESS)
}
