//! `forget`: erases one workload's checkpoint.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::order::{OrderArgs, confirm};
use crate::commands::rescue;
use crate::model::{Component, Role};
use crate::observe::task;
use crate::store::Store;

#[derive(clap::Args)]
#[command(
    after_help = "Example, once its DaemonSet is deleted:\n  pod-checkpointer forget kube-scheduler"
)]
pub(crate) struct Args {
    /// NAME, NAMESPACE/NAME or NAMESPACE/KIND/NAME
    workload: String,

    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    /// Do not ask, and erase an essential checkpoint even if it is not seen to work elsewhere
    #[arg(long)]
    force: bool,

    /// For seeing whether it works elsewhere [default: the kubelet's]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    #[command(flatten)]
    order: OrderArgs,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let (store, node) = (args.order.store()?, args.order.local_node());
    if let Some(component) = missing_component(&store, &args.workload) {
        let name = component.name();
        if !args.yes && !args.force {
            confirm(&format!("Does {name} run on another node?"))?;
        }
        task::block_on(rescue::forget_component(&node, component))?;
        say!("This node is no longer expected to have a {name}.");
        return Ok(ExitCode::SUCCESS);
    }
    let (id, record) = rescue::find(&store, &args.workload)?;
    ensure!(!record.own, "{id} is the checkpointer itself; delete its workload, or use `purge`");
    let check = || {
        task::block_on(async {
            rescue::check_has_no_parent(&node, &id, &record).await?;
            let may_go = args.force
                || !record.role.is_essential()
                || node.works_elsewhere(&id, args.kubeconfig.clone()).await?;
            ensure!(
                may_go,
                "{id} is essential, and is not seen to work elsewhere, so no pod could be replaced \
                 without it; bring its parent back, or use --force"
            );
            Ok(())
        })
    };
    check()?;
    if !args.yes && !args.force {
        tell!("This stops the checkpoint of {id}, and erases its revisions and Secrets.");
        confirm("Erase it?")?;
        // The answer may have been long in coming.
        check()?;
    }

    let still_running = task::block_on(rescue::forget(&node, &id, !args.force))?;
    say!("Erased the checkpoint of {id}, with its Secrets.");
    if let Some(why) = still_running {
        tell!("warning: its containers may run until the kubelet stops them: {why}");
    }
    Ok(ExitCode::SUCCESS)
}

/// One that this node has had, and has no checkpoint of.
fn missing_component(store: &Store, name: &str) -> Option<Component> {
    let component = Component::named(name).filter(|it| store.header().components.contains(it))?;
    let has_checkpoint = store.records().values().any(|r| r.role == Role::ControlPlane(component));
    let has_static_pod = store.on_disk().foreign.iter().any(|m| m.component == Some(component));
    (!has_checkpoint && !has_static_pod).then_some(component)
}
