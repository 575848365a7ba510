//! A parent that is deleted while it has the clients. Its `preStop` hook keeps it serving for a while,
//! in which its successor or its checkpoint must start beside it.

use std::time::Duration;

use super::choice::Recovery;
use super::copies::ParentCopy;
use super::workload::Workload;
use crate::model::{ParentPhase, RevisionId};

/// Leaves the checkpoint more than half of the 15 s that `pivot` gives the hook.
const SUCCESSOR_START: Duration = Duration::from_secs(6);

pub(super) struct Relief {
    pub(super) revision: RevisionId,
    /// How long its checkpoint waits for a successor to take the clients.
    pub(super) patience: Duration,
}

pub(super) fn of(workload: &Workload<'_>, recovery: &Recovery) -> Option<Relief> {
    let (copies, record) = (workload.copies, &*workload.record);
    let is_leaving =
        |it: &&ParentCopy<'_>| it.known.phase != ParentPhase::Live && it.copy.has_clients();
    let leaving = copies.parents.iter().find(is_leaving)?;
    // There is time for one try, and the newest revision may be what keeps the successor from serving.
    let is_usable = |id: &&RevisionId| workload.can_run(id) && !record.has_failed(id);
    let own = [leaving.known.revision.as_ref(), leaving.started_with()].into_iter().flatten();
    let next = recovery.next(workload)?;
    let revision = own.filter(|id| record.revision(id).is_some()).find(is_usable).cloned();
    let revision =
        Some(revision.unwrap_or(next)).filter(|it| workload.can_run_beside(it, leaving))?;
    let is_hopeless = copies.newest_parent().is_some_and(|successor| {
        successor.is_stuck() || successor.revision().is_some_and(|id| record.has_failed(id))
    });
    Some(Relief { revision, patience: if is_hopeless { Duration::ZERO } else { SUCCESSOR_START } })
}
