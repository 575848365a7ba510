//! `pivot`, and the flags that it shares with `unpivot`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;

use super::checks::Wishes;
use super::{Options, forward};
use crate::commands::cluster::KUBEADM_ADMIN;
use crate::commands::node::{NodeArgs, positive_duration};
use crate::observe::task;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Install the checkpointer with this image, if it is missing
    #[arg(long)]
    image: Option<String>,

    /// Never run two copies of a component at once, though a rollout then has a gap
    #[arg(long)]
    no_port_sharing: bool,

    #[command(flatten)]
    shared: SharedArgs,
}

#[derive(clap::Args)]
pub(crate) struct SharedArgs {
    /// An administrator's identity [default: KUBECONFIG, /etc/kubernetes/admin.conf, ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// This node's name in the API [default: as the checkpointer or the kubelet has it]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    node_name: Option<String>,

    /// Run the checks, print what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// How long each step may take
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = positive_duration)]
    timeout: Duration,

    /// For backups, and the files of unpivoted pods [default: `pivot`, beside the manifest folder]
    #[arg(long, value_name = "DIR")]
    pivot_path: Option<PathBuf>,

    #[command(flatten)]
    node: NodeArgs,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let wishes = Wishes { image: args.image.as_deref(), shares_ports: !args.no_port_sharing };
    task::block_on(forward::pivot(&args.shared.options()?, wishes))?;
    Ok(ExitCode::SUCCESS)
}

impl SharedArgs {
    pub(crate) fn options(&self) -> Result<Options> {
        let layout = self.node.layout();
        let beside = || layout.manifests.with_file_name("pivot");
        let kubeconfig = self.kubeconfig.clone().or_else(usual_kubeconfig);
        Ok(Options {
            kubeconfig: kubeconfig.context("an administrator's --kubeconfig is needed")?,
            node_name: self.node_name.clone(),
            pivot_path: std::path::absolute(self.pivot_path.clone().unwrap_or_else(beside))?,
            layout,
            runtime: self.node.runtime(),
            lock_file: self.node.lock_file.clone(),
            timeout: self.timeout,
            dry_run: self.dry_run,
        })
    }
}

/// The node's own cluster goes before whichever one the user's file points at.
fn usual_kubeconfig() -> Option<PathBuf> {
    if let Some(paths) = std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
        return std::env::split_paths(&paths).find(|path| path != Path::new(""));
    }
    let home = std::env::home_dir().map(|home| home.join(".kube/config"));
    [KUBEADM_ADMIN.into()].into_iter().chain(home).find(|path: &PathBuf| path.exists())
}
