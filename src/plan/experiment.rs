//! On a mere hint that its parent is gone for good, stopping an essential checkpoint is an
//! experiment: it returns unless its component works elsewhere.

use std::time::Duration;

use super::memory::held_for;
use super::retiring::Departure;
use super::turn::Turn;
use super::{Pace, Reach, State, Works};

/// A standby finds that a Lease has run out up to 9 s late, with client-go's default retry period.
const TAKEOVER: Duration = Duration::from_secs(15);

impl Turn<'_> {
    /// Times the hint, and asks for evidence while there is one.
    pub(super) fn watch_hint(&mut self) {
        let is_hinted = self.departure().is_some_and(Departure::is_hint);
        let is_waiting = is_hinted && !self.is_experiment();
        held_for(&mut self.memory.hinted_since, is_waiting, self.now);
        if is_hinted || self.is_experiment() {
            self.plan.evidence.insert(self.id.clone());
        }
    }

    /// A label that is put back, or a replica that returns, within a grace period stops nothing.
    fn hint_has_lasted(&self) -> bool {
        self.memory.hinted_since.and_then(|since| self.api_has_answered_since(since)).is_some()
    }

    fn may_experiment(&self) -> bool {
        let allowed = match (self.works(), self.record.role.has_lease()) {
            // A standby shows itself only once the holder of the Lease has stopped.
            (Works::Here, true) | (Works::Elsewhere, false) => 1,
            // Another holder is news, even after a failure.
            (Works::Elsewhere, true) => 2,
            (Works::Here, false) | (Works::Unknown, _) => 0,
        };
        self.record.failed_experiments < allowed
    }

    /// Returns whether the checkpoint may stop. The experiment counts as failed until it has passed,
    /// so that no new leader repeats it.
    pub(super) fn begin_experiment(&mut self) -> bool {
        let begins = self.hint_has_lasted() && self.may_experiment();
        self.record.failed_experiments += u8::from(begins);
        begins
    }

    pub(super) fn is_experiment(&self) -> bool {
        matches!(self.record.state, State::Retiring | State::Reserve)
            && self.record.is_essential()
            && self.is_deleted()
            && !self.is_unpivoted()
    }

    /// For a stopped checkpoint whose parent seems gone. Returns whether it stands in again.
    pub(super) fn return_if_needed(&mut self) -> bool {
        if self.has_worked_elsewhere() {
            self.record.failed_experiments = 0;
        } else if self.is_experiment() {
            self.hurry(Pace::Watchful);
        }
        if self.works() == Works::Elsewhere || self.cast.running_parent().is_some() {
            return false;
        }
        let has_lease = self.record.role.has_lease();
        if self.observed.api == Reach::Away && self.works() == Works::Unknown {
            let has_returned = self.stand_in("the API went away");
            // Nobody can renew a Lease with no API, and a boot has had no time to see anything.
            let is_void = has_returned && (has_lease || !self.memory.works.was_known);
            let failed = &mut self.record.failed_experiments;
            *failed = failed.saturating_sub(is_void.into());
            return has_returned;
        }
        let is_still_held = has_lease && self.works() == Works::Here;
        let is_overdue = !is_still_held && self.now.instant - self.memory.works.since >= TAKEOVER;
        self.is_experiment() && is_overdue && self.stand_in("it is not seen to work elsewhere")
    }

    /// Why a checkpoint stays in spite of a hint.
    pub(super) fn why_still_needed(&self) -> Option<&'static str> {
        let has_failed = self.record.failed_experiments > 0 && self.memory.hinted_since.is_some();
        if self.may_experiment() || !(has_failed || self.hint_has_lasted()) {
            return None;
        }
        Some(match self.works() {
            _ if has_failed => "it was stopped, and the cluster did not carry on without it",
            Works::Here if self.record.role.is_apiserver() => {
                "no other apiserver serves, or this node's kubelet is set to use this one"
            }
            Works::Here => "this node still has an apiserver",
            Works::Elsewhere | Works::Unknown => "it is not seen to work elsewhere",
        })
    }
}
