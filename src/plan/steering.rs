//! Where new connections to a shared port go: to the best copy that serves, and to no other until
//! that one has served for a moment.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::contenders::Contender;
use super::deadline::{Deadline, Poll};
use super::health::{Health, History};
use super::loopback::{self, Loopback};
use super::reconcile;
use super::workload::Workload;
use crate::model::{DecisionKind, Socket, Steering};

/// An apiserver is ready a little before its last caches are.
const SETTLING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Steerer {
    /// Since when each listener has served.
    serving: BTreeMap<Socket, Instant>,
    loopback: Loopback,
}

impl Steerer {
    pub(super) fn steer(&mut self, workload: &mut Workload<'_>, history: &mut History) {
        let (contenders, clock) = (Contender::all(workload), workload.node.clock);
        let serving = contenders.iter().filter(|it| it.serves()).map(|it| it.listener.socket);
        let since = |socket| *self.serving.get(&socket).unwrap_or(&clock.now.instant);
        self.serving = serving.map(|socket| (socket, since(socket))).collect();
        self.loopback.probing.run_while(workload.node.observed.runtime.is_some(), clock.now);
        // Nothing wakes the daemon when a listener comes or goes.
        let sharing = workload.copies.all().filter(|copy| copy.share.is_some()).count();
        if sharing > 1 || (sharing == 1 && loopback::is_copy_coming(workload)) {
            clock.poll(Poll::Change);
        }

        let port = contenders.iter().find_map(|it| Some(it.share.listener.as_ref()?.port));
        let view = port.and_then(|port| workload.node.observed.ports.get_key_value(&port));
        let Some(((port, view), (present, _))) = view.zip(workload.record.port.clients()) else {
            return;
        };
        let mut clients = self.successor(workload, &contenders, present).unwrap_or(present);
        if let Some(between) = in_the_way(&contenders, present, clients) {
            clients = present;
            if let Some(pod) = between.copy.pod
                && reconcile::stop(workload, history, between.copy, Duration::ZERO)
            {
                let why = format!("pod {} must start again: it would get clients", pod.name);
                workload.note(DecisionKind::Stopped, why);
            }
        }
        let mut loopback = clients;
        if workload.record.role.is_apiserver() {
            loopback =
                self.loopback.assign(workload, &contenders, clients, view.has_common_loopback);
            self.loopback.store_calls(&mut workload.record.port);
            self.loopback.restart_missed(workload, &contenders, history);
            self.loopback.separate_starts(workload, &contenders, history);
        }
        // Only the first index never changes. One that has must be set right before it is reused.
        if clients > 0 && contenders.iter().any(|it| !it.claim.stays) {
            clock.poll(Poll::PortRace);
        }
        let record = &mut workload.record.port;
        record.clients = record.listeners.get(clients).map(|listener| listener.socket);
        let steering = Steering { sockets: view.sockets.clone(), clients, loopback };
        workload.output.steering = Some((*port, steering));
    }

    /// The index to which the clients should move from the `present` one.
    fn successor(
        &self,
        workload: &Workload<'_>,
        contenders: &[Contender<'_>],
        present: usize,
    ) -> Option<usize> {
        let serving =
            contenders.iter().filter_map(|it| Some((it, self.serving.get(&it.listener.socket)?)));
        let (best, since) = serving.max_by_key(|(it, _)| it.claim)?;
        // A listener that closes may change the index of the best, and a third would get its clients.
        let is_shifting = contenders.iter().any(|it| !it.claim.stays) && contenders.len() > 2;
        let has_settled =
            || !is_shifting && workload.node.clock.has_passed(Deadline::Steady, *since, SETTLING);
        let moves = match contenders.iter().find(|it| it.index == present) {
            Some(it) if it.share.listener_health <= Health::Failing => true,
            Some(it) => best.claim > it.claim && (!it.claim.stays || has_settled()),
            None => has_settled(),
        };
        moves.then_some(best.index)
    }
}

/// When the `present` listener closes, the last takes its index, and connections for the last index
/// go to any listener. So if the `next` is last, one that does not serve must give up its index first.
fn in_the_way<'c, 'a>(
    contenders: &'c [Contender<'a>],
    present: usize,
    next: usize,
) -> Option<&'c Contender<'a>> {
    contenders.iter().find(|it| it.index == present && !it.claim.stays && it.serves())?;
    let is_last = next != present && contenders.iter().all(|it| it.index <= next);
    contenders.iter().find(|it| is_last && !it.serves() && it.listener.owner().is_some())
}
