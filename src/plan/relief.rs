//! A parent that is deleted while it has the clients. Its `preStop` hook keeps it serving for a while,
//! in which its successor or its checkpoint must start beside it.

use std::time::Duration;

use super::choice::Recovery;
use super::copies::ParentCopy;
use super::workload::Workload;
use crate::model::ParentPhase;

/// Leaves the checkpoint more than half of the 15 s that `pivot` gives the hook.
const SUCCESSOR_START: Duration = Duration::from_secs(6);

/// How long the checkpoint waits for a successor to answer, if it is needed at all.
pub(super) fn patience(workload: &Workload<'_>, recovery: &Recovery) -> Option<Duration> {
    let (copies, record) = (workload.copies, &*workload.record);
    let is_leaving =
        |it: &&ParentCopy<'_>| it.known.phase != ParentPhase::Live && it.copy.has_clients();
    let leaving = copies.parents.iter().find(is_leaving)?;
    recovery.next(workload).filter(|revision| workload.can_run_beside(revision, leaving))?;
    let Some(successor) = copies.newest_parent() else { return Some(SUCCESSOR_START) };
    if successor.is_stuck() || successor.revision().is_some_and(|id| record.has_failed(id)) {
        return Some(Duration::ZERO);
    }
    let answers = successor.copy.share.as_ref().is_some_and(|share| share.answers);
    (!answers).then_some(SUCCESSOR_START)
}
