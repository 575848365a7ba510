//! `export`: a revision as a plain static pod, for a person to edit.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::node::{NodeArgs, absolute};
use crate::commands::rescue;

#[derive(clap::Args)]
#[command(after_help = "Example:
  pod-checkpointer export kube-apiserver --to /etc/kubernetes/rescue
  cp /etc/kubernetes/rescue/kube-apiserver.yaml /etc/kubernetes/manifests/")]
pub(crate) struct Args {
    /// NAME, NAMESPACE/NAME or NAMESPACE/KIND/NAME
    workload: String,

    /// A new or empty folder. The pod names its files there, so it must not move
    #[arg(long, value_name = "DIR", value_parser = absolute)]
    to: PathBuf,

    /// A revision from `history`, or the start of one [default: the active one, or the last known good]
    #[arg(long)]
    revision: Option<String>,

    #[command(flatten)]
    node: NodeArgs,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let store = rescue::open(args.node.layout())?;
    let (id, record) = rescue::find(&store, &args.workload)?;
    ensure!(!record.own, "a copy of the checkpointer would keep the DaemonSet's from leading");
    let revision = if let Some(wanted) = &args.revision {
        rescue::revision(&store, &id, &record, wanted)?
    } else {
        let preferred = record.state.active().into_iter().chain(record.ways_back());
        rescue::first_whole(&store, &id, &record, preferred)?
    };
    let export = store.export(&id, &revision, &args.to)?;
    say!("Exported revision {revision} of {id} to {}, Secrets included.", args.to.display());
    say!("To run it in place of the checkpoint:");
    say!("  cp {} {}/", export.manifest.display(), store.layout().manifests.display());
    Ok(ExitCode::SUCCESS)
}
