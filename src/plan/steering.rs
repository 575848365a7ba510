//! Where new connections to a shared port go: to the best copy that serves, and to no other until
//! that one has served for a moment.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use super::deadline::{Deadline, Poll};
use super::health::{Health, PodHealth, Share};
use super::workload::Workload;
use crate::model::{ParentPhase, RevisionId, Socket, State, Steering};

/// An apiserver is ready a little before its last caches are.
const SETTLING: Duration = Duration::from_secs(1);
/// An apiserver is not ready until it has called itself, and tries that about once a second. Other
/// clients on that address would reach it too, so it gets the address only for so long.
const LOOPBACK_TURN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Steerer {
    /// Since when each listener has served.
    serving: BTreeMap<Socket, Instant>,
    /// When each listener's turn at the loopback address began.
    turns: BTreeMap<Socket, Instant>,
}

/// A copy with a listener.
struct Contender<'a> {
    index: usize,
    socket: Socket,
    share: &'a Share,
    claim: Claim,
}

/// To the clients. The greatest wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Claim {
    /// It is not about to be stopped.
    stays: bool,
    is_parent: bool,
    is_unblamed: bool,
    created: Timestamp,
}

impl Steerer {
    pub(super) fn steer(&mut self, workload: &mut Workload<'_>) {
        let (copies, clock) = (workload.copies, workload.node.clock);
        let contenders = contenders(workload);
        let serving = contenders.iter().filter(|it| it.share.listener_health == Health::Serving);
        let since = |socket| *self.serving.get(&socket).unwrap_or(&clock.now.instant);
        self.serving = serving.map(|it| (it.socket, since(it.socket))).collect();
        self.turns.retain(|socket, _| contenders.iter().any(|it| it.socket == *socket));
        // The runtime does not show when a listener comes or goes.
        if copies.all().filter_map(|it| it.share.as_ref()).count() > 1
            || copies.all().any(|it| it.share.as_ref().is_some_and(|it| it.listener.is_none()))
        {
            clock.poll(Poll::Change);
        }

        let listener = contenders.iter().find_map(|it| it.share.listener.as_ref());
        let Some((listener, (present, _))) = listener.zip(workload.record.port.clients()) else {
            return;
        };
        let clients = self.successor(workload, &contenders, present).unwrap_or(present);
        let loopback = self.in_turn(workload, &contenders).unwrap_or(clients);
        // Only the first index never changes. One that has must be set right before it is reused.
        if clients > 0 && contenders.iter().any(|it| !it.claim.stays) {
            clock.poll(Poll::PortRace);
        }
        let record = &mut workload.record.port;
        record.clients = record.listeners.get(clients).map(|listener| listener.socket);
        let steering = Steering { sockets: listener.sockets.clone(), clients, loopback };
        workload.output.steering = Some((listener.port, steering));
    }

    /// The index to which the clients should move from the `present` one.
    fn successor(
        &self,
        workload: &Workload<'_>,
        contenders: &[Contender<'_>],
        present: usize,
    ) -> Option<usize> {
        let serving = contenders.iter().filter_map(|it| Some((it, self.serving.get(&it.socket)?)));
        let (best, since) = serving.max_by_key(|(it, _)| it.claim)?;
        let has_settled = || workload.node.clock.has_passed(Deadline::Steady, *since, SETTLING);
        let moves = match contenders.iter().find(|it| it.index == present) {
            Some(it) if it.share.listener_health <= Health::Failing => true,
            Some(it) => best.claim > it.claim && (!it.claim.stays || has_settled()),
            None => has_settled(),
        };
        moves.then_some(best.index)
    }

    /// The apiserver that is starting, and whose turn it is.
    fn in_turn(&mut self, workload: &Workload<'_>, contenders: &[Contender<'_>]) -> Option<usize> {
        let clock = workload.node.clock;
        let is_waiting = |it: &&Contender<'_>| {
            let began = self.turns.get(&it.socket).copied();
            it.share.is_starting && !clock.has_passed(Deadline::Steady, began, LOOPBACK_TURN)
        };
        let waiting = contenders.iter().filter(|_| workload.record.role.is_apiserver());
        let next = waiting.filter(is_waiting).max_by_key(|it| self.turns.get(&it.socket))?;
        self.turns.entry(next.socket).or_insert(clock.now.instant);
        Some(next.index)
    }
}

fn contenders<'a>(workload: &Workload<'a>) -> Vec<Contender<'a>> {
    let (copies, record) = (workload.copies, &*workload.record);
    let contender = |copy: &'a PodHealth<'a>, revision: Option<&RevisionId>, stays, is_parent| {
        let share = copy.share.as_ref()?;
        let index = share.listener.as_ref()?.index;
        let is_unblamed =
            revision.and_then(|id| record.revision(id)).is_none_or(|it| it.failure.is_none());
        let claim = Claim { stays, is_parent, is_unblamed, created: copy.pod?.created };
        Some(Contender { index, socket: record.port.listeners.get(index)?.socket, share, claim })
    };
    let parents = copies.parents.iter().filter_map(|parent| {
        let is_displaced = match &record.state {
            State::FellBack { parent: failed, .. } => *failed == parent.uid,
            state => matches!(state, State::Pinned { .. }),
        };
        let stays = parent.known.phase == ParentPhase::Live && !is_displaced;
        let mut contender = contender(&parent.copy, parent.revision(), stays, true)?;
        // After a boot the sandboxes come in any order.
        contender.claim.created = parent.known.created;
        Some(contender)
    });
    let checkpoints = copies.checkpoints.iter().filter_map(|(revision, copy)| {
        contender(copy, Some(revision), record.state.active() == Some(revision), false)
    });
    parents.chain(checkpoints).collect()
}

/// Why a component's copies must take turns at their port.
pub(super) fn obstacle(workload: &Workload<'_>) -> Option<String> {
    let shape = &workload.stored(&workload.record.assigned()?.id)?.shape;
    let (_, port) = shape.component_port?;
    let rival = workload.node.rivals.chosen_over(workload.id);
    let fault = || workload.node.observed.ports.get(&port)?.fault.clone();
    (shape.sharing.obstacle().map(str::to_owned))
        .or(rival.map(|(rival, _)| format!("{rival} has the same port")))
        .or_else(fault)
}
