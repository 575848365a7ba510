//! When a parent is gone for good, or seems to be.

use super::deadline::Timer;
use super::registration;
use super::workload::Workload;
use crate::model::{Kind, State};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Departure {
    Deleted,
    OptedOut,
    Deselected,
    /// A Deployment's replica may rightly have gone to another node.
    ReplicaGone,
    Unpivoted,
    Uninstalling,
}

impl Departure {
    /// Only a list of pods can tell.
    pub(super) fn of(workload: &Workload<'_>) -> Option<Self> {
        workload.pod_list()?;
        let (record, node) = (&*workload.record, workload.node);
        let is_essential = record.is_essential();
        if node.is_uninstalling && !is_essential && !record.own {
            Some(Self::Uninstalling)
        } else if is_unpivoted(workload) {
            Some(Self::Unpivoted)
        } else if record.asking_parents().next().is_some() {
            None
        } else if !record.is_deleted() {
            // An essential successor gets an ordinary handover first.
            let successor = workload.copies.parent().filter(|_| record.state.active().is_none());
            let took_over =
                successor.is_some_and(|p| p.copy.serves() && !node.rivals.is_unproven(&p.uid));
            (!is_essential || took_over).then_some(Self::OptedOut)
        } else if registration::is_lost(workload) {
            None
        } else if !is_essential {
            // A DaemonSet deletes a pod that a shutdown has ended, and its successor waits for the boot.
            (!node.observed.is_shutting_down()).then_some(Self::Deleted)
        } else if !workload.node.observed.missing_labels(workload.record).is_empty() {
            Some(Self::Deselected)
        } else {
            (workload.id.kind == Kind::Deployment).then_some(Self::ReplicaGone)
        }
    }

    /// Nobody has asked for this checkpoint to go, and it may be the last that can do its job.
    pub(super) fn is_hint(self) -> bool {
        matches!(self, Self::Deselected | Self::ReplicaGone)
    }

    /// The state of its stopped checkpoint.
    pub(super) fn state(self) -> State {
        if self == Self::ReplicaGone { State::Reserve } else { State::Retiring }
    }

    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Deleted => "the parent is deleted and has no successor",
            Self::OptedOut => "the pod in its place does not ask for this checkpoint",
            Self::Deselected => "this node no longer matches the parent's node selector",
            Self::ReplicaGone => "its replica has not come back to this node",
            Self::Unpivoted => "unpivot replaced the parent with a static pod",
            Self::Uninstalling => "the checkpointer is being uninstalled",
        }
    }
}

pub(super) fn is_unpivoted(workload: &Workload<'_>) -> bool {
    workload.node.observed.disk.orders.unpivoted.contains(workload.id)
        && workload.foreign().is_some()
        && workload.record.is_deleted()
        && workload.pod_list().is_some()
}

/// Whether the API has kept answering for a grace period of this timer, and a list made since then
/// agrees. It asks for that list.
pub(super) fn is_confirmed(workload: &mut Workload<'_>, gone: Timer) -> bool {
    let Some((end, list)) = workload.node.grace_end(gone.since()).zip(workload.pod_list()) else {
        return false;
    };
    workload.output.wants_relist = list.listed_at < end;
    list.listed_at >= end
}
