//! What counts as a revision's failure, and how one is recorded or taken back.

use std::time::Duration;

use super::deadline::{Deadline, Timer};
use super::health::PodHealth;
use super::workload::Workload;
use crate::model::{DecisionKind, Failure, RevisionId, RevisionRecord, Shape};

pub(super) const CANNOT_RUN: &str = "its files are damaged or its image is gone";
const REJECTION: &str =
    "it rejects the checkpointer's credential, or its own certificate is not trusted";

/// Of a crash.
pub(super) enum Cause {
    /// Nothing else explains it.
    Own(String),
    /// A second copy may have held its port.
    LostRace,
    /// It may have failed for want of its dependency.
    Excused,
}

/// Of a crash since the last plan.
pub(super) fn cause<'a>(workload: &Workload<'a>, copy: &PodHealth<'a>) -> Option<Cause> {
    let (container, exit) = copy.crashed?;
    if workload.copies.overlapped(copy, container, exit) {
        return Some(Cause::LostRace);
    }
    Some(own_crash(workload, copy).map_or(Cause::Excused, Cause::Own))
}

/// Describes a crash, unless the dependency was away at some time in the container's life.
pub(super) fn own_crash(workload: &Workload<'_>, copy: &PodHealth<'_>) -> Option<String> {
    let (pod, (container, exit)) = copy.pod.zip(copy.crashed)?;
    let age = workload.node.clock.now.wall.duration_since(container.created).unsigned_abs();
    (dependency_up_for(workload)? >= age).then(|| pod.crash(container, exit).to_string())
}

/// A failure that needs no waiting for: a crash of its own, or an apiserver's rejection.
pub(super) fn fault<'a>(workload: &Workload<'a>, copy: &PodHealth<'a>) -> Option<String> {
    if let Some(Cause::Own(why)) = cause(workload, copy) {
        return Some(why);
    }
    let rejects = copy.rejects_credential && workload.copies.is_alone(copy);
    (rejects && can_be_judged(workload)).then(|| REJECTION.to_owned())
}

/// An apiserver depends on etcd, everything else on the API, and all on a kubelet that admits pods.
/// `None` while one is away.
fn dependency_up_for(workload: &Workload<'_>) -> Option<Duration> {
    let (node, now) = (workload.node, workload.node.clock.now.instant);
    if node.observed.is_shutting_down() {
        return None;
    }
    if !workload.record.role.is_apiserver() {
        return Some(now - node.api_answers_since?);
    }
    (!node.observed.etcd_is_down).then(|| node.etcd_last_down.map_or(Duration::MAX, |at| now - at))
}

pub(super) fn can_be_judged(workload: &Workload<'_>) -> bool {
    dependency_up_for(workload).is_some()
}

/// How long a pod may take to serve: the handover timeout, its start-up probe's budget, or twice what
/// its revision is known to need.
pub(super) fn time_to_serve(
    workload: &Workload<'_>,
    shape: &Shape,
    revision: Option<&RevisionId>,
) -> Duration {
    let needed = revision.and_then(|id| workload.record.revision(id)?.slow_start_seconds);
    let needed = Duration::from_secs(needed.unwrap_or_default().saturating_mul(2));
    workload.node.settings.handover_timeout.max(shape.start_up_budget).max(needed)
}

/// Runs the timer while a pod is awaited, and says so once its `time` is up.
pub(super) fn time_out(
    workload: &Workload<'_>,
    timer: &mut Timer,
    time: Option<Duration>,
) -> Option<String> {
    let clock = workload.node.clock;
    timer.run_while(time.is_some() && can_be_judged(workload), clock.now);
    let time = time.filter(|time| clock.has_passed(Deadline::Serve, timer.since(), *time))?;
    Some(format!("it did not serve within {time:?}"))
}

/// The first failure of a revision is kept, unless this is the one that serving does not clear.
pub(super) fn fail(workload: &mut Workload<'_>, revision: &RevisionId, failure: Failure) {
    let is_news = |entry: &&mut RevisionRecord| {
        entry.failure.is_none()
            || (failure.why == Failure::NO_REPLACEMENT && !entry.replaces_no_pod())
    };
    if let Some(entry) = workload.record.revision_mut(revision).filter(is_news) {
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

/// A credential that the way back rejects too was no evidence against any revision.
pub(super) fn withdraw_rejections(workload: &mut Workload<'_>, way_back_fault: &str) {
    let is_rejection = |failure: &Failure| !failure.confirmed && failure.why == REJECTION;
    let blamed =
        workload.record.revisions.iter().filter(|e| e.failure.as_ref().is_some_and(is_rejection));
    let blamed: Vec<_> = blamed.map(|entry| entry.id.clone()).collect();
    for revision in blamed.iter().filter(|_| way_back_fault == REJECTION) {
        withdraw(workload, revision, "the way back rejects that credential too");
    }
}

/// One that replaced no pod served then too.
pub(super) fn withdraw_for_serving(workload: &mut Workload<'_>, revision: &RevisionId) {
    if !workload.record.revision(revision).is_some_and(RevisionRecord::replaces_no_pod) {
        withdraw(workload, revision, "its parent serves");
    }
}

pub(super) fn withdraw(workload: &mut Workload<'_>, revision: &RevisionId, why: &str) {
    if workload.record.revision_mut(revision).and_then(|entry| entry.failure.take()).is_some() {
        let why = format!("revision {revision} is no longer blamed: {why}");
        workload.note(DecisionKind::VerdictWithdrawn, why);
    }
}
