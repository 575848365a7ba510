//! One workload's part of a plan: see how its pods are, take at most one transition, and make the
//! node agree with the state.

use std::collections::BTreeMap;

use super::choice::Suspect;
use super::copies::ParentCopy;
use super::deadline::Poll;
use super::enter::enter;
use super::health::PodHealth;
use super::memory::Memory;
use super::order::{self, Order};
use super::state::TimedState;
use super::transition::transition;
use super::watch::{News, watch};
use super::workload::Workload;
use super::{blame, gate, own, reconcile, registration, replacement, status};
use crate::model::{Failure, Gate, ParentPhase, ProbeTarget, Reach, State};

/// Returns the probes that it needs, by container ID.
pub(super) fn step(
    workload: &mut Workload<'_>,
    memory: &mut Memory,
) -> BTreeMap<String, ProbeTarget> {
    let (node, now) = (workload.node, workload.node.clock.now.instant);
    // The adoption of another checkpointer's manifest changes a record too.
    if memory.state.stored() != workload.record.state {
        memory.state = TimedState::of(&workload.record.state, now);
    }
    if node.observed.runtime.is_none() {
        memory.restart_timers(now);
    }
    registration::follow(workload, &mut memory.moving);
    memory.experiment.job.watch(workload);
    replacement::require(workload);

    let mut probes = BTreeMap::new();
    if workload.record.own {
        own::keep(workload, &mut memory.trials, &mut memory.uninstall);
    } else {
        let order = Order::of(workload);
        decide(workload, memory, order.as_ref());
        // No order stops these two: a port that nobody steers can go to the wrong copy.
        memory.steerer.steer(workload, &mut memory.history);
        gate::set(workload);

        let in_doubt = in_doubt(workload, memory, order.as_ref());
        if in_doubt.iter().any(|copy| copy.runs()) {
            node.clock.poll(Poll::Change);
        }
        let is_awaited = !in_doubt.is_empty() && !in_doubt.iter().any(|copy| copy.serves());
        workload.output.wants_etcd = workload.record.role.is_apiserver() && is_awaited;
        probes.extend(in_doubt.into_iter().flat_map(PodHealth::probes));
    }
    reconcile::checkpoints(workload, &mut memory.history, memory.recovery.suspect);
    if !workload.output.actions.is_empty() {
        node.clock.poll(Poll::Change);
    }
    memory.recovery.prune(workload);
    status::update(workload, memory);
    probes
}

fn decide(workload: &mut Workload<'_>, memory: &mut Memory, order: Option<&Order<'_>>) {
    let node = workload.node;
    let news = match (order, &mut memory.state) {
        (None, _) if node.observed.runtime.is_some() => watch(workload, memory),
        (Some(Order::Pin(_)), TimedState::Pinned(active)) => {
            News { checkpoint: active.watch_pinned(workload), ..News::default() }
        }
        _ => {
            memory.restart_timers(node.clock.now.instant);
            News::default()
        }
    };
    if let Some(transition) = transition(workload, memory, order, &news) {
        enter(workload, memory, transition);
    }

    if let Some(Order::Pin(pinned)) = order {
        node.clock.poll(Poll::Change);
        for (parent, rejected) in order::displaced(workload, pinned) {
            if let Some(rejected) = rejected {
                let why = "an operator rolled back from it".to_owned();
                blame::fail(workload, rejected, Failure { why, confirmed: true });
            }
            reconcile::parent(workload, &mut memory.history, parent);
        }
    } else if let TimedState::FellBack { failed: (uid, _), .. } = &memory.state
        && let Some(parent) = workload.copies.live_parents().find(|parent| parent.uid == *uid)
    {
        reconcile::parent(workload, &mut memory.history, parent);
    }
    reconcile::surge(workload, &mut memory.history);
}

/// The pods to probe. At rest there are none.
fn in_doubt<'a>(
    workload: &Workload<'a>,
    memory: &Memory,
    order: Option<&Order<'_>>,
) -> Vec<&'a PodHealth<'a>> {
    let is_judged = matches!(order, None | Some(Order::Pin(_)));
    let is_settled = workload.record.state == State::Standby
        && memory.recovery.suspect == Suspect::Revision
        && workload.node.observed.api == Reach::Answers;
    if (is_judged && !is_settled) || workload.record.port.listeners.len() > 1 {
        return workload.copies.all().collect();
    }
    let is_in_doubt = |parent: &&ParentCopy<'_>| {
        let is_changing = parent.known.phase != ParentPhase::Live
            || parent.known.opted_out
            || memory.trials.is_on_trial(workload, parent);
        (is_judged && is_changing) || parent.gate == Some(Gate::Closed)
    };
    workload.copies.parents.iter().filter(is_in_doubt).map(|parent| &parent.copy).collect()
}
