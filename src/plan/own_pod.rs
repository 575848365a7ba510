//! The checkpointer's pod in the API, whose replacement shows that pods can be replaced.

use crate::model::{
    Component, Kind, Observed, ParentPhase, PodRef, Record, Records, RevisionRecord, Role,
    ServedBy, State,
};

/// What every workload's check for a replacement depends on.
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub(super) struct Replacements {
    pub(super) own_pod: OwnPod,
    /// It has been missing for the handover timeout.
    pub(super) is_held_up: bool,
    /// Some revision's check is under way or has failed, which may be why it is missing.
    pub(super) has_suspect: bool,
    /// The controller manager's check is under way. A pod that it does not make cannot be scheduled.
    pub(super) awaits_controller_manager: bool,
    /// An essential pod is. A replacement may then be late, and a new leader could lose a race for a port.
    pub(super) is_changing_hands: bool,
    /// Of an essential workload or the checkpointer. A new leader would begin it again.
    pub(super) has_trial: bool,
}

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
    fn of(records: &Records, observed: Observed<'_>) -> Self {
        let own = records.iter().find(|(id, record)| {
            record.own && id.kind == Kind::DaemonSet && record.is_in_service()
        });
        let Some((id, record)) = own else { return Self::Unmanaged };
        let Some(list) = observed.pods.filter(|list| list.covers(id)) else { return Self::Unknown };
        let mut pods = list.pods.iter().filter(|pod| pod.workload == *id);
        if pods.clone().any(|pod| pod.terminating)
            || observed.node.is_some_and(|node| node.uid.is_none())
            || !observed.missing_labels(record).is_empty()
        {
            return Self::Unknown;
        }
        let Some(pod) = pods.find(|pod| !pod.terminal) else { return Self::Missing };
        if pod.is_orphan {
            return Self::Unmanaged;
        }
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

impl Replacements {
    pub(super) fn of(records: &Records, observed: Observed<'_>, has_trial: bool) -> Self {
        let has_failed =
            |record: &Record| record.revisions.iter().any(RevisionRecord::replaces_no_pod);
        let any = |holds: &dyn Fn(&Record) -> bool| records.values().any(holds);
        Self {
            own_pod: OwnPod::of(records, observed),
            is_held_up: any(&|it| it.own && it.is_deleted() && it.status.held_up),
            has_suspect: any(&|it| it.replacement_check.is_some() || has_failed(it)),
            awaits_controller_manager: any(&|it| {
                it.role == Role::ControlPlane(Component::ControllerManager)
                    && it.replacement_check.is_some()
                    && !has_failed(it)
            }),
            is_changing_hands: any(&|it| !it.own && is_changing_hands(it)),
            has_trial,
        }
    }
}

fn is_changing_hands(record: &Record) -> bool {
    let has_parent = record.parents.values().any(|parent| parent.phase == ParentPhase::Live);
    // With no way back it may never serve, and the replacement needs only some master's apiserver.
    let is_first_apiserver = record.role.is_apiserver() && record.last_known_good().is_none();
    let is_done = record.status.served_by == ServedBy::Parent || is_first_apiserver;
    let is_settled = match record.state {
        State::Standby if has_parent && is_done => true,
        State::Reserve => true,
        State::HandingOver | State::Retiring => false,
        _ => record.status.held_up,
    };
    record.is_essential() && !is_settled
}
