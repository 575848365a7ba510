//! Either command is cut short, and then run again.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::commands::{Running, refused, self_hosted, wait_until_no_trace};
use crate::cluster::{Cluster, Node, Service};
use crate::install::CONTROL_PLANE;
use crate::wait;

/// A kill leaves a move for the next run, and Ctrl-C at the worst moment undoes both runs.
pub(super) fn interrupted(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let mut pivot = Running::start(node, "pivot")?;
    pivot.until("kube-scheduler.yaml is moved out")?;
    pivot.signal("KILL")?;
    pivot.finish()?;

    let mut pivot = Running::start(node, "pivot")?;
    pivot.until("kube-apiserver.yaml is moved out")?;
    pivot.signal("INT")?;
    let (success, output) = pivot.finish()?;
    ensure!(!success && output.contains("interrupted by Ctrl-C"), "{output}");
    wait_until_no_trace(cluster)
}

/// A manifest that a killed `unpivot` wrote is taken back by the run that sees it fail.
pub(super) fn way_back(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    // With no kubelet, the static pod cannot start.
    node.stop(Service::Kubelet)?;
    let mut unpivot = Running::start(node, "unpivot")?;
    unpivot.until("kube-scheduler.yaml is written")?;
    unpivot.signal("KILL")?;
    unpivot.finish()?;
    refused(node, "unpivot --timeout 3s", "kube-scheduler.yaml is removed again")?;
    node.start(Service::Kubelet)?;
    cluster.wait_until_at_rest()?;
    self_hosted(node)
}

pub(super) fn killed(cluster: &Cluster) -> Result<()> {
    at_each_step(cluster, |command, _| command.signal("KILL"))
}

pub(super) fn power_cuts(cluster: &Cluster) -> Result<()> {
    at_each_step(cluster, |_, node| node.power_cycle().map(drop))
}

/// Each run is cut at the first step that none has been cut at, until one gets to the end.
fn at_each_step(cluster: &Cluster, cut: impl Fn(&Running, &Node) -> Result<()>) -> Result<()> {
    let node = cluster.node();
    let cut_each = |words: &str| -> Result<()> {
        let mut seen = BTreeSet::new();
        loop {
            let mut command = Running::start(node, words)?;
            let is_cut = command.read(|line| step(line).is_some_and(|s| seen.insert(s.to_owned())));
            if is_cut {
                cut(&command, node)?;
            }
            let (success, output) = command.finish()?;
            if !is_cut {
                ensure!(success && seen.len() > CONTROL_PLANE.len(), "{seen:?}, then {output}");
                return Ok(());
            }
            cluster.wait_for_api()?;
        }
    };
    cut_each("pivot")?;
    wait::until("the control plane is self-hosted", || self_hosted(node))?;
    cluster.wait_until_settled()?;
    cut_each("unpivot")?;
    wait_until_no_trace(cluster)
}

/// A component's step, without its times. The very last is left out: the command may end first.
fn step(line: &str) -> Option<&str> {
    let (step, _took) = line.split_once("s  kube-")?.1.rsplit_once(" (")?;
    let is_last = step.starts_with("apiserver")
        && (step.ends_with("new pod serves")
            || step.contains("leaves")
            || step.contains("deleted"));
    (!is_last).then_some(step)
}
