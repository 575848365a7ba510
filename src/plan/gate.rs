//! A rollout that surges. The kubelet's probes of the new pod may be answered by the old one, so its
//! readiness gate opens only once its own process serves. Until then the old pod is not deleted.

use super::copies::ParentCopy;
use super::health::Health;
use super::workload::Workload;
use crate::model::{Gate, PodRef, Problem, Reason, keys};

pub(super) fn set(workload: &mut Workload<'_>) {
    let copies = workload.copies;
    for parent in copies.live_parents().filter(|parent| parent.gate.is_some()) {
        let has_predecessor = copies.surge().is_some_and(|(_, new)| new.uid == parent.uid);
        // The DaemonSet controller can miss the end of `minReadySeconds`, if the old pod became ready
        // shortly before the new one. Any change to the pod makes it look again.
        let is_repeated = |gate| gate == Gate::Open && has_predecessor;
        let gate = wanted(workload, parent, has_predecessor);
        if let Some(gate) = gate.filter(|it| parent.gate != Some(*it) || is_repeated(*it)) {
            let (name, uid) = (parent.known.name.clone(), parent.uid.clone());
            let pod = PodRef { namespace: workload.id.namespace.clone(), name, uid };
            workload.output.gates.push((pod, gate));
        }
    }
}

/// `None` leaves it as it is. Only the newest pod's ever closes again: a DaemonSet deletes an old pod
/// as soon as that is not ready.
fn wanted<'a>(
    workload: &Workload<'a>,
    parent: &ParentCopy<'a>,
    has_predecessor: bool,
) -> Option<Gate> {
    let (copies, copy) = (workload.copies, &parent.copy);
    let is_passed_over = has_predecessor && (copy.is_relieved() || blocked(workload).is_some());
    if copy.serves() && !is_passed_over && copies.is_alone(copy) {
        // If the old one closed first, the new one's index would change, and a third get clients.
        return (workload.record.port.listeners.len() <= 2).then_some(Gate::Open);
    }
    (has_predecessor && (copy.health <= Health::Failing || is_passed_over)).then_some(Gate::Closed)
}

/// A surge that cannot end, since nothing could tell its pods apart or keep clients from the new one.
pub(super) struct Blocked<'a> {
    pub(super) old: &'a ParentCopy<'a>,
    pub(super) new: &'a ParentCopy<'a>,
    pub(super) why: String,
}

pub(super) fn blocked<'a>(workload: &Workload<'a>) -> Option<Blocked<'a>> {
    let (old, new) =
        workload.copies.surge().filter(|(old, new)| old.gate.or(new.gate).is_some())?;
    let (had, wants) = (&old.copy.shape, &new.copy.shape);
    had.component_port?;
    let has_moved =
        (had.component_port, &had.bind_address) != (wants.component_port, &wants.bind_address);
    let of_pod = |it: &ParentCopy<'_>| {
        Some(format!("as for {}, {}", it.known.name, workload.why_not_steered(&it.copy.shape)?))
    };
    let moved = has_moved.then(|| "they would listen on different addresses or ports".to_owned());
    let why = moved.or_else(|| of_pod(new)).or_else(|| of_pod(old))?;
    Some(Blocked { old, new, why })
}

pub(super) fn problem(workload: &Workload<'_>) -> Option<Problem> {
    if let Some(Blocked { old, new, why }) = blocked(workload) {
        let (old, new) = (&old.known.name, &new.known.name);
        return Some(Reason::RolloutBlocked.because(format!(
            "Pod {new} cannot run beside {old}, which stays: {why}. Undo the rollout, or delete \
             {old} to go on with a short outage."
        )));
    }
    (workload.node.observed.is_gate_refused && !workload.output.gates.is_empty()).then(|| {
        Reason::GateRefused.because(format!(
            "The readiness gate {} cannot be set, so a rollout would not end. Let the \
             checkpointer patch pods/status.",
            keys::SERVES_GATE
        ))
    })
}
