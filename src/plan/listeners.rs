//! Whose each listener on a shared port is. The kernel does not say, so it is told from the order in
//! which sockets and containers come and go. What cannot be told is left open, never guessed.

use std::collections::BTreeSet;

use crate::model::{Listener, PortRecord, Socket};

/// A container that runs, and may listen.
pub(super) struct Candidate<'a> {
    pub(super) container: &'a str,
    pub(super) shares_port: bool,
}

impl PortRecord {
    pub(super) fn follow(&mut self, sockets: &BTreeSet<Socket>, candidates: &[Candidate<'_>]) {
        let runs = |id: &String| candidates.iter().any(|it| it.container == id);
        let is_new = |socket: &&Socket| self.listeners.iter().all(|it| it.socket != **socket);
        let new: Vec<Socket> = sockets.iter().filter(is_new).copied().collect();
        let clients = self.clients().map(|(index, _)| index);
        let in_place = self.replace_closed(sockets, &new);
        // The kernel goes by the index, and which listener has closed may be in doubt.
        if self.clients.is_some_and(|socket| !sockets.contains(&socket)) {
            self.clients = clients.and_then(|index| Some(self.listeners.get(index)?.socket));
        }
        self.draining.retain(runs);
        self.listeners.iter_mut().for_each(|listener| listener.owners.retain(runs));

        let taken: BTreeSet<_> =
            self.listeners.iter().filter_map(Listener::owner).cloned().collect();
        let mut free: Vec<_> =
            candidates.iter().filter(|it| !taken.contains(it.container)).collect();
        // A listener that nobody could own shows that the one that closed was someone else's.
        let is_draining = |it: &&Candidate<'_>| self.draining.contains(it.container);
        if free.iter().all(is_draining) && self.listeners.iter().any(|it| it.owners.is_empty()) {
            self.draining.clear();
        }
        free.retain(|it| !self.draining.contains(it.container));
        // One that does not share could bind only if it came first, and then nothing is steered.
        let any_shares = free.iter().any(|it| it.shares_port);
        let free = free.iter().filter(|it| it.shares_port == any_shares);
        let free: BTreeSet<_> = free.map(|it| it.container.to_owned()).collect();
        for listener in self.listeners.iter_mut().filter(|it| it.owner().is_none()) {
            listener.owners.retain(|owner| !taken.contains(owner));
            if listener.owners.is_empty() {
                listener.owners.clone_from(&free);
            }
        }

        let shuffled = self.listeners.get_mut(in_place..).unwrap_or_default();
        let owners: BTreeSet<_> = shuffled.iter().flat_map(|it| it.owners.clone()).collect();
        for listener in shuffled {
            listener.owners.clone_from(&owners);
        }
    }

    /// When a listener closes, the last takes its index. Returns the first index that is in doubt.
    fn replace_closed(&mut self, sockets: &BTreeSet<Socket>, new: &[Socket]) -> usize {
        let is_closed = |listener: &Listener| !sockets.contains(&listener.socket);
        let closed: Vec<_> = self.listeners.iter().filter(|it| is_closed(it)).collect();
        let in_place = match (closed.as_slice(), self.listeners.first()) {
            ([], _) => usize::MAX,
            ([one], _) if !one.is_in_doubt() && new.is_empty() => usize::MAX,
            (_, first) => first.is_some_and(|it| !is_closed(it) && !it.is_in_doubt()).into(),
        };
        self.draining.extend(closed.into_iter().filter_map(Listener::owner).cloned());
        // New ones are taken to have come first. Then no other has moved, and no client need.
        let mut new = new.iter().map(|&socket| Listener { socket, owners: [].into(), call: None });
        for (closed, new) in self.listeners.iter_mut().filter(|it| is_closed(it)).zip(&mut new) {
            *closed = new;
        }
        self.listeners.extend(new);
        while let Some(index) = self.listeners.iter().rposition(is_closed) {
            self.listeners.swap_remove(index);
        }
        in_place
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CONTAINERS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

    /// A look is the containers that run, in capitals if they listen. Gives each index's owners.
    fn after(looks: &str) -> String {
        let mut record = PortRecord::default();
        for look in looks.split(' ') {
            let sockets = look.bytes().filter(u8::is_ascii_uppercase).map(Socket::from).collect();
            let running = CONTAINERS.into_iter().filter(|it| look.to_lowercase().contains(it));
            let candidates = running.map(|container| Candidate { container, shares_port: true });
            record.follow(&sockets, &candidates.collect::<Vec<_>>());
        }
        let owners =
            record.listeners.iter().map(|it| it.owners.iter().cloned().collect::<String>());
        owners.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn listeners_that_come_and_go_one_at_a_time_are_told_apart() {
        assert_eq!(after("B aB AB"), "b a");
        assert_eq!(after("A AB ABC aBC"), "c b");
        assert_eq!(after("A AB aB aBC"), "b c");
    }

    #[test]
    fn those_that_come_at_once_are_not_until_one_goes() {
        assert_eq!(after("A ABC"), "a bc bc");
        assert_eq!(after("A ABc"), "a bc");
        assert_eq!(after("A AB BC"), "bc bc");
        assert_eq!(after("A ABC AC"), "a c");
    }

    #[test]
    fn a_container_that_was_taken_for_a_strangers_listener_gets_its_own() {
        let mut record = PortRecord::default();
        for sockets in [vec![1], vec![], vec![2]] {
            let candidate = Candidate { container: "a", shares_port: true };
            record.follow(&sockets.into_iter().collect(), &[candidate]);
        }
        assert_eq!(record.listeners[0].owner().map(String::as_str), Some("a"));
    }

    proptest! {
        /// Each step lets one container start, listen, close or end, and may be followed by a look.
        #[test]
        fn the_true_owner_of_an_index_is_never_ruled_out(
            steps in prop::collection::vec((0..CONTAINERS.len(), any::<bool>()), 0..40),
        ) {
            let (mut record, mut ages, mut kernel) = (PortRecord::default(), [0; 6], Vec::new());
            for (container, is_looked_at) in steps {
                ages[container] += 1;
                match ages[container] {
                    2 => kernel.push(container),
                    3 => _ = kernel.swap_remove(kernel.iter().position(|it| *it == container).unwrap()),
                    _ => {}
                }
                if is_looked_at {
                    let running = CONTAINERS.into_iter().zip(ages).filter(|it| (1..4).contains(&it.1));
                    let running = running.map(|(container, _)| Candidate { container, shares_port: true });
                    let sockets = kernel.iter().map(|it| *it as Socket).collect();
                    record.follow(&sockets, &running.collect::<Vec<_>>());
                    prop_assert_eq!(record.listeners.len(), kernel.len());
                    for (listener, owner) in record.listeners.iter().zip(&kernel) {
                        prop_assert!(listener.owners.contains(CONTAINERS[*owner]), "{:?}", record);
                    }
                }
            }
        }
    }
}
