//! How long a parent may take to come before anyone is told. A good rollout shows no error.

use super::copies::ParentCopy;
use super::deadline::{Deadline, Timer};
use super::workload::Workload;
use crate::model::{ParentPhase, State};

#[derive(Default)]
pub(super) struct Patience {
    /// The UID of the parent that is waited for, once there is one.
    parent: Option<String>,
    waiting: Timer,
}

impl Patience {
    /// Whether the parent has had the handover timeout to come, or cannot come.
    pub(super) fn is_held_up(&mut self, workload: &Workload<'_>) -> bool {
        let (copies, record, node) = (workload.copies, &*workload.record, workload.node);
        let parent = copies.newest_parent();
        let uid = parent.map(|parent| &parent.uid);
        let is_new = self.parent.as_ref() != uid;
        if is_new {
            *self = Self { parent: uid.cloned(), waiting: Timer::default() };
        }
        let has_come = parent.is_some_and(|p| p.copy.runs())
            && (record.own || record.state == State::Standby || record.is_rehearsing());
        // A DaemonSet makes the next pod only once the last has gone.
        let is_draining = copies
            .parents
            .iter()
            .any(|p| p.known.phase == ParentPhase::Terminating && p.copy.runs());
        let is_awaited = record.is_in_service() && !has_come && !is_draining;
        let has_list = workload.pod_list().is_some();
        self.waiting.run_while(is_awaited && has_list, node.clock.now);
        let is_late = node.clock.has_passed(
            Deadline::Start,
            self.waiting.since(),
            node.settings.handover_timeout,
        );
        // A gap in the list, or a new leader, does not make an old trouble new.
        let was_late =
            record.status.held_up && !(is_new && parent.is_some_and(|p| p.known.run.is_none()));
        is_awaited && (is_late || was_late || parent.is_some_and(ParentCopy::is_stuck))
    }
}
