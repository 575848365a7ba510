//! Notices the wall clock being set back, after which two timestamps may be in the wrong order.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use crate::model::{Now, RuntimePod};

/// Less than this is drift, or the time between the readings of the two clocks.
const LEAST_STEP: SignedDuration = SignedDuration::from_millis(100);

#[derive(Default)]
pub(super) struct WallClock {
    last: Option<Now>,
    /// The latest time from which it is known to have been set back.
    set_back_from: Option<Timestamp>,
}

impl WallClock {
    pub(super) fn read(&mut self, now: Now, runtime: &[RuntimePod]) {
        let last = self.last.replace(now);
        let expected = last.and_then(|last| last.wall.checked_add(now.instant - last.instant).ok());
        // At boot it may be set before we start, and only a sandbox from the future tells.
        let sandboxes = runtime.iter().filter(|pod| pod.ready).map(|pod| pod.created);
        let ahead =
            sandboxes.chain(expected).filter(|at| at.duration_since(now.wall) >= LEAST_STEP);
        self.set_back_from = self.set_back_from.max(ahead.max());
    }

    /// Whether `first` is sure to have come no later than `second`.
    pub(super) fn is_in_order(&self, first: Timestamp, second: Timestamp) -> bool {
        first <= second && self.set_back_from.is_none_or(|from| second > from)
    }
}
