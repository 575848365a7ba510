//! What the daemon's flags and its place say to the plan.

use std::time::Duration;

use crate::model::WorkloadId;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) grace_period: Duration,
    pub(crate) trial_period: Duration,
    pub(crate) handover_timeout: Duration,
    pub(crate) identity: Identity,
}

/// Which copy of the checkpointer is planning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Identity {
    Pod {
        namespace: String,
        name: String,
    },
    StaticCopy(WorkloadId),
    /// A plain process on the node.
    Process,
}

impl Identity {
    pub(crate) fn is_pod(&self, pod_namespace: &str, pod_name: &str) -> bool {
        matches!(self, Self::Pod { namespace, name } if namespace == pod_namespace && name == pod_name)
    }

    pub(crate) fn is_static_copy(&self) -> bool {
        matches!(self, Self::StaticCopy(_))
    }
}
