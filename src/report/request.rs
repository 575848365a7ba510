//! How long reports wait for the API, and between tries.

use std::time::Duration;

use crate::observe::api::{Backoff, Failure};

pub(super) const DEADLINE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// A refusal that lasts will last until someone changes a role.
const LONGEST_AFTER_REFUSAL: Duration = Duration::from_mins(10);
const LONGEST_AFTER_FAULT: Duration = Duration::from_secs(30);
/// An apiserver that is starting refuses everyone for a moment.
const REFUSALS_BEFORE_LOGGING: u32 = 4;

/// Spaces out the tries that fail, and logs a run of refusals once. An outage has its own two lines.
pub(super) struct Retries {
    after_fault: Backoff,
    after_refusal: Backoff,
    refusals: u32,
}

impl Default for Retries {
    fn default() -> Self {
        Self {
            after_fault: Backoff::new(FIRST_PAUSE, LONGEST_AFTER_FAULT),
            after_refusal: Backoff::new(FIRST_PAUSE, LONGEST_AFTER_REFUSAL),
            refusals: 0,
        }
    }
}

impl Retries {
    pub(super) fn pause_after(&mut self, what: &str, failure: &Failure) -> Duration {
        if !failure.is_refusal() {
            return self.after_fault.next();
        }
        self.refusals = self.refusals.saturating_add(1);
        if self.refusals == REFUSALS_BEFORE_LOGGING {
            tracing::warn!(why = failure.why, "the API refuses {what}: checkpoints still work");
        }
        self.after_refusal.next()
    }
}
