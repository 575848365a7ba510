//! On a mere hint that its parent is gone for good, stopping an essential checkpoint is an
//! experiment: it returns unless its component works elsewhere.

use std::time::{Duration, Instant};

use super::deadline::{Deadline, Poll, Timer};
use super::departure::{self, Departure};
use super::workload::Workload;
use super::works::{Works, WorksWatch};
use crate::model::Reach;

/// A standby finds that a Lease has run out up to 9 s late, with client-go's default retry period.
const TAKEOVER: Duration = Duration::from_secs(15);

pub(super) struct Experiment {
    pub(super) job: WorksWatch,
    /// While there is a hint, and the checkpoint has not been stopped for it.
    hint: Timer,
}

/// Why a stopped checkpoint stands in again.
pub(super) struct Need {
    pub(super) why: &'static str,
    /// The experiment could not have passed, so it does not count as failed.
    pub(super) is_inconclusive: bool,
}

impl Experiment {
    pub(super) fn new(now: Instant) -> Self {
        Self { job: WorksWatch::new(now), hint: Timer::default() }
    }

    /// Times the hint, and asks for evidence while there is one.
    pub(super) fn watch(&mut self, workload: &mut Workload<'_>) {
        let is_hinted = Departure::of(workload).is_some_and(Departure::is_hint);
        let (is_under_way, clock) = (is_under_way(workload), workload.node.clock);
        self.hint.run_while(is_hinted && !is_under_way, clock.now);
        workload.output.wants_evidence = is_hinted || is_under_way;
        if !workload.record.is_in_service() && self.job.has_worked_elsewhere(workload) {
            workload.record.failed_experiments = 0;
        } else if is_under_way {
            clock.poll(Poll::Change);
        }
    }

    /// For a time in which nothing was seen.
    pub(super) fn restart(&mut self, now: Instant) {
        self.hint.reset();
        self.job.restart(now);
    }

    pub(super) fn may_begin(&self, workload: &Workload<'_>) -> bool {
        self.hint_has_lasted(workload) && self.has_tries_left(workload)
    }

    /// A label that is put back, or a replica that returns, within a grace period stops nothing.
    fn hint_has_lasted(&self, workload: &Workload<'_>) -> bool {
        workload.node.grace_end(self.hint.since()).is_some()
    }

    fn has_tries_left(&self, workload: &Workload<'_>) -> bool {
        let allowed = match (self.job.works, workload.record.role.has_lease()) {
            // A standby shows itself only once the holder of the Lease has stopped.
            (Works::Here, true) | (Works::Elsewhere, false) => 1,
            // Another holder is news, even after a failure.
            (Works::Elsewhere, true) => 2,
            (Works::Here, false) | (Works::Unknown, _) => 0,
        };
        workload.record.failed_experiments < allowed
    }

    /// For a stopped checkpoint whose parent seems gone, on a hint or not.
    pub(super) fn need(&self, workload: &Workload<'_>) -> Option<Need> {
        let (node, has_lease) = (workload.node, workload.record.role.has_lease());
        match self.job.works {
            _ if workload.copies.running_parent().is_some() => None,
            Works::Elsewhere => None,
            // Nobody can renew a Lease with no API, and a boot has had no time to see anything.
            Works::Unknown if node.observed.api == Reach::Away => Some(Need {
                why: "the API went away",
                is_inconclusive: has_lease || !self.job.was_known,
            }),
            // The Lease has yet to run out.
            Works::Here if has_lease => None,
            Works::Here | Works::Unknown => {
                let is_overdue = is_under_way(workload)
                    && node.clock.has_passed(Deadline::Takeover, self.job.since, TAKEOVER);
                let why = "it is not seen to work elsewhere";
                is_overdue.then_some(Need { why, is_inconclusive: false })
            }
        }
    }

    /// Why a checkpoint stays in spite of a hint.
    pub(super) fn why_still_needed(&self, workload: &Workload<'_>) -> Option<&'static str> {
        let has_failed = workload.record.failed_experiments > 0 && self.hint.since().is_some();
        if self.has_tries_left(workload) || !(has_failed || self.hint_has_lasted(workload)) {
            return None;
        }
        Some(match self.job.works {
            _ if has_failed => "it was stopped, and the cluster did not carry on without it",
            Works::Here if workload.record.role.is_apiserver() => {
                "no other apiserver serves, or this node's kubelet is set to use this one"
            }
            Works::Here => "this node still has an apiserver",
            Works::Elsewhere | Works::Unknown => "it is not seen to work elsewhere",
        })
    }
}

pub(super) fn is_under_way(workload: &Workload<'_>) -> bool {
    let record = &*workload.record;
    !record.is_in_service()
        && record.is_essential()
        && record.is_deleted()
        && !departure::is_unpivoted(workload)
}
