//! `status`: what runs now, and whether it is safe to reboot. It writes nothing.

mod local;
mod rollout;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

pub(super) use self::local::look;
use self::rollout::{Outcome, Rollout};
use super::cluster::ClusterArgs;
use super::node::{NodeArgs, duration};
use super::remote::Snapshot;
use crate::commands::output;
use crate::observe::{cri, task};
use crate::report::NodeStatus;

const POLL: Duration = Duration::from_secs(1);
/// For `--settled`. Each master in turn takes over a minute for each workload.
const LONGEST_ROLLOUT: Duration = Duration::from_hours(1);
const ROLLOUT_FAILED: u8 = 3;

#[derive(clap::Args)]
#[command(after_help = "\
The exit code is 0 only when it is safe to reboot. With --settled it is 0 when every rollout is
proven, 3 when one has failed, and 1 when that is not known by the end of --wait, by default an hour.

Examples:
  pod-checkpointer status
  pod-checkpointer status --wait 5m && reboot
  pod-checkpointer status --all-nodes -o json
  kubectl apply -f control-plane.yaml && pod-checkpointer status --settled")]
pub(crate) struct Args {
    #[command(flatten)]
    view: View,

    /// Read every node's status from the API, from anywhere
    #[arg(short = 'A', long)]
    all_nodes: bool,

    /// The kubelet's kubeconfig, whose certificate is checked [default: the first usual one]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["all_nodes", "settled"])]
    kubelet_kubeconfig: Option<PathBuf>,

    #[command(flatten)]
    cluster: ClusterArgs,

    #[command(flatten)]
    node: NodeArgs,
}

#[derive(clap::Args)]
pub(super) struct View {
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,

    /// Wait up to this long for it to be safe
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    wait: Option<Duration>,

    /// Instead, wait until the latest rollouts are proven on every node (0) or one has failed (3)
    #[arg(long)]
    settled: bool,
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
    Cluster {
        safe_to_reboot: bool,
        nodes: Vec<NodeStatus>,
        #[serde(skip_serializing_if = "Option::is_none")]
        rollout: Option<Rollout>,
    },
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    if args.all_nodes || args.view.settled {
        return args.view.show_cluster(&args.cluster);
    }
    args.cluster.check_unused()?;
    let (node, kubelet) = (&args.node, args.kubelet_kubeconfig.as_deref());
    task::block_on(args.view.show(async || {
        let client = cri::Client::new(node.runtime());
        look(&node.layout(), &node.lock_file, &client, kubelet).await.map(Report::Node)
    }))
}

impl View {
    pub(super) fn show_cluster(&self, cluster: &ClusterArgs) -> Result<ExitCode> {
        task::block_on(async {
            let client = cluster.connect().await?;
            let look = async || {
                let nodes = Snapshot::read(&client).await?.statuses();
                let safe_to_reboot = !nodes.is_empty() && nodes.iter().all(|n| n.safe_to_reboot);
                let rollout =
                    if self.settled { Some(Rollout::read(&client, &nodes).await?) } else { None };
                Ok(Report::Cluster { safe_to_reboot, nodes, rollout })
            };
            self.show(look).await
        })
    }

    /// A wait outlasts errors too: the API comes and goes in just the moments that are waited out.
    async fn show(&self, look: impl AsyncFn() -> Result<Report>) -> Result<ExitCode> {
        let (began, wait) = (Instant::now(), self.wait.or(self.settled.then_some(LONGEST_ROLLOUT)));
        let report = loop {
            let report = look().await;
            let left = wait.unwrap_or_default().saturating_sub(began.elapsed());
            if left.is_zero() || report.as_ref().is_ok_and(|it| it.decision().is_some()) {
                break report?;
            }
            tokio::time::sleep(POLL.min(left)).await;
        };
        match self.output {
            Format::Table => output::print_lines(table::render(&report))?,
            Format::Json => output::print_lines(serde_json::to_string_pretty(&report)?.lines())?,
            Format::Yaml => output::print_lines(serde_saphyr::to_string(&report)?.lines())?,
        }
        Ok(report.decision().unwrap_or(ExitCode::FAILURE))
    }
}

impl Report {
    /// `None` while it is worth waiting.
    fn decision(&self) -> Option<ExitCode> {
        match self {
            Self::Cluster { rollout: Some(rollout), .. } => match rollout.outcome {
                Outcome::Proven => Some(ExitCode::SUCCESS),
                Outcome::UnderWay => None,
                Outcome::Failed => Some(ROLLOUT_FAILED.into()),
            },
            _ => self.is_safe().then_some(ExitCode::SUCCESS),
        }
    }

    fn is_safe(&self) -> bool {
        match self {
            Self::Node(NodeStatus { safe_to_reboot, .. })
            | Self::Cluster { safe_to_reboot, .. } => *safe_to_reboot,
        }
    }
}
