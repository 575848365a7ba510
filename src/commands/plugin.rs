//! `kubectl checkpoints`: the commands that need only the API.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use super::cluster::ClusterArgs;
use super::{daemon_sets, history, status};

const NAME: &str = "kubectl-checkpoints";

/// Say what runs on each master, and whether all are safe to reboot
#[derive(Parser)]
#[command(name = NAME, bin_name = "kubectl checkpoints", version)]
pub(super) struct Plugin {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    view: status::View,

    // So that a command line for `pod-checkpointer` works here too.
    #[arg(hide = true, value_parser = ["status"])]
    _status: Option<String>,
    #[arg(hide = true, global = true, short = 'A', long = "all-nodes")]
    _all_nodes: bool,

    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Subcommand)]
enum Command {
    /// List a workload's revisions on each master, and what changed between them
    History(history::View),
    /// Print the DaemonSets that `pivot` made, as they are now, for Git
    Daemonsets,
}

impl Plugin {
    /// Whether kubectl has run us, through a link of the plugin's name.
    pub(super) fn is_asked() -> bool {
        std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with(NAME))
    }

    pub(super) fn run(&self) -> Result<ExitCode> {
        match &self.command {
            None => self.view.show_cluster(&self.cluster),
            Some(Command::History(view)) => view.show_cluster(&self.cluster),
            Some(Command::Daemonsets) => daemon_sets::run(&self.cluster),
        }
    }
}
