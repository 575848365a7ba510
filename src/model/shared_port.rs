//! A port on which several copies of a component listen at once. See `docs/sharing.md`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// A listening socket's inode.
pub(crate) type Socket = u64;

/// What is seen of one port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PortView {
    /// They were the same before and after the runtime was asked.
    pub(crate) sockets: BTreeSet<Socket>,
    /// An apiserver calls itself from an address that the kubelet or other clients may use too.
    pub(crate) has_common_loopback: bool,
    /// Why connections cannot be steered among them.
    pub(crate) fault: Option<String>,
}

/// Where new connections go. The kernel knows a listener only by its index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Steering {
    /// The indices hold only while these are the port's listeners.
    pub(crate) sockets: BTreeSet<Socket>,
    pub(crate) clients: usize,
    /// For connections from the address that an apiserver's loopback client uses.
    pub(crate) loopback: usize,
}

/// The one listener that a probe must reach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ProbedListener {
    pub(crate) port: u16,
    /// The index holds only while these are the port's listeners.
    pub(crate) sockets: BTreeSet<Socket>,
    pub(crate) index: usize,
    pub(crate) socket: Socket,
    /// It cannot be told from another listener, so the index may be that one's.
    pub(crate) is_in_doubt: bool,
}

impl ProbedListener {
    /// Whether what its probes have shown holds for `next` too. A listener with another index is still
    /// the process that was probed, but listeners that are in doubt may have traded places.
    pub(crate) fn is_same_process(&self, next: &Self) -> bool {
        let may_have_traded =
            self.sockets != next.sockets && (self.is_in_doubt || next.is_in_doubt);
        self.socket == next.socket && !may_have_traded
    }
}

/// What the next leader could not find out about a port. It is stored in the record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct PortRecord {
    /// In the kernel's order.
    pub(crate) listeners: Vec<Listener>,
    /// The containers that run on after closing their listener.
    pub(crate) draining: BTreeSet<String>,
    /// The listener that was last chosen for the clients.
    pub(crate) clients: Option<Socket>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Listener {
    pub(crate) socket: Socket,
    /// It belongs to one of these containers.
    pub(crate) owners: BTreeSet<String>,
    /// Known once an apiserver has first answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) call: Option<LoopbackCall>,
}

/// What became of an apiserver's call to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum LoopbackCall {
    Arrived,
    Missed,
}

impl Listener {
    /// Several containers may own it.
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.owners.len() > 1
    }

    pub(crate) fn owner(&self) -> Option<&String> {
        self.owners.first().filter(|_| !self.is_in_doubt())
    }
}

impl PortRecord {
    /// The listener that gets the clients, with its index. Until one is chosen, that is the first.
    pub(crate) fn clients(&self) -> Option<(usize, &Listener)> {
        self.listeners.iter().enumerate().min_by_key(|(_, it)| Some(it.socket) != self.clients)
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
