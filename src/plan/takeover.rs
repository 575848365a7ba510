//! A parent that starts beside its checkpoint, on a port that is steered. Nobody steps aside until
//! the clients have moved.

use std::time::Duration;

use super::copies::ParentCopy;
use super::deadline::{Deadline, Timer};
use super::workload::Workload;

/// An apiserver that stops drops a connection on which no request has come yet.
const LAST_HANDSHAKE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Takeover {
    /// While the parent runs, and does not serve.
    pub(super) unready: Timer,
    /// While it serves, and has the clients.
    has_clients: Timer,
}

/// The parent, if it can run beside the active checkpoint.
pub(super) fn parent<'a>(workload: &Workload<'a>) -> Option<&'a ParentCopy<'a>> {
    let revision = workload.record.state.active()?;
    workload.copies.parent().filter(|parent| workload.can_run_beside(revision, parent))
}

impl Takeover {
    pub(super) fn watch(&mut self, workload: &Workload<'_>) {
        let holds = parent(workload).is_some_and(|it| it.copy.serves() && it.copy.has_clients());
        self.has_clients.run_while(holds, workload.node.clock.now);
    }

    pub(super) fn is_complete(&self, workload: &Workload<'_>) -> bool {
        workload.node.clock.has_passed(Deadline::Steady, self.has_clients.since(), LAST_HANDSHAKE)
    }
}
