//! `history`: a workload's revisions, their verdicts, and what changed between them.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde_json::{Value, json};

use super::cluster::ClusterArgs;
use super::node::NodeArgs;
use super::output::print_lines;
use super::remote::Snapshot;
use crate::commands::rescue;
use crate::observe::task;
use crate::report::history::{self, Row};
use crate::report::published;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  pod-checkpointer history kube-apiserver
  pod-checkpointer history kube-apiserver --all-nodes")]
pub(crate) struct Args {
    #[command(flatten)]
    view: View,

    /// Read every node's history from the API, from anywhere
    #[arg(short = 'A', long)]
    all_nodes: bool,

    #[command(flatten)]
    cluster: ClusterArgs,

    #[command(flatten)]
    node: NodeArgs,
}

#[derive(clap::Args)]
pub(super) struct View {
    /// NAME, NAMESPACE/NAME or NAMESPACE/KIND/NAME
    workload: String,

    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    if args.all_nodes {
        return args.view.show_cluster(&args.cluster);
    }
    args.cluster.check_unused()?;
    let store = rescue::open(args.node.layout())?;
    let (id, record) = rescue::find(&store, &args.view.workload)?;
    let rows = history::in_full(&store, &id, &record);
    args.view.print(table(&rows), &json!({"workload": id, "revisions": rows}))
}

impl View {
    pub(super) fn show_cluster(&self, cluster: &ClusterArgs) -> Result<ExitCode> {
        let snapshot = task::block_on(async { Snapshot::read(&cluster.connect().await?).await })?;
        let histories: Vec<_> = snapshot.nodes.iter().map(history::annotated).collect();
        ensure!(
            histories.iter().any(Option::is_some),
            "no Node has a history: install the checkpointer, or upgrade it"
        );
        let all: BTreeSet<_> = histories.iter().flatten().flat_map(|all| all.keys()).collect();
        let id = rescue::find_among(all.iter().copied(), &self.workload, "the nodes have")?;

        let (mut tables, mut nodes) = (Vec::new(), Vec::new());
        for (status, histories) in snapshot.statuses().iter().zip(&histories) {
            let rows = histories.as_ref().and_then(|all| all.get(id));
            let doubt = published::doubt(status);
            let mut lines = vec![format!("Node {}", status.node)];
            lines.extend(doubt.map(|doubt| format!("Warning: {doubt}")));
            lines.extend(rows.map_or(vec!["It has published none.".into()], |rows| table(rows)));
            tables.push(lines);
            nodes.push(json!({"node": status.node, "warning": doubt, "revisions": rows}));
        }
        self.print(tables.join(&String::new()), &json!({"workload": id, "nodes": nodes}))
    }

    fn print(&self, table: Vec<String>, document: &Value) -> Result<ExitCode> {
        match self.output {
            Format::Json => print_lines(format!("{document:#}").lines())?,
            Format::Table => print_lines(table)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn table(rows: &[Row]) -> Vec<String> {
    let mut lines = vec![format!("{:13}{:23}{:11}NOTES", "REVISION", "SAVED", "VERDICT")];
    for Row { id, saved, verdict, failure, notes, changes } in rows {
        lines.push(
            format!("{id:13}{saved:23}{verdict:11}{}", notes.join(", ")).trim_end().to_owned(),
        );
        lines.extend(failure.as_ref().map(|why| format!("  failed: {why}")));
        lines.extend(changes.iter().map(|change| format!("  {change}")));
    }
    lines
}
