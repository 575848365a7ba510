//! Keeps essential revisions in memory too, and mends them from there. Once a parent is deleted, the
//! API no longer gives this node its Secrets, and only the checkpoint can bring about a successor.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::writers::Writers;
use crate::model::{Draft, Now, RevisionId, WorkloadId, essential_revisions};
use crate::observe::FaultLog;
use crate::store::Store;

const RETRY_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Spares {
    drafts: BTreeMap<(WorkloadId, RevisionId), Draft>,
    last_failure: Option<Instant>,
    log: FaultLog,
}

impl Spares {
    pub(super) fn keep(&mut self, store: &mut Store, writers: &Writers, now: Now) {
        let wanted = essential_revisions(store.records());
        self.drafts.retain(|key, _| wanted.contains(key));
        if self.last_failure.is_some_and(|at| now.instant - at < RETRY_AFTER) {
            return;
        }
        for key @ (id, revision) in wanted.iter().filter(|(id, _)| !writers.is_busy(id)) {
            let outcome = match (self.drafts.get(key), store.is_whole(id, revision)) {
                (None, true) => store
                    .read_draft(id, revision)
                    .map(|draft| _ = self.drafts.insert(key.clone(), draft)),
                (Some(draft), false) => store.mend(draft, now.wall).inspect(|()| {
                    tracing::info!(workload = %id, "revision {revision} is mended");
                }),
                _ => continue,
            };
            let work = format!("cannot keep revision {revision} whole");
            if self.log.check(&work, outcome.context(work.clone())).is_none() {
                self.last_failure = Some(now.instant);
            }
        }
    }
}
