//! `history`: a workload's revisions, their verdicts, and what changed between them.

use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use super::node::NodeArgs;
use super::output::print_lines;
use crate::commands::rescue;
use crate::model::{Record, RevisionId, RevisionRecord, WorkloadId};
use crate::store::Store;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  pod-checkpointer history kube-apiserver")]
pub(crate) struct Args {
    /// NAME, NAMESPACE/NAME or NAMESPACE/KIND/NAME
    workload: String,

    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,

    #[command(flatten)]
    node: NodeArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

#[derive(Serialize)]
struct Row<'a> {
    id: &'a RevisionId,
    saved: String,
    verdict: &'static str,
    failure: Option<&'a str>,
    notes: Vec<&'static str>,
    /// Since the nearest earlier revision that can be read.
    changes: Vec<String>,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let store = rescue::open(args.node.layout())?;
    let (id, record) = rescue::find(&store, &args.workload)?;
    let mut rows = Vec::new();
    let mut earlier = None;
    for entry in &record.revisions {
        let snapshot = store.snapshot(&id, &entry.id);
        let changes = earlier.zip(snapshot).map(|(old, new)| rescue::changes(old, new));
        rows.push(Row {
            id: &entry.id,
            saved: format!("{:.0}", entry.saved),
            verdict: entry.verdict(),
            failure: entry.failure.as_ref().map(|failure| failure.why.as_str()),
            notes: notes(&store, &id, &record, entry),
            changes: changes.unwrap_or_default(),
        });
        earlier = snapshot.or(earlier);
    }

    match args.output {
        Format::Json => {
            print_lines(
                format!("{:#}", serde_json::json!({"workload": id, "revisions": rows})).lines(),
            )?;
        }
        Format::Table => print_lines(table(&rows))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn notes(
    store: &Store,
    id: &WorkloadId,
    record: &Record,
    RevisionRecord { id: revision, .. }: &RevisionRecord,
) -> Vec<&'static str> {
    let on_disk = store.on_disk();
    let notes = [
        (record.assigned().is_some_and(|newest| newest.id == *revision), "assigned"),
        (record.last_known_good() == Some(revision), "last known good"),
        (on_disk.manifests.iter().any(|m| m.workload == *id && m.revision == *revision), "active"),
        (on_disk.orders.pins.get(id) == Some(revision), "pinned"),
        (!store.is_whole(id, revision), "damaged"),
    ];
    notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect()
}

fn table(rows: &[Row<'_>]) -> Vec<String> {
    let mut lines = vec![format!("{:13}{:23}{:11}NOTES", "REVISION", "SAVED", "VERDICT")];
    for Row { id, saved, verdict, failure, notes, changes } in rows {
        lines.push(
            format!("{id:13}{saved:23}{verdict:11}{}", notes.join(", ")).trim_end().to_owned(),
        );
        lines.extend(failure.map(|why| format!("  failed: {why}")));
        lines.extend(changes.iter().map(|change| format!("  {change}")));
    }
    lines
}
