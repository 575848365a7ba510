//! Which apiserver gets the connections from the loopback client's address.
//!
//! An apiserver calls itself the moment that it first answers, and keeps that connection. If the call
//! reaches another process, it never becomes ready, and exits a minute later. So the address goes
//! to each new listener until that has answered.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::contenders::Contender;
use super::deadline::{Clock, Deadline, Timer};
use super::health::{History, PodHealth};
use super::reconcile;
use super::workload::Workload;
use crate::model::{DecisionKind, Listener, LoopbackCall, PortRecord, Reach, Socket};

/// On a busy node its call may come a little after its first answer.
const LAST_CALL: Duration = Duration::from_millis(500);
/// Where the kubelet's probes come from that address too. Each gives up after 10 s, and
/// too many in a row would get the old pod deleted.
const LONGEST_TURN: Duration = Duration::from_secs(15);
/// It may have made its call just before it lost the address.
const BENEFIT_OF_DOUBT: Duration = Duration::from_secs(5);
/// One that has long been answering mostly does so within this time of its first probe. It counts
/// only where no leader has stored the answer.
const FIRST_PROBE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Loopback {
    starts: BTreeMap<Socket, Start>,
    /// The listener that has the address. `None` if it is not known, or is the next to come.
    holder: Option<Socket>,
    /// A listener has missed its call, and none has come since.
    awaits_second_start: bool,
    /// While the runtime answers. Without it nothing is probed, and the last results grow stale.
    pub(super) probing: Timer,
}

struct Start {
    seen: Instant,
    /// It may have listened before this leader's first look, and have answered long ago.
    is_inherited: bool,
    /// The one before it missed its call, so it is slow to answer and does not hang.
    is_second: bool,
    answered: Option<Instant>,
    /// Another listener had the address when it first answered, and it has not been ready since.
    has_missed: bool,
    /// It could not be told from another by then, so that one may be what has missed.
    is_in_doubt: bool,
}

impl Start {
    fn new(seen: Instant, is_inherited: bool, is_second: bool) -> Self {
        Self {
            seen,
            is_inherited,
            is_second,
            answered: None,
            has_missed: false,
            is_in_doubt: false,
        }
    }

    fn note_answer(&mut self, another_has_address: bool, now: Instant) {
        let may_be_old = self.is_inherited && now.duration_since(self.seen) < FIRST_PROBE;
        (self.has_missed, self.answered) = (another_has_address && !may_be_old, Some(now));
    }

    fn call(&self) -> Option<LoopbackCall> {
        self.answered
            .map(|_| if self.has_missed { LoopbackCall::Missed } else { LoopbackCall::Arrived })
    }
}

impl Loopback {
    /// Returns the index that gets the address, when `clients` gets the rest.
    pub(super) fn assign(
        &mut self,
        workload: &Workload<'_>,
        contenders: &[Contender<'_>],
        clients: usize,
        is_in_common_use: bool,
    ) -> usize {
        let clock = workload.node.clock;
        self.watch(contenders, clock.now.instant);
        let any_serves = contenders.iter().any(Contender::serves);
        let is_waiting = |it: &Contender<'_>, start: &Start| {
            let may_hang = !it.claim.is_unblamed && !start.is_second;
            let is_limited = any_serves && (is_in_common_use || may_hang);
            !(it.serves()
                || clock.has_passed(Deadline::Steady, start.answered, LAST_CALL)
                || (is_limited && clock.has_passed(Deadline::Steady, start.seen, LONGEST_TURN)))
        };
        let starts =
            contenders.iter().filter_map(|it| Some((it, self.starts.get(&it.listener.socket)?)));
        // The newest goes first, since an older one may hang.
        let waiting = starts.filter(|(it, start)| is_waiting(it, start));
        let newest =
            waiting.max_by_key(|(it, start)| (start.seen, it.index)).map(|(it, _)| it.index);
        let listeners = &workload.record.port.listeners;
        // A lone listener gets everything, so the address can wait at the index that comes next.
        // A new copy then starts even if the daemon is away.
        let is_awaited = listeners.len() == 1 && (!is_in_common_use || is_copy_coming(workload));
        let index = if is_awaited { 1 } else { newest.unwrap_or(clients) };
        self.holder = listeners.get(index).map(|it| it.socket);
        index
    }

    fn watch(&mut self, contenders: &[Contender<'_>], now: Instant) {
        let mut earlier = std::mem::take(&mut self.starts);
        let is_inherited = earlier.is_empty();
        for contender in contenders {
            let (socket, serves) = (contender.listener.socket, contender.serves());
            let mut start = earlier.remove(&socket).unwrap_or_else(|| {
                Start::new(now, is_inherited, std::mem::take(&mut self.awaits_second_start))
            });
            match (start.answered, contender.listener.call) {
                (None, Some(stored)) => {
                    (start.has_missed, start.answered) =
                        (stored == LoopbackCall::Missed, Some(now));
                }
                (None, None) if contender.share.answers => {
                    start.note_answer(self.holder.is_some_and(|holder| holder != socket), now);
                }
                _ => {}
            }
            start.has_missed &= !serves && !contender.copy.rejects_credential;
            start.is_in_doubt |= start.has_missed && contender.listener.is_in_doubt();
            self.starts.insert(socket, start);
        }
        self.awaits_second_start |= earlier.values().any(|closed| closed.has_missed);
    }

    /// The next leader could not tell a late answer to its first probe from a listener's first answer.
    pub(super) fn store_calls(&self, record: &mut PortRecord) {
        for listener in &mut record.listeners {
            listener.call =
                self.starts.get(&listener.socket).and_then(Start::call).or(listener.call);
        }
    }

    /// The kubelet starts it again. Its exit is no crash, even if we cannot tell which one to stop.
    pub(super) fn restart_missed(
        &self,
        workload: &mut Workload<'_>,
        contenders: &[Contender<'_>],
        history: &mut History,
    ) {
        for Contender { listener, copy, .. } in contenders {
            let missed = self.starts.get(&listener.socket).filter(|start| start.has_missed);
            let since = missed.and_then(|start| self.end_of_turns(start));
            if !self.has_probed(workload.node.clock, since, BENEFIT_OF_DOUBT) {
                continue;
            }
            if missed.is_some_and(|start| start.is_in_doubt) {
                let containers = contenders.iter().flat_map(|it| it.copy.containers());
                containers
                    .filter(|it| listener.owners.contains(&it.id))
                    .for_each(|it| _ = history.expect_exit(it));
            } else if let Some(pod) = copy.pod
                && reconcile::stop(workload, history, copy, Duration::ZERO)
            {
                let why = format!(
                    "pod {} must start again: its call to itself reached another",
                    pod.name
                );
                workload.note(DecisionKind::Stopped, why);
            }
        }
    }

    /// Whether the listeners have been probed for `wait` without a break, since `start`.
    fn has_probed(&self, clock: &Clock, start: Option<Instant>, wait: Duration) -> bool {
        let since = start.zip(self.probing.since()).map(|(start, probing)| start.max(probing));
        clock.has_passed(Deadline::Steady, since, wait)
    }

    /// When this start answered, or the one that has the address should, if it takes as long. A
    /// restart before then would take the address from that one, and so on in turn.
    fn end_of_turns(&self, start: &Start) -> Option<Instant> {
        let (answered, holder) = (start.answered?, self.holder.and_then(|it| self.starts.get(&it)));
        let awaited = holder.filter(|holder| holder.answered.is_none());
        Some(awaited.map_or(answered, |holder| answered.max(holder.seen + (answered - start.seen))))
    }

    /// Of copies that start together one will miss its call, and nothing would tell which. While none of
    /// them answers it costs nothing to let the checkpoint go first.
    pub(super) fn separate_starts(
        &self,
        workload: &mut Workload<'_>,
        contenders: &[Contender<'_>],
        history: &mut History,
    ) {
        let has_answered = self.starts.values().any(|start| start.answered.is_some());
        // An API that answers may be another master's. Only the probes can tell.
        let first_seen = self.starts.values().map(|start| start.seen).min();
        let is_silent = || {
            workload.node.observed.api == Reach::Away
                || self.has_probed(workload.node.clock, first_seen, FIRST_PROBE)
        };
        if has_answered || !is_silent() {
            return;
        }
        let may_own = |copy: &PodHealth<'_>, listener: &Listener| {
            copy.containers().any(|it| listener.owners.contains(&it.id))
        };
        let copies = workload.copies;
        let checkpoint = workload.record.state.active().and_then(|it| copies.checkpoint(it));
        for parent in &copies.parents {
            let is_together = |it: &Contender<'_>| {
                may_own(&parent.copy, &it.listener)
                    && checkpoint.is_some_and(|copy| may_own(copy, &it.listener))
            };
            if contenders.iter().any(is_together)
                && reconcile::stop(workload, history, &parent.copy, Duration::ZERO)
            {
                let why =
                    format!("pod {} must start again, after its checkpoint", parent.known.name);
                workload.note(DecisionKind::Stopped, why);
            }
        }
    }
}

/// Whether a copy that is wanted has yet to listen.
pub(super) fn is_copy_coming(workload: &Workload<'_>) -> bool {
    let copies = workload.copies;
    let checkpoint = workload.record.state.active().map(|revision| copies.checkpoint(revision));
    let mut wanted = copies.live_parents().map(|parent| Some(&parent.copy)).chain(checkpoint);
    wanted.any(|copy| copy.and_then(|it| it.share.as_ref()?.listener.as_ref()).is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_listener_can_miss_its_call_too_unless_it_answers_at_once() {
        for (silence, has_missed) in [(Duration::from_millis(20), false), (3 * FIRST_PROBE, true)] {
            let seen = Instant::now();
            let mut start = Start::new(seen, true, false);
            start.note_answer(true, seen + silence);
            assert_eq!(start.has_missed, has_missed);
        }
    }
}
