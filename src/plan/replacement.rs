//! Whether a revision of the scheduler or controller manager works: it can be ready, renew its Lease
//! and still replace no pod. So the checkpointer's own pod is deleted, and must be replaced.
//!
//! The lead passes to the static copy and back meanwhile, so the check is in the record.

use std::time::Duration;

use super::blame;
use super::deadline::{Deadline, Poll, Timer};
use super::health::PodHealth;
use super::own_pod::OwnPod;
use super::trial::Trials;
use super::workload::Workload;
use super::works::Works;
use crate::model::{Component, DecisionKind, Failure, ReplacementCheck, RevisionId, Role};

/// A Lease runs out in 15 s, and a standby finds that up to 9 s late.
const LEASE_CHANGE: Duration = Duration::from_secs(30);
/// A surge that lasts so long may be stuck because the new pod has the Lease, and does nothing.
const LONG_SURGE: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(super) struct Replacement {
    /// While a new parent runs beside an old one, since its last check.
    surge: Timer,
    /// While the API answers, and no Lease is seen to be renewed.
    no_lease: Timer,
    /// While this node's copy should be replacing the pod.
    missing: Timer,
}

/// Marks a revision that has just been assigned.
pub(super) fn require(workload: &mut Workload<'_>) {
    let (record, node) = (&mut *workload.record, workload.node);
    if node.replacements.own_pod.uid().is_some() {
        record.revisions.iter_mut().for_each(|entry| entry.awaits_own_pod = false);
    }
    let is_new = |id| record.status.assigned.as_ref() != Some(id);
    let Some(entry) = record.revisions.last_mut().filter(|it| !it.proven) else { return };
    if !is_new(&entry.id)
        || !record.role.has_lease()
        || node.replacements.own_pod == OwnPod::Unmanaged
    {
        return;
    }
    // The own pod's DaemonSet may be gone, so its absence neither proves nor blames this revision.
    let is_unwanted = node.replacements.is_held_up && !node.replacements.has_suspect;
    entry.awaits_own_pod |= is_unwanted && !entry.needs_replacement_check;
    entry.needs_replacement_check = true;
}

impl Replacement {
    /// Says why, once the revision that runs has failed the check.
    pub(super) fn check(
        &mut self,
        workload: &mut Workload<'_>,
        trials: &Trials,
        works: Works,
    ) -> Option<String> {
        let (node, clock) = (workload.node, workload.node.clock);
        let subject = self.subject(workload);
        let container = subject.as_ref().and_then(|(copy, _)| copy.main_container());
        workload.record.replacement_check.take_if(|check| Some(&check.container) != container);
        let has_list = workload.pod_list().is_some();
        self.no_lease
            .run_while(subject.is_some() && has_list && works == Works::Unknown, clock.now);
        let has_the_job = works == Works::Here
            || clock.has_passed(Deadline::Takeover, self.no_lease.since(), LEASE_CHANGE);
        let is_due =
            has_the_job && !node.replacements.is_changing_hands && blame::can_be_judged(workload);
        let is_missing = workload.record.replacement_check.is_some()
            && node.replacements.own_pod == OwnPod::Missing;
        let is_second = node.replacements.awaits_controller_manager
            && workload.record.role == Role::ControlPlane(Component::Scheduler);
        self.missing.run_while(is_due && is_missing && !is_second, clock.now);
        let is_unproven = subject.as_ref().is_some_and(|(_, it)| !workload.record.is_good(it));
        workload.record.status.stands_by = is_unproven && works == Works::Elsewhere;

        let ((copy, revision), container) = subject.zip(container)?;
        workload.output.wants_evidence = true;
        let has_served = trials.has_passed(copy) || workload.record.is_good(&revision);
        if works == Works::Elsewhere {
            // Another node's copy would do the replacing.
            workload.record.replacement_check = None;
        } else if node.replacements.own_pod == OwnPod::Unmanaged
            || node.observed.is_deletion_refused
        {
            waive(workload, &revision);
        } else if let Some(check) = workload.record.replacement_check.clone() {
            let why =
                has_served.then(|| self.await_pod(workload, &check, &revision, has_the_job))?;
            // In a surge it is stopped, and the other pod carries on.
            return why.filter(|_| workload.copies.surge().is_none());
        } else if has_served && is_due && node.replacements.has_trial {
            clock.poll(Poll::Change);
        } else if has_served && is_due {
            begin(workload, container, &revision);
        }
        None
    }

    /// The only copy that runs on this node, or the new one of a long surge, if its revision needs
    /// the check.
    fn subject<'a>(&mut self, workload: &Workload<'a>) -> Option<(&'a PodHealth<'a>, RevisionId)> {
        let (copies, record, clock) = (workload.copies, &*workload.record, workload.node.clock);
        let new = copies.surge().map(|(_, new)| new).filter(|new| new.copy.runs());
        self.surge.run_while(new.is_some(), clock.now);
        let (copy, revision) = match record.state.active() {
            Some(revision) => (copies.checkpoint(revision)?, revision),
            None => new.or(copies.parent()).and_then(|it| Some((&it.copy, it.revision()?)))?,
        };
        let entry = record.revision(revision)?;
        let is_subject =
            entry.needs_replacement_check && !entry.awaits_own_pod && record.is_in_service();
        let is_long_surge = || {
            (new.is_some() && record.replacement_check.is_some())
                || clock.has_passed(Deadline::Replacement, self.surge.since(), LONG_SURGE)
        };
        (is_subject && (copies.is_only(copy) || is_long_surge())).then(|| (copy, revision.clone()))
    }

    fn await_pod(
        &mut self,
        workload: &mut Workload<'_>,
        check: &ReplacementCheck,
        revision: &RevisionId,
        has_the_job: bool,
    ) -> Option<String> {
        let node = workload.node;
        node.clock.poll(Poll::Change);
        match &node.replacements.own_pod {
            OwnPod::Bound { pod, is_covered } if check.pod.as_ref() == Some(&pod.uid) => {
                workload.output.deletion = is_covered.then(|| pod.clone());
            }
            // The old pod may have done it.
            OwnPod::Bound { .. } if workload.copies.surge().is_some() => {
                workload.record.replacement_check = None;
                self.surge.reset();
            }
            // Until the Lease is seen, another master may have done it.
            OwnPod::Bound { .. } if has_the_job => {
                blame::withdraw(workload, revision, "it has replaced a pod");
                end(workload, revision);
            }
            OwnPod::Bound { .. } | OwnPod::Unmanaged | OwnPod::Unknown | OwnPod::Missing => {}
        }
        let time = node.settings.handover_timeout.saturating_add(LEASE_CHANGE);
        node.clock.has_passed(Deadline::Replacement, self.missing.since(), time).then(|| {
            blame::fail(workload, revision, Failure::unconfirmed(Failure::NO_REPLACEMENT));
            Failure::NO_REPLACEMENT.to_owned()
        })
    }

    /// For a time in which nothing was seen.
    pub(super) fn restart(&mut self) {
        *self = Self::default();
    }
}

/// A pod that is missing already need not be deleted.
fn begin(workload: &mut Workload<'_>, container: &str, revision: &RevisionId) {
    let (node, own_pod) = (workload.node, &workload.node.replacements.own_pod);
    if let OwnPod::Bound { is_covered: true, .. } | OwnPod::Missing = own_pod {
        node.clock.poll(Poll::Change);
        workload.record.replacement_check =
            Some(ReplacementCheck { container: container.to_owned(), pod: own_pod.uid().cloned() });
        let why = format!(
            "revision {revision} has yet to replace a pod, so the checkpointer's own must be replaced"
        );
        workload.note(DecisionKind::Checking, why);
    }
}

fn waive(workload: &mut Workload<'_>, revision: &RevisionId) {
    let why = format!(
        "revision {revision} is not checked for whether it replaces pods: the checkpointer cannot \
         delete its own pod"
    );
    workload.note(DecisionKind::Warning, why);
    end(workload, revision);
}

fn end(workload: &mut Workload<'_>, revision: &RevisionId) {
    workload.record.replacement_check = None;
    if let Some(entry) = workload.record.revision_mut(revision) {
        entry.needs_replacement_check = false;
    }
}
