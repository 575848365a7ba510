//! The status for people: a table in kubectl's style, what is wrong, and last the verdict.

use super::Report;
use crate::model::{Rehearsed, RevisionId};
use crate::report::{CrashStatus, NodeStatus, WorkloadStatus};

const HEADER: &str = "NODE NAMESPACE NAME STATE SERVED-BY ACTIVE ASSIGNED LAST-KNOWN-GOOD ERROR";
const NONE: &str = "<none>";

pub(super) fn render(report: &Report) -> Vec<String> {
    let (nodes, names_nodes) = match report {
        Report::Node(status) => (std::slice::from_ref(status), false),
        Report::Cluster { nodes, .. } => (nodes.as_slice(), true),
    };
    let rows = nodes.iter().flat_map(|node| node.workloads.iter().map(|w| row(&node.node, w)));
    let rows = std::iter::once(HEADER.split(' ').collect()).chain(rows);
    let rows: Vec<Vec<&str>> = rows.map(|mut row| row.split_off((!names_nodes).into())).collect();
    let table = if rows.len() > 1 { align(&rows) } else { vec!["No checkpoints found.".into()] };

    let remarks = nodes.iter().flat_map(|node| {
        let prefix = if names_nodes { format!("{}: ", node.node) } else { String::new() };
        remarks(node).map(move |remark| format!("{prefix}{remark}"))
    });
    let rollout = match report {
        Report::Cluster { rollout: Some(rollout), .. } => rollout.lines(),
        _ => Vec::new(),
    };
    let paragraphs = [table, remarks.collect(), vec![verdict(report)], rollout];
    let paragraphs: Vec<_> = paragraphs.into_iter().filter(|lines| !lines.is_empty()).collect();
    paragraphs.join(&String::new())
}

fn row<'a>(node: &'a str, workload: &'a WorkloadStatus) -> Vec<&'a str> {
    let revision = |id: &'a Option<RevisionId>| id.as_ref().map_or(NONE, RevisionId::as_str);
    // The checkpointer's own checkpoint is always active, which is no sign of trouble.
    let state =
        if workload.own && workload.state == "standingIn" { "running" } else { &workload.state };
    let is_unprobed = workload.served_by == "checkpoint" && !workload.has_probe && !workload.own;
    let served_by = if is_unprobed { "checkpoint(unprobed)" } else { &workload.served_by };
    vec![
        node,
        &workload.namespace,
        &workload.name,
        state,
        served_by,
        revision(&workload.active),
        revision(&workload.assigned),
        revision(&workload.last_known_good),
        workload.error.as_ref().map_or(NONE, |error| &error.reason),
    ]
}

fn align(rows: &[Vec<&str>]) -> Vec<String> {
    let width =
        |column| rows.iter().filter_map(|row| row.get(column)).map(|c: &&str| c.len()).max();
    let line = |row: &Vec<&str>| {
        let cells = row.iter().enumerate();
        let cells = cells.map(|(column, cell)| format!("{cell:0$}", width(column).unwrap_or(0)));
        cells.collect::<Vec<_>>().join("   ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

fn remarks(node: &NodeStatus) -> impl Iterator<Item = String> {
    let errors = node.workloads.iter().filter_map(|workload| {
        let error = workload.error.as_ref()?;
        Some(format!("Error: {}: {}: {}", error.reason, workload.id(), error.message))
    });
    let crashes = node.workloads.iter().flat_map(|workload| {
        let is_trouble = workload.error.is_some() || workload.served_by == "none";
        workload.crash.iter().filter(move |_| is_trouble).flat_map(|status| crash(workload, status))
    });
    let notes = node.workloads.iter().filter_map(|workload| {
        let why = workload.not_steered.as_ref()?;
        Some(format!(
            "Note: {}: its port is not steered, so a handover has a gap: {why}.",
            workload.id()
        ))
    });
    let rehearsals = node.workloads.iter().flat_map(|workload| {
        workload.revisions.iter().filter_map(|revision| {
            let Rehearsed { at, failure } = revision.rehearsed.as_ref()?;
            let outcome = if failure.is_some() { "failed" } else { "served" };
            Some(format!(
                "Rehearsed: {}: revision {} {outcome} at {at}",
                workload.id(),
                revision.id
            ))
        })
    });
    let warnings = node.warnings.iter().map(|finding| format!("Warning: {finding}"));
    errors
        .chain(crashes)
        .chain(notes)
        .chain(rehearsals)
        .chain(warnings)
        .chain(node.reasons.iter().map(|finding| format!("Unsafe: {finding}")))
}

fn crash(workload: &WorkloadStatus, status: &CrashStatus) -> impl Iterator<Item = String> {
    let log = status.log_path.iter().map(|path| format!("  Log: {path}"));
    let line = status.last_line.iter().map(|line| format!("  Last line: {line}"));
    [format!("Crash: {}: {}", workload.id(), status.crash)].into_iter().chain(log).chain(line)
}

fn verdict(report: &Report) -> String {
    match report {
        Report::Node(_) if report.is_safe() => "Safe to reboot.".to_owned(),
        Report::Node(_) => "Not safe to reboot.".to_owned(),
        Report::Cluster { safe_to_reboot: true, .. } => "Every node is safe to reboot.".to_owned(),
        Report::Cluster { nodes, .. } if nodes.is_empty() => {
            "Not safe to reboot: no Node is a master, or has a status.".to_owned()
        }
        Report::Cluster { nodes, .. } => {
            let names = nodes.iter().filter(|node| !node.safe_to_reboot).map(|n| n.node.as_str());
            format!("Not safe to reboot: {}.", names.collect::<Vec<_>>().join(", "))
        }
    }
}
