//! The checkpointer's own workload, to which the state table does not apply: its checkpoint is
//! always active, and the last to go.

use super::blame;
use super::deadline::{Poll, Timer};
use super::departure::{self, Departure};
use super::health::Health;
use super::trial::Trials;
use super::workload::Workload;
use super::works::Works;
use crate::model::{Action, DecisionKind, Failure, Reach, State};

#[derive(Default)]
pub(super) struct Uninstall {
    /// While the checkpointer's workload is gone, or no longer asks for a checkpoint.
    gone: Timer,
    pub(super) has_begun: bool,
}

pub(super) fn keep(workload: &mut Workload<'_>, trials: &mut Trials, uninstall: &mut Uninstall) {
    judge_parents(workload, trials);
    if !uninstall.retires_static_copy(workload) {
        follow_last_known_good(workload);
        supply_address(workload);
    }
}

/// A new version is proven by leading well, so only that version can prove it.
fn judge_parents(workload: &mut Workload<'_>, trials: &mut Trials) {
    let node = workload.node;
    for parent in workload.copies.live_parents() {
        if node.settings.identity.is_pod(&workload.id.namespace, &parent.known.name) {
            let leads_well = workload.pod_list().is_some() && node.observed.faults.is_empty();
            trials.try_parent(workload, parent, leads_well, Works::Unknown);
        } else if trials.is_on_trial(workload, parent)
            && let Some(revision) = parent.revision()
            // The two copies hold no port, so an overlap excuses nothing.
            && let Some(why) = blame::own_crash(workload, &parent.copy)
        {
            blame::fail(workload, revision, Failure { why, confirmed: true });
        }
    }
}

fn follow_last_known_good(workload: &mut Workload<'_>) {
    let (record, copies) = (&*workload.record, workload.copies);
    let active = record.state.active();
    // An image that the runtime has dropped from its list may still be what is running.
    let runs = |id| Some(id) == active && copies.checkpoint_health(id) != Health::Down;
    let best = record.ways_back().find(|id| workload.can_run(id) || runs(id));
    let Some(revision) = best.filter(|best| Some(*best) != active).cloned() else { return };
    if active.is_some_and(|id| workload.can_run(id)) && !record.is_good(&revision) {
        return;
    }
    if let Some(parent) = copies.parent() {
        workload.record.stands_for = parent.name();
    }
    let why = format!("the checkpointer's static copy runs revision {revision}");
    workload.note(DecisionKind::Activated, why);
    workload.record.state = State::StandingIn { revision };
}

/// Nobody would be there to help the static copy, so it never asks the kubelet for the node's address.
fn supply_address(workload: &mut Workload<'_>) {
    let observed = workload.node.observed;
    let Some(revision) = workload.record.state.active().cloned() else { return };
    let Some(stored) = workload.stored(&revision).filter(|stored| stored.whole) else { return };
    let address = observed.address.filter(|_| stored.shape.reads_node_address());
    // A kubelet that has not seen the API replaces no pod.
    if workload.record.address != address && observed.api == Reach::Answers {
        workload.record.address = address;
        if workload.is_in_place(&revision) {
            workload.act(Action::Activate(revision));
        }
    }
}

impl Uninstall {
    /// Returns whether the static copy is to be stopped while the DaemonSet's copy runs on.
    fn retires_static_copy(&mut self, workload: &mut Workload<'_>) -> bool {
        let (node, has_list) = (workload.node, workload.pod_list().is_some());
        let is_paused = node.observed.disk.orders.pause.is_some();
        let may_leave = !node.has_essential && !is_paused && node.observed.runtime.is_some();
        let is_static_copy = node.settings.identity.is_static_copy();
        let stays_retired = workload.record.state == State::Retiring
            && node.observed.api != Reach::Away
            && !is_static_copy;
        // A list that is only being fetched again does not restart the grace period.
        if may_leave && !has_list {
            return stays_retired;
        }
        let departure =
            Departure::of(workload).filter(|d| may_leave && *d != Departure::ReplicaGone);
        self.gone.run_while(departure.is_some(), node.clock.now);
        let Some(departure) = departure else {
            self.has_begun &= !has_list;
            return false;
        };
        node.clock.poll(Poll::Change);
        if !departure::is_confirmed(workload, self.gone) {
            return stays_retired;
        }
        if departure != Departure::OptedOut {
            self.uninstall(workload);
            return false;
        }
        if !is_static_copy {
            workload.record.state = State::Retiring;
            if workload.is_stopped() {
                self.erase(workload, Action::Erase);
                workload.note(DecisionKind::Erased, departure.describe());
            }
        }
        !is_static_copy
    }

    /// Every other checkpoint retires first.
    fn uninstall(&mut self, workload: &mut Workload<'_>) {
        if !std::mem::replace(&mut self.has_begun, true) {
            workload
                .note(DecisionKind::Retiring, "the checkpointer's workload is gone: uninstalling");
        }
        if !workload.node.has_others {
            self.erase(workload, Action::Uninstall);
        }
    }

    /// If the disk refuses, the list will be stale by the next try, so that one waits afresh.
    fn erase(&mut self, workload: &mut Workload<'_>, erasure: Action) {
        workload.act(erasure);
        self.gone.reset();
    }
}
