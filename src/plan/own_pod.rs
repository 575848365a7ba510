//! The checkpointer's pod in the API, whose replacement shows that pods can be replaced.

use super::{blame, registration};
use crate::model::{Kind, Observed, ParentPhase, PodRef, Record, Records, ServedBy, State};

#[derive(Clone, PartialEq, Eq)]
pub(super) enum OwnPod {
    /// No DaemonSet keeps one beside a static copy, so none may be deleted.
    Unmanaged,
    /// It is terminating, or its Node no longer calls for it, or the API does not say.
    Unknown,
    Missing,
    Bound {
        pod: PodRef,
        /// The static copy runs, and would lead without it.
        is_covered: bool,
    },
}

impl OwnPod {
    pub(super) fn of(records: &Records, observed: Observed<'_>) -> Self {
        let own = records.iter().find(|(id, record)| {
            record.own && id.kind == Kind::DaemonSet && record.is_in_service()
        });
        let Some((id, record)) = own else { return Self::Unmanaged };
        let Some(list) = observed.pods.filter(|list| list.covers(id)) else { return Self::Unknown };
        let mut pods = list.pods.iter().filter(|pod| pod.workload == *id);
        if pods.clone().any(|pod| pod.terminating)
            || observed.node.is_some_and(|node| node.uid.is_none())
            || !registration::missing_labels(record, observed).is_empty()
        {
            return Self::Unknown;
        }
        let Some(pod) = pods.find(|pod| !pod.terminal) else { return Self::Missing };
        let mut runtime = observed.runtime.unwrap_or_default().iter();
        let active = record.state.active();
        Self::Bound {
            pod: PodRef {
                namespace: id.namespace.clone(),
                name: pod.name.clone(),
                uid: pod.uid.clone(),
            },
            is_covered: active.is_some_and(|it| runtime.any(|pod| pod.runs_checkpoint(id, it))),
        }
    }

    pub(super) fn uid(&self) -> Option<&String> {
        match self {
            Self::Bound { pod, .. } => Some(&pod.uid),
            _ => None,
        }
    }
}

/// It has been missing for long, and no revision is to blame. Its DaemonSet may be gone.
pub(super) fn seems_unwanted(records: &Records) -> bool {
    records.values().any(|record| record.own && record.is_deleted() && record.status.held_up)
        && !records.values().flat_map(|record| &record.revisions).any(blame::replaces_no_pod)
}

/// While an essential pod changes hands, a replacement may be late, and a new leader would lose a
/// race for a port.
pub(super) fn is_changing_hands(record: &Record) -> bool {
    let has_parent = record.parents.values().any(|parent| parent.phase == ParentPhase::Live);
    let is_settled = match record.state {
        State::Standby if has_parent && record.status.served_by == ServedBy::Parent => true,
        State::Reserve => true,
        State::HandingOver | State::Retiring => false,
        _ => record.status.held_up,
    };
    record.is_essential() && !is_settled
}
