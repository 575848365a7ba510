//! What a run of `pivot` has to do, and how a dry run shows it.

use std::fmt::Write;
use std::time::Duration;

use anyhow::Result;

use super::cluster::Master;
use super::definition;
use super::manifests::{Folders, StaticPod};
use super::surge::{self, Upgrade};
use super::workloads::{SELF_HOSTED, Workload, node_label};
use crate::commands::output::to_yaml;
use crate::model::{Component, pod, printable};

pub(super) struct Plan {
    pub(super) master: Master,
    /// The checkpointer, if it is missing.
    pub(super) install: Option<Workload>,
    pub(super) moves: Vec<Move>,
    /// Only on a node that is self-hosted already, since they roll the pods of every master.
    pub(super) upgrades: Vec<Upgrade>,
    /// The workloads that this node was pivoted to before.
    pub(super) self_hosted: Vec<Workload>,
    pub(super) remarks: Vec<String>,
    pub(super) trial_period: Duration,
}

/// One component on its way to being self-hosted.
pub(super) struct Move {
    pub(super) manifest: StaticPod,
    pub(super) workload: Workload,
    pub(super) source: Source,
    /// What is created in its place, if the checkpointer turns out to steer.
    pub(super) shared: Option<Workload>,
    /// An earlier run moved the manifest out, and was cut short.
    pub(super) is_resumed: bool,
}

/// Where a move's workload comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// It exists already.
    Api,
    Manifest,
    /// It was deleted by `unpivot`, which kept its definition.
    Unpivoted,
}

impl Plan {
    /// YAML: the objects that would be created or that `pivot` has made, and the rest as comments.
    pub(super) fn describe(&self, folders: &Folders) -> Result<String> {
        let mut text = String::new();
        if let Some(checkpointer) = &self.install {
            write!(text, "---\n# Create {}\n{}", checkpointer.id, to_yaml(&checkpointer.object)?)?;
        }
        for remark in &self.remarks {
            writeln!(text, "# {}", printable(remark))?;
        }
        let shared = self.moves.iter().filter_map(|step| step.shared.as_ref());
        let mut shared = shared.chain(self.upgrades.iter().map(|upgrade| &upgrade.to));
        if shared.any(|workload| Component::of(&workload.pod) == Some(Component::Apiserver)) {
            for object in surge::endpoint_policy()? {
                let (kind, name) = (pod::text(&object["kind"]), pod::name(&object));
                writeln!(text, "# Create {kind} {name}, as in manifests/endpoint-policy.yaml")?;
            }
        }
        for workload in &self.self_hosted {
            text += &describe_existing(workload)?;
        }
        for Upgrade { from, .. } in &self.upgrades {
            writeln!(text, "# Roll out {} on every master, to share its port and surge", from.id)?;
        }
        for Move { manifest, workload, source, shared, .. } in &self.moves {
            let workload = shared.as_ref().unwrap_or(workload);
            if *source == Source::Api {
                text += &describe_existing(workload)?;
            } else {
                write!(text, "---\n# Create {}\n{}", workload.id, to_yaml(&workload.object)?)?;
            }
            if workload.is_made_by_pivot() {
                let label = node_label(manifest.component);
                writeln!(text, "# Label node {} {label}={SELF_HOSTED}", self.master.name)?;
            }
            let file = &manifest.file;
            let (from, to) = (folders.manifest_path(file), folders.backup_path(file));
            writeln!(text, "# Move {} to {}", from.display(), to.display())?;
        }
        if self.install.is_none() && self.moves.is_empty() && self.upgrades.is_empty() {
            writeln!(text, "# Nothing to do: {} is self-hosted", self.master.name)?;
        }
        Ok(text)
    }
}

fn describe_existing(workload: &Workload) -> Result<String> {
    let comment = format!("# Use {} as it is\n", workload.id);
    if !workload.is_made_by_pivot() {
        return Ok(comment);
    }
    Ok(format!("---\n{comment}{}", to_yaml(&definition::of(&workload.object))?))
}
