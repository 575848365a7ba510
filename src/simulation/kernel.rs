//! The listeners on a component's port, and which of them gets a new connection.

use crate::model::Socket;

#[derive(Clone, Debug, Default)]
pub(super) struct Port {
    /// Each with its sandbox's UID.
    pub(super) listeners: Vec<(Socket, String)>,
    /// The indices for clients and for the loopback address. It goes with the last listener.
    pub(super) program: Option<(usize, usize)>,
}

impl Port {
    /// When a listener closes, the last takes its index.
    pub(super) fn follow<'a>(&mut self, open: impl Iterator<Item = (Socket, &'a String)> + Clone) {
        let is_closed = |(socket, _): &(Socket, String)| open.clone().all(|it| it.0 != *socket);
        while let Some(index) = self.listeners.iter().position(is_closed) {
            self.listeners.swap_remove(index);
        }
        self.program.take_if(|_| self.listeners.is_empty());
        for (socket, uid) in open {
            if self.listeners.iter().all(|it| it.0 != socket) {
                self.listeners.push((socket, uid.clone()));
            }
        }
    }

    /// The UIDs that a connection may reach. With no such index, that is any.
    pub(super) fn reached(&self, index: Option<usize>) -> impl Iterator<Item = &String> {
        let index = index.filter(|index| self.program.is_some() && *index < self.listeners.len());
        let listeners = self.listeners.iter().enumerate();
        listeners.filter(move |(at, _)| index.is_none_or(|it| it == *at)).map(|(_, (_, uid))| uid)
    }

    pub(super) fn clients(&self) -> Option<usize> {
        self.program.map(|(clients, _)| clients)
    }

    pub(super) fn loopback(&self) -> Option<usize> {
        self.program.map(|(_, loopback)| loopback)
    }
}
