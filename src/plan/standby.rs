//! Standby: the parent does the work, and the checkpoint waits on disk.

use std::time::Duration;

use super::cast::ParentCopy;
use super::memory::Stint;
use super::trial::Crash;
use super::turn::Turn;
use super::{ContainerState, Pace, ParentPhase, Reach};
use crate::model::ContainerKind;

/// The kubelet's first back-off is 10 s, and a start takes a few more.
pub(super) const ORDINARY_START: Duration = Duration::from_secs(15);
/// An API that answers and has not listed the pods by now is of no more use than one that is away.
const LIST_PATIENCE: Duration = Duration::from_secs(2);

impl<'a> Turn<'a> {
    pub(super) fn standby(&mut self) {
        let cast = self.cast;
        for parent in &cast.parents {
            let is_draining = parent.known.phase != ParentPhase::Live;
            if is_draining || parent.known.opted_out {
                self.probe(&parent.copy);
            }
        }
        if self.let_go() {
            return;
        }
        if cast.parent().is_some_and(|parent| self.judge_in_standby(parent)) {
            return;
        }
        match cast.running_parent() {
            Some(parent) if parent.is_live_and_serving() => self.parent_serves(),
            Some(_) => {}
            None => self.fill_vacancy(),
        }
    }

    /// A parent on an unproven revision is judged as in a handover. Returns whether it failed.
    fn judge_in_standby(&mut self, parent: &ParentCopy<'a>) -> bool {
        let has_cover = self.cast.live_parents().any(|p| p.uid != parent.uid && p.copy.runs());
        if has_cover || !self.is_on_trial(parent) {
            if parent.copy.runs() {
                self.wait_while(false);
            }
            return false;
        }
        let failure = match self.crash(&parent.copy) {
            Some(Crash::Own(why)) => Some(why),
            _ if parent.copy.runs() => self.timed_out(parent.copy.health),
            _ => None,
        };
        failure.is_some_and(|why| self.fall_back(parent, &why))
    }

    pub(super) fn parent_serves(&mut self) {
        self.memory.stint = Stint::default();
        self.record.failed_experiments = 0;
    }

    fn fill_vacancy(&mut self) {
        if self.record.revisions.is_empty() {
            return;
        }
        self.hurry(Pace::Watchful);
        if self.observed.api == Reach::Away {
            self.stand_in("no parent runs, and the API does not answer");
        } else if self.record.role.is_essential() && self.is_deleted() {
            self.stand_in("the parent is deleted and has no successor");
        } else if self.wait_while(true) >= self.time_to_start() {
            self.stand_in("the kubelet has not started the parent");
        }
    }

    fn time_to_start(&self) -> Duration {
        if self.pod_list().is_none() {
            return LIST_PATIENCE;
        }
        let timeout = self.node.settings.handover_timeout;
        let mut init =
            self.cast.parent().into_iter().flat_map(|p| p.copy.states(ContainerKind::Init));
        if init.any(|state| state == Some(ContainerState::Running)) {
            return timeout;
        }
        timeout.min(ORDINARY_START)
    }
}
