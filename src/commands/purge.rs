//! `purge`: erases everything from this node.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::order::{OrderArgs, confirm};
use crate::commands::rescue;
use crate::observe::task;
use crate::store::Store;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  pod-checkpointer purge")]
pub(crate) struct Args {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    /// Do not ask, and go ahead even while a checkpoint stands in
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    order: OrderArgs,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let store = Store::open(args.order.node.layout())?;
    store.check_usable()?;
    if store.is_absent() {
        say!("There is nothing to erase.");
        return Ok(ExitCode::SUCCESS);
    }
    let active = rescue::standing_in(&store);
    ensure!(
        args.force || active.is_empty(),
        "a checkpoint stands in for {}, and may be all that serves; wait for the parent, or use \
         --force",
        rescue::list(&active)
    );
    if !args.yes && !args.force {
        ask(&store)?;
    }

    let had_daemon = args.order.has_daemon()?;
    let still_running = task::block_on(rescue::purge(&args.order.local_node(), args.force))?;
    say!("Erased every checkpoint, with its Secrets.");
    if let Some(why) = still_running {
        tell!("warning: their containers may run until the kubelet stops them: {why}");
    }
    if had_daemon {
        say!(
            "If the DaemonSet still has a pod here, it is idle now, and saves everything again when \
             it restarts. Delete the DaemonSet, or take this node out of it."
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn ask(store: &Store) -> Result<()> {
    tell!("This erases the checkpoints of: {}.", rescue::list(store.records().keys()));
    if store.records().values().any(|record| record.role.is_essential()) {
        tell!("The self-hosted control plane will then not start on this node after a reboot.");
    }
    confirm("Erase them?")
}
