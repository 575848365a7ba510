//! Carries out a [`Transition`]: the one place where the table's states change.

use std::net::IpAddr;
use std::time::Duration;

use super::choice::Suspect;
use super::deadline::{Poll, Timer};
use super::memory::Memory;
use super::port::{Race, Sign};
use super::state::TimedState;
use super::transition::Transition;
use super::workload::Workload;
use super::{blame, reconcile};
use crate::model::{Action, DecisionKind, Failure, RevisionId, State};

pub(super) fn enter(workload: &mut Workload<'_>, memory: &mut Memory, transition: Transition) {
    let clock = workload.node.clock;
    clock.poll(Poll::Change);
    let Some(state) = prepare(workload, memory, transition) else { return };
    let (record, stored) = (&mut *workload.record, state.stored());
    if record.state.active().is_none() && stored.active().is_some() {
        record.count_activation(workload.node.observed.disk.kubelet);
    }
    (record.state, memory.state) = (stored, state);
}

/// Does and reports what goes with a transition. Returns the new state, if there is one.
fn prepare(
    workload: &mut Workload<'_>,
    memory: &mut Memory,
    transition: Transition,
) -> Option<TimedState> {
    let (parent, since) = (workload.copies.parent(), workload.node.clock.now.instant);
    let state = match transition {
        Transition::StandDown(why) => {
            memory.end_recovery();
            workload.note(DecisionKind::StoodDown, why);
            State::Standby
        }
        Transition::Pin(revision) => {
            workload
                .note(DecisionKind::Activated, format!("an operator pinned revision {revision}"));
            State::Pinned { revision }
        }
        Transition::Rehearse(revision) => {
            let why = format!("revision {revision} starts beside its parent, for a rehearsal");
            workload.note(DecisionKind::Rehearsing, why);
            State::StandingIn { revision }
        }
        Transition::EndRehearsal => {
            // It has no client to drain.
            kill_checkpoint(workload, memory, &workload.record.state.active()?.clone());
            State::Standby
        }
        Transition::Hold(revision) => State::StandingIn { revision },
        Transition::StandIn(revision, why) => stand_in(workload, revision, why),
        Transition::Replace(revision, why) => {
            let why =
                format!("revision {revision} replaces {}: {why}", workload.record.state.active()?);
            workload.note(DecisionKind::FellBack, why);
            match workload.record.state.clone() {
                State::FellBack { parent, from, .. }
                    if memory.recovery.suspect == Suspect::Revision =>
                {
                    State::FellBack { revision, parent, from }
                }
                _ => State::StandingIn { revision },
            }
        }
        Transition::Restart(address, why) => {
            restart(workload, memory, address, &why);
            return None;
        }
        Transition::StepAside(sign) => return step_aside(workload, sign),
        Transition::RemoveExit(name) => {
            workload.act(Action::ForgetExits { pod: parent?.uid.clone(), name });
            return step_aside(workload, Sign::LostAtBoot);
        }
        Transition::HandOver => {
            let parent = parent?;
            memory.end_recovery();
            workload.record.failed_experiments = 0;
            workload.note(DecisionKind::HandedOver, format!("pod {} serves", parent.known.name));
            State::Standby
        }
        Transition::StepBackIn(revision, why) => {
            if let TimedState::HandingOver { since, .. } = memory.state {
                memory.race.step_back_in(since);
            }
            revision.map_or(State::Standby, |revision| stand_in(workload, revision, why))
        }
        Transition::LeaveToKubelet => {
            workload.note(DecisionKind::StoodDown, "no revision would do better than the parent");
            State::Standby
        }
        Transition::FallBack(revision, why) => {
            memory.race = Race::default();
            fall_back(workload, revision, &why)?
        }
        Transition::Retry(revision) => {
            let uid = workload.copies.newest_parent()?.uid.clone();
            workload.record.parents.entry(uid).and_modify(|known| known.retried = true);
            stand_in(workload, revision, "the failed parent gets its one retry")
        }
        Transition::Retire(departure) => {
            // An experiment counts as failed until it has passed, so that no new leader repeats it.
            let is_experiment = departure.is_hint() && workload.record.is_in_service();
            workload.record.failed_experiments += u8::from(is_experiment);
            let is_erased = departure.state() == State::Retiring;
            let kind = if is_erased { DecisionKind::Retiring } else { DecisionKind::StoodDown };
            workload.note(kind, departure.describe());
            departure.state()
        }
        Transition::Return(revision, need) => {
            let failed = &mut workload.record.failed_experiments;
            *failed = failed.saturating_sub(need.is_inconclusive.into());
            stand_in(workload, revision, need.why)
        }
        Transition::Erase(departure) => {
            workload.act(Action::Erase);
            workload.note(DecisionKind::Erased, departure.describe());
            // If the disk refuses, the list will be stale by the next try, so that one waits afresh.
            State::Retiring
        }
    };
    Some(TimedState::of(&state, since))
}

fn stand_in(workload: &mut Workload<'_>, revision: RevisionId, why: &str) -> State {
    workload.note(DecisionKind::Activated, format!("revision {revision} stands in: {why}"));
    State::StandingIn { revision }
}

fn fall_back(workload: &mut Workload<'_>, revision: RevisionId, why: &str) -> Option<State> {
    let parent = workload.copies.parent()?;
    if let Some(failed) = parent.revision().filter(|failed| **failed != revision) {
        blame::fail(workload, failed, Failure::unconfirmed(why));
    }
    let why = format!("pod {} failed, so revision {revision} stands in: {why}", parent.known.name);
    workload.note(DecisionKind::FellBack, why);
    Some(State::FellBack {
        revision,
        parent: parent.uid.clone(),
        from: parent.known.revision.clone(),
    })
}

fn step_aside(workload: &mut Workload<'_>, sign: Sign) -> Option<TimedState> {
    let why = format!("pod {} {}", workload.copies.parent()?.known.name, sign.describe());
    workload.note(DecisionKind::HandingOver, why);
    let since = workload.node.clock.now.instant;
    Some(TimedState::HandingOver { since, sign, unready: Timer::default() })
}

fn restart(workload: &mut Workload<'_>, memory: &mut Memory, address: Option<IpAddr>, why: &str) {
    let Some(active) = memory.state.active_mut() else { return };
    active.watch_new_pod();
    let (revision, earlier) = (active.revision.clone(), workload.record.address);
    workload.record.count_activation(workload.node.observed.disk.kubelet);
    workload.record.address = address.or(earlier);
    // The kubelet would keep the old pod for up to 20 s if the file were only replaced.
    kill_checkpoint(workload, memory, &revision);
    workload.act(Action::Activate(revision.clone()));
    workload.note(DecisionKind::Activated, format!("revision {revision} starts again: {why}"));
}

fn kill_checkpoint(workload: &mut Workload<'_>, memory: &mut Memory, revision: &RevisionId) {
    workload.act(Action::Withdraw(revision.clone()));
    if let Some(copy) = workload.copies.checkpoint(revision) {
        reconcile::stop(workload, &mut memory.history, copy, Duration::ZERO);
    }
}
