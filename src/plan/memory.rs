//! One workload's timers and recent history. None of it needs to outlive the process.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::works::WorksWatch;
use super::{Now, Problem, RuntimePod};
use crate::model::RevisionId;

pub(super) struct Memory {
    /// When the state began, or its active revision.
    pub(super) since: Instant,
    /// Since when the thing that this state waits for has been wrong.
    pub(super) waiting_since: Option<Instant>,
    /// By pod UID.
    pub(super) runs: BTreeMap<String, RunWatch>,
    /// Containers whose exit is no news: it has been seen, or we caused it. `None` before the first
    /// look at the runtime.
    pub(super) explained: Option<BTreeSet<String>>,
    /// By pod UID.
    pub(super) refreshes: BTreeMap<String, Refresh>,
    pub(super) stint: Stint,
    /// The active checkpoint is in back-off, and a second copy may be why.
    pub(super) checkpoint_lost: bool,
    /// Since when the active checkpoint has lacked a container that asks for the node's address.
    pub(super) no_address_since: Option<Instant>,
    pub(super) works: WorksWatch,
    /// Since when a hint has said that an essential parent is gone for good.
    pub(super) hinted_since: Option<Instant>,
    /// Since when it has had a parent on a new Node.
    pub(super) moving_since: Option<Instant>,
    /// Only on the checkpointer's own workload.
    pub(super) uninstalling: bool,
    /// Why the last plan's actions failed, or the last try at an erasure.
    pub(super) fault: Option<Problem>,
}

/// One run of a pod's long-running containers.
pub(super) struct RunWatch {
    pub(super) containers: Vec<String>,
    pub(super) since: Instant,
    /// Since when it has served with no second copy to answer for it.
    pub(super) alone_since: Option<Instant>,
    /// It has served for a whole trial period.
    pub(super) passed: bool,
}

/// The kubelet's way to giving a running parent the Secrets and ConfigMaps of a revision.
pub(super) struct Refresh {
    pub(super) revision: RevisionId,
    /// Since when the API and the runtime have answered with that revision assigned. `None` once
    /// that is long enough.
    pub(super) since: Option<Instant>,
    /// The pod had no sandbox yet, so it starts with them, whatever the clocks say.
    pub(super) is_from_start: bool,
}

/// What has happened since a parent last served.
#[derive(Default)]
pub(super) struct Stint {
    /// The revision that last served as a checkpoint.
    pub(super) served: Option<RevisionId>,
    /// The revisions that did not come to serve, in this round.
    pub(super) tried: BTreeSet<RevisionId>,
    /// The way back failed as well, so the cause probably lies elsewhere.
    pub(super) struggling: bool,
    pub(super) tries: Tries,
}

/// One parent's tries at starting, on one revision.
#[derive(Default)]
pub(super) struct Tries {
    pub(super) parent: Option<(String, Option<RevisionId>)>,
    /// Exits that a second copy may have caused.
    pub(super) lost_races: u8,
    pub(super) last_loss: Option<Instant>,
    /// We stepped aside for a start that never came.
    pub(super) false_start: bool,
    /// We stepped aside for a try that the kubelet's back-off foretold.
    pub(super) foretold: bool,
    /// The parent as the runtime last showed it, and since when it could have started from there.
    pub(super) last_seen: Option<RuntimePod>,
    pub(super) awaited_since: Option<Instant>,
}

impl Memory {
    pub(super) fn new(now: Now) -> Self {
        Self {
            since: now.instant,
            waiting_since: None,
            runs: BTreeMap::new(),
            explained: None,
            refreshes: BTreeMap::new(),
            stint: Stint::default(),
            checkpoint_lost: false,
            no_address_since: None,
            works: WorksWatch::new(now.instant),
            hinted_since: None,
            moving_since: None,
            uninstalling: false,
            fault: None,
        }
    }

    /// What was waited for of one checkpoint's pod does not count for the next.
    pub(super) fn forget_checkpoint(&mut self) {
        (self.waiting_since, self.no_address_since, self.checkpoint_lost) = (None, None, false);
    }

    /// Nothing was seen for a while, so no wait can be said to have run.
    pub(super) fn restart_timers(&mut self, now: Now) {
        self.since = now.instant;
        (self.waiting_since, self.hinted_since) = (None, None);
        (self.works.since, self.works.was_known) = (now.instant, false);
        self.runs.values_mut().for_each(|run| run.alone_since = None);
    }
}

/// Keeps `since` at the time from which something `holds` without a break, and gives its age.
pub(crate) fn held_for(since: &mut Option<Instant>, holds: bool, now: Now) -> Duration {
    *since = holds.then(|| since.unwrap_or(now.instant));
    since.map_or(Duration::ZERO, |since| now.instant - since)
}
