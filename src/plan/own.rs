//! The checkpointer's own workload: always active, and the last to go.

use super::cast::Health;
use super::retiring::Departure;
use super::trial::Crash;
use super::turn::Turn;
use super::{Action, DecisionKind, Identity, Reach, State};

impl Turn<'_> {
    pub(super) fn keep_own_copy(&mut self) {
        if self.observed.runtime.is_some() {
            self.judge_own_parents();
        }
        if !self.leave() {
            self.follow_last_known_good();
            self.supply_own_address();
        }
    }

    /// A new version is proven by leading well, so only that version can prove it.
    fn judge_own_parents(&mut self) {
        let cast = self.cast;
        for parent in cast.live_parents().filter(|p| self.is_on_trial(p)).collect::<Vec<_>>() {
            let leads = self.node.settings.identity.is_pod(&self.id.namespace, &parent.known.name);
            if leads {
                let well = parent.copy.health != Health::Down
                    && self.pod_list().is_some()
                    && self.observed.faults.is_empty();
                self.try_parent(parent, well);
            } else if let (Some((container, exit)), Some(revision)) =
                (parent.copy.crashed, parent.revision())
            {
                // The two copies hold no port, so an overlap excuses nothing.
                if let Crash::Own(why) = self.crash_alone(container, exit) {
                    self.fail(revision, &why, true);
                }
            }
        }
    }

    fn follow_last_known_good(&mut self) {
        let active = self.record.state.active();
        // An image that the runtime has dropped from its list may still be what is running.
        let running = |id| Some(id) == active && self.checkpoint_health(id) != Health::Down;
        let best = self.record.ways_back().find(|id| self.can_run(id) || running(id));
        let Some(revision) = best.filter(|best| Some(*best) != active).cloned() else { return };
        if active.is_some_and(|id| self.can_run(id)) && !self.record.is_good(&revision) {
            return;
        }
        if let Some(parent) = self.cast.parent() {
            self.record.stands_for = parent.name();
        }
        let why = format!("the checkpointer's static copy runs revision {revision}");
        self.note(DecisionKind::Activated, why);
        self.enter(State::StandingIn { revision });
    }

    /// Returns whether the checkpointer's own checkpoint is on its way out.
    fn leave(&mut self) -> bool {
        let is_paused = self.observed.disk.orders.pause.is_some();
        let may_leave = !self.node.has_essential && !is_paused && self.observed.runtime.is_some();
        let stays_retired = self.record.state == State::Retiring
            && self.observed.api != Reach::Away
            && !self.is_static_copy();
        let Some(departure) =
            self.departure().filter(|d| may_leave && *d != Departure::ReplicaGone)
        else {
            self.memory.uninstalling &= self.pod_list().is_none();
            // A list that is only being fetched again does not restart the grace period.
            if self.pod_list().is_none() && may_leave {
                return stays_retired;
            }
            self.wait_while(false);
            return false;
        };
        if !self.is_confirmed_gone() {
            return stays_retired;
        }
        if departure == Departure::OptedOut {
            return self.retire_static_copy();
        }
        if !std::mem::replace(&mut self.memory.uninstalling, true) {
            self.note(DecisionKind::Retiring, "the checkpointer's workload is gone: uninstalling");
        }
        if !self.node.has_others {
            self.erase(Action::Uninstall);
        }
        false
    }

    /// The DaemonSet's copy still runs, but no longer asks to be checkpointed.
    fn retire_static_copy(&mut self) -> bool {
        if self.is_static_copy() {
            return false;
        }
        self.record.state = State::Retiring;
        if self.manifests().next().is_none() && !self.cast.a_checkpoint_is_alive() {
            self.erase(Action::Erase);
            self.note(DecisionKind::Erased, Departure::OptedOut.describe());
        }
        true
    }

    fn is_static_copy(&self) -> bool {
        matches!(self.node.settings.identity, Identity::StaticCopy(_))
    }
}
