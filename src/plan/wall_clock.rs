//! Notices the wall clock being set back, after which two timestamps may be in the wrong order.

use std::ops::RangeInclusive;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::Now;

/// Less than this is drift, or the time between the readings of the two clocks.
const LEAST_STEP: SignedDuration = SignedDuration::from_millis(100);

#[derive(Default)]
pub(super) struct WallClock {
    last: Option<Now>,
    /// Covers every time that the clock has shown, or will show, twice.
    repeated: Option<RangeInclusive<Timestamp>>,
}

impl WallClock {
    pub(super) fn read(&mut self, now: Now) {
        let Some(last) = self.last.replace(now) else { return };
        let elapsed = now.instant - last.instant;
        let (Ok(lowest), Ok(highest)) =
            (now.wall.checked_sub(elapsed), last.wall.checked_add(elapsed))
        else {
            return;
        };
        if highest.duration_since(now.wall) >= LEAST_STEP {
            let (start, end) = self.repeated.take().unwrap_or(lowest..=highest).into_inner();
            self.repeated = Some(start.min(lowest)..=end.max(highest));
        }
    }

    /// Whether `first` is sure to have come no later than `second`.
    pub(super) fn is_in_order(&self, first: Timestamp, second: Timestamp) -> bool {
        // The API's timestamps are rounded down to the second.
        let is_ambiguous = |repeated: &RangeInclusive<Timestamp>| {
            first.as_second() >= repeated.start().as_second() && second <= *repeated.end()
        };
        first <= second && !self.repeated.as_ref().is_some_and(is_ambiguous)
    }
}
