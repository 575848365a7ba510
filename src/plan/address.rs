//! Gives a checkpoint the node's address when the kubelet has none. The kubelet is asked first, since
//! its answer is the one that the parent gets.

use std::time::Duration;

use super::cast::Copy;
use super::memory::held_for;
use super::turn::Turn;
use super::{Action, Reach};
use crate::model::{ContainerKind, RevisionId};

/// The kubelet creates a container within this long of its sandbox, if it can.
const CREATION: Duration = Duration::from_secs(5);

impl Turn<'_> {
    /// For an active checkpoint that does not serve. Returns whether it starts again.
    pub(super) fn supply_address(&mut self, revision: &RevisionId, has_timed_out: bool) -> bool {
        let Some(address) = self.observed.address.filter(|new| self.record.address != Some(*new))
        else {
            return false;
        };
        let copy = self.cast.checkpoint(revision);
        // With no address the kubelet refuses `hostIP`, and leaves `podIP` empty.
        let is_refused = copy.is_some_and(awaits_host_ip);
        let waited = held_for(&mut self.memory.no_address_since, is_refused, self.now);
        let has_failed = self.observed.api != Reach::Answers
            && copy.is_some_and(|c| c.shape.reads_pod_ip && (has_timed_out || c.crashed.is_some()));
        let has_moved = self.record.address.is_some();
        if !(has_moved || has_failed || waited >= CREATION) || !self.is_whole(revision) {
            return false;
        }
        self.start_afresh(revision, &format!("it is given the node's address, {address}"));
        self.record.address = Some(address);
        true
    }

    /// Nobody would be there to help the checkpointer's static copy, so it never asks the kubelet.
    pub(super) fn supply_own_address(&mut self) {
        let Some(revision) = self.record.state.active().cloned() else { return };
        let Some(stored) = self.stored(&revision).filter(|stored| stored.whole) else { return };
        let address = self.observed.address.filter(|_| stored.shape.reads_node_address());
        // A kubelet that has not seen the API replaces no pod.
        if self.record.address != address && self.observed.api == Reach::Answers {
            self.record.address = address;
            if self.is_in_place(&revision) {
                self.act(Action::Activate(revision));
            }
        }
    }
}

/// Whether a container that asks for the address is due, and is not there.
fn awaits_host_ip(copy: &Copy<'_>) -> bool {
    let Some(pod) = copy.pod.filter(|pod| pod.ready) else { return false };
    for wanted in &copy.shape.containers {
        let container = pod.container(&wanted.name);
        if wanted.reads_host_ip && container.is_none() {
            return true;
        }
        let is_done = container.and_then(super::Container::exit).is_some_and(|exit| exit.code == 0);
        if wanted.kind == ContainerKind::Init && !is_done {
            break;
        }
    }
    false
}
