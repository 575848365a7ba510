//! What is to be done, and what people are told of it.

use std::time::Duration;

use super::record::Records;
use super::revision::{ParentName, RevisionId};
use super::workload::WorkloadId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Activate(RevisionId),
    Withdraw(RevisionId),
    /// Only ever a withdrawn checkpoint's container, or a failed parent's.
    Stop {
        container: String,
        grace: Duration,
    },
    /// Removes the exited containers of a parent that lost the race for its port. The kubelet backs
    /// off only while it can see one.
    ForgetExits {
        pod: String,
        /// Only those of this name: without its init containers a pod would run them again.
        name: String,
    },
    /// Removes the workload's revisions and its record.
    Erase,
    /// Empties the store, then withdraws the checkpointer's own manifest.
    Uninstall,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PodRef {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Decision {
    pub(crate) workload: WorkloadId,
    pub(crate) parent: ParentName,
    pub(crate) kind: DecisionKind,
    pub(crate) why: String,
}

impl Decision {
    /// By the records after the plan was applied. An erasure that the disk refused is only a fault.
    pub(crate) fn holds(&self, records: &Records) -> bool {
        self.kind != DecisionKind::Erased || !records.contains_key(&self.workload)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DecisionKind {
    Saved,
    Refused,
    /// Saved, but something may not work in an outage; or not saved, for a slip in its annotation.
    Warning,
    /// A check for a replacement begins.
    Checking,
    Proven,
    Activated,
    HandingOver,
    HandedOver,
    Failed,
    FellBack,
    VerdictWithdrawn,
    Stopped,
    StoodDown,
    Retiring,
    Erased,
    Rehearsing,
    Rehearsed,
}

impl DecisionKind {
    /// These are released, in logs, Events and metrics: never change one.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Saved => "Saved",
            Self::Refused => "Refused",
            Self::Warning => "Warning",
            Self::Checking => "Checking",
            Self::Proven => "Proven",
            Self::Activated => "Activated",
            Self::HandingOver => "HandingOver",
            Self::HandedOver => "HandedOver",
            Self::Failed => "Failed",
            Self::FellBack => "FellBack",
            Self::VerdictWithdrawn => "VerdictWithdrawn",
            Self::Stopped => "Stopped",
            Self::StoodDown => "StoodDown",
            Self::Retiring => "Retiring",
            Self::Erased => "Erased",
            Self::Rehearsing => "Rehearsing",
            Self::Rehearsed => "Rehearsed",
        }
    }

    pub(crate) fn is_warning(self) -> bool {
        matches!(
            self,
            Self::Refused | Self::Warning | Self::Failed | Self::FellBack | Self::Stopped
        )
    }
}
