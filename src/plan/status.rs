//! A workload's structured status.

use k8s_openapi::jiff::Timestamp;

use super::blame::{self, Cause};
use super::error;
use super::memory::Memory;
use super::workload::Workload;
use crate::model::{Crash, RevisionId, ServedBy, State};

pub(super) fn update(workload: &mut Workload<'_>, memory: &mut Memory) {
    let (node, record) = (workload.node, &*workload.record);
    let now = node.clock.wall_second();
    let assigned = record.assigned().map(|entry| entry.id.clone());
    let last_known_good = record.last_known_good().cloned();
    let (served_by, active) = served_by(workload, memory);
    // An erasure is tried once a grace period, and its fault must show in between.
    let is_leaving = record.state == State::Retiring || memory.uninstall.has_begun;
    let earlier = memory.fault.take().filter(|_| is_leaving);
    memory.fault = node.observed.faults.get(workload.id).cloned().or(earlier);
    if node.observed.runtime.is_some() {
        workload.record.status.held_up = memory.patience.is_held_up(workload);
        let has_parent = served_by == ServedBy::Parent;
        workload.record.status.crash = last_crash(workload).filter(|_| !has_parent);
    }
    let error = error::of(workload, memory, active.as_ref());

    workload.record.status.not_steered =
        assigned.as_ref().and_then(|it| workload.why_not_steered(&workload.stored(it)?.shape));
    let status = &mut workload.record.status;
    let since = &mut status.since;
    set(&mut status.assigned, assigned, &mut since.assigned, now);
    set(&mut status.last_known_good, last_known_good, &mut since.last_known_good, now);
    // With no runtime, what was last seen stands.
    if node.observed.runtime.is_some() {
        set(&mut status.served_by, served_by, &mut since.served_by, now);
        set(&mut status.active, active, &mut since.active, now);
        set(&mut status.error, error, &mut since.error, now);
    }
}

/// A copy that is not probed, or not yet, is taken to be what it was.
fn served_by(workload: &Workload<'_>, memory: &Memory) -> (ServedBy, Option<RevisionId>) {
    let record = &*workload.record;
    let was = record.status.served_by;
    workload.copies.served_by(
        record,
        record.state.active().filter(|_| !record.is_rehearsing()),
        |parent| match parent {
            _ if record.own => true,
            Some(parent) => {
                was == ServedBy::Parent
                    || (record.state == State::Standby
                        && !memory.trials.is_on_trial(workload, parent))
            }
            None => was == ServedBy::Checkpoint,
        },
    )
}

/// One that nothing excuses goes before an earlier one, and that before any other.
fn last_crash(workload: &Workload<'_>) -> Option<Crash> {
    let new = |is_wanted: fn(Cause) -> bool| {
        let mut copies = workload.copies.all();
        let copy = copies.find(|copy| blame::cause(workload, copy).is_some_and(is_wanted))?;
        copy.pod.zip(copy.crashed).map(|(pod, (container, exit))| pod.crash(container, exit))
    };
    new(|cause| matches!(cause, Cause::Own(_)))
        .or_else(|| workload.record.status.crash.clone())
        .or_else(|| new(|cause| matches!(cause, Cause::Excused)))
}

fn set<T: PartialEq>(field: &mut T, value: T, since: &mut Option<Timestamp>, now: Timestamp) {
    if *field != value || since.is_none() {
        (*field, *since) = (value, Some(now));
    }
}
