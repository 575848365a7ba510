//! What counts as a revision's failure, and how one is recorded or taken back.

use super::deadline::{Deadline, Timer};
use super::health::PodHealth;
use super::workload::Workload;
use crate::model::{Container, DecisionKind, Exit, Failure, RevisionId};

/// What a crash says about a revision.
pub(super) enum Crash {
    /// Nothing else explains it.
    Own(String),
    /// A second copy may have held its port.
    LostRace,
    /// It may have failed for want of the API.
    Excused,
}

/// A crash since the last plan.
pub(super) fn crash<'a>(workload: &Workload<'a>, copy: &PodHealth<'a>) -> Option<Crash> {
    let (container, exit) = copy.crashed?;
    if workload.copies.overlapped(copy, container, exit) {
        return Some(Crash::LostRace);
    }
    Some(own_fault(workload, container, exit).map_or(Crash::Excused, Crash::Own))
}

/// Describes an exit, unless the API was away at some time in the container's life.
pub(super) fn own_fault(
    workload: &Workload<'_>,
    container: &Container,
    exit: Exit,
) -> Option<String> {
    let (node, name) = (workload.node, &container.name);
    let age = node.clock.now.wall.duration_since(container.created).unsigned_abs();
    let had_api = node.api_answers_since.is_some_and(|at| node.clock.now.instant - at >= age);
    (had_api || workload.record.role.is_apiserver()).then(|| {
        if exit.out_of_memory {
            format!("container {name} ran out of memory")
        } else {
            format!("container {name} exited with code {}", exit.code)
        }
    })
}

/// While the API is away only the apiserver is judged: the others may be failing for want of it.
pub(super) fn can_be_judged(workload: &Workload<'_>) -> bool {
    workload.record.role.is_apiserver() || workload.node.api_answers_since.is_some()
}

/// Times a pod that `is_waiting` to serve, and says so once it has had the whole handover timeout.
pub(super) fn time_out(
    workload: &Workload<'_>,
    timer: &mut Timer,
    is_waiting: bool,
) -> Option<String> {
    let (clock, timeout) = (workload.node.clock, workload.node.settings.handover_timeout);
    timer.run_while(is_waiting && can_be_judged(workload), clock.now);
    let is_over = clock.has_passed(Deadline::Serve, timer.since(), timeout);
    is_over.then(|| format!("it did not serve within {timeout:?}"))
}

/// The first failure of a revision is the one that is kept.
pub(super) fn fail(workload: &mut Workload<'_>, revision: &RevisionId, failure: Failure) {
    if let Some(entry) = workload.record.revision_mut(revision).filter(|e| e.failure.is_none()) {
        let why = format!("revision {revision} failed: {}", failure.why);
        entry.failure = Some(failure);
        workload.note(DecisionKind::Failed, why);
    }
}

/// Another revision serves, so those that failed before it were at fault.
pub(super) fn confirm_all(workload: &mut Workload<'_>) {
    let failures = workload.record.revisions.iter_mut().filter_map(|entry| entry.failure.as_mut());
    failures.for_each(|failure| failure.confirmed = true);
}

pub(super) fn withdraw_unconfirmed(workload: &mut Workload<'_>, why: &str) {
    let unconfirmed = workload.record.revisions.iter().filter_map(|entry| {
        entry.failure.as_ref().filter(|failure| !failure.confirmed).map(|_| entry.id.clone())
    });
    for revision in unconfirmed.collect::<Vec<_>>() {
        withdraw(workload, &revision, why);
    }
}

pub(super) fn withdraw(workload: &mut Workload<'_>, revision: &RevisionId, why: &str) {
    if workload.record.revision_mut(revision).and_then(|entry| entry.failure.take()).is_some() {
        let why = format!("revision {revision} is no longer blamed: {why}");
        workload.note(DecisionKind::VerdictWithdrawn, why);
    }
}
