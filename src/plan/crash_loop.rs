//! A revision may be ready between its crashes, and for longer than a trial.

use std::collections::BTreeMap;
use std::time::Duration;

use super::blame::{self, Cause};
use super::workload::Workload;
use crate::model::RevisionId;

/// The kubelet forgets a crash loop once a container has run this long.
const LOOP_IS_OVER: Duration = Duration::from_mins(10);

/// How long a container of each revision had run when it last crashed by its own fault.
#[derive(Default)]
pub(super) struct CrashLoops(BTreeMap<RevisionId, Duration>);

impl CrashLoops {
    pub(super) fn watch(&mut self, workload: &Workload<'_>) {
        let copies = workload.copies;
        let parents = copies.parents.iter().filter_map(|it| Some((it.revision()?, &it.copy)));
        for (revision, copy) in parents.chain(copies.checkpoints.iter().map(|(id, it)| (*id, it))) {
            if let (Some((container, exit)), Some(Cause::Own(_))) =
                (copy.crashed, blame::cause(workload, copy))
            {
                let life = exit.at.duration_since(container.created).unsigned_abs();
                self.0.insert(revision.clone(), life);
            }
        }
        self.0.retain(|id, life| *life < LOOP_IS_OVER && workload.record.revision(id).is_some());
    }

    /// How long a pod of this revision must last to be trusted.
    pub(super) fn trial_period(
        &self,
        workload: &Workload<'_>,
        revision: Option<&RevisionId>,
    ) -> Duration {
        let life = revision.and_then(|id| self.0.get(id)).copied().unwrap_or_default();
        workload.node.settings.trial_period.max((life * 2).min(LOOP_IS_OVER))
    }
}
