//! `status`: what runs now, and whether it is safe to reboot. It writes nothing.

mod cluster;
mod local;
mod remote;
mod table;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use serde::Serialize;

use self::cluster::ClusterArgs;
use super::node::{NodeArgs, duration};
use crate::commands::output;
use crate::observe::task;
use crate::report::NodeStatus;

const POLL: Duration = Duration::from_secs(1);
const PLUGIN_NAME: &str = "kubectl-checkpoints";

#[derive(clap::Args)]
#[command(after_help = "\
The exit code is 0 only when it is safe to reboot.

Examples:
  pod-checkpointer status
  pod-checkpointer status --wait 5m && reboot
  pod-checkpointer status --all-nodes -o json")]
pub(crate) struct Args {
    #[command(flatten)]
    view: View,

    /// Read every node's status from the API, from anywhere
    #[arg(short = 'A', long)]
    all_nodes: bool,

    /// The kubelet's kubeconfig, whose certificate is checked [default: the first usual one]
    #[arg(long, value_name = "FILE", conflicts_with = "all_nodes")]
    kubelet_kubeconfig: Option<PathBuf>,

    #[command(flatten)]
    cluster: ClusterArgs,

    #[command(flatten)]
    node: NodeArgs,
}

/// Say what runs on each master, and whether all are safe to reboot
#[derive(Parser)]
#[command(name = PLUGIN_NAME, bin_name = "kubectl checkpoints", version)]
pub(crate) struct Plugin {
    #[command(flatten)]
    view: View,

    // So that a command line for `pod-checkpointer` works here too.
    #[arg(hide = true, value_parser = ["status"])]
    _status: Option<String>,
    #[arg(hide = true, short = 'A', long = "all-nodes")]
    _all_nodes: bool,

    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
struct View {
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,

    /// Wait up to this long for it to be safe
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    wait: Option<Duration>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
    Yaml,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Report {
    Node(NodeStatus),
    Cluster { safe_to_reboot: bool, nodes: Vec<NodeStatus> },
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    if args.all_nodes {
        return args.view.show_cluster(&args.cluster);
    }
    anyhow::ensure!(!args.cluster.is_given(), "--kubeconfig and --context need --all-nodes");
    let kubelet = args.kubelet_kubeconfig.as_deref();
    task::block_on(
        args.view.show(async || local::look(&args.node, kubelet).await.map(Report::Node)),
    )
}

impl Plugin {
    /// Whether kubectl has run us, through a link of the plugin's name.
    pub(crate) fn is_asked() -> bool {
        std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with(PLUGIN_NAME))
    }

    pub(crate) fn run(&self) -> Result<ExitCode> {
        self.view.show_cluster(&self.cluster)
    }
}

impl View {
    fn show_cluster(&self, cluster: &ClusterArgs) -> Result<ExitCode> {
        task::block_on(async {
            let client = cluster.connect().await?;
            let look = async || {
                let nodes = remote::read_nodes(&client).await?;
                let safe_to_reboot = !nodes.is_empty() && nodes.iter().all(|n| n.safe_to_reboot);
                Ok(Report::Cluster { safe_to_reboot, nodes })
            };
            self.show(look).await
        })
    }

    /// A wait outlasts errors too: the API comes and goes in just the moments that are waited out.
    async fn show(&self, look: impl AsyncFn() -> Result<Report>) -> Result<ExitCode> {
        let began = Instant::now();
        let report = loop {
            let report = look().await;
            let left = self.wait.unwrap_or_default().saturating_sub(began.elapsed());
            if left.is_zero() || report.as_ref().is_ok_and(Report::is_safe) {
                break report?;
            }
            tokio::time::sleep(POLL.min(left)).await;
        };
        match self.output {
            Format::Table => output::print_lines(table::render(&report))?,
            Format::Json => output::print_lines(serde_json::to_string_pretty(&report)?.lines())?,
            Format::Yaml => output::print_lines(serde_saphyr::to_string(&report)?.lines())?,
        }
        Ok(if report.is_safe() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl Report {
    fn is_safe(&self) -> bool {
        match self {
            Self::Node(NodeStatus { safe_to_reboot, .. })
            | Self::Cluster { safe_to_reboot, .. } => *safe_to_reboot,
        }
    }
}
