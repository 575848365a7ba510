//! What became of a load's requests.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::wait;

/// Of each client's failures. The rest are only counted.
const SHOWN: usize = 3;

#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) requests: usize,
    pub(crate) failed: usize,
    pub(crate) sent_again: usize,
    pub(crate) missed_events: usize,
    /// Of those that succeeded.
    pub(crate) slowest: Duration,
}

impl Tally {
    pub(super) fn count<T>(
        &mut self,
        client: &str,
        took: Duration,
        outcome: Result<T>,
    ) -> Option<T> {
        self.requests += 1;
        match &outcome {
            Ok(_) => self.slowest = self.slowest.max(took),
            Err(error) => {
                self.failed += 1;
                if self.failed <= SHOWN {
                    wait::note(format!("a request from {client} fails: {error:#}"));
                }
            }
        }
        outcome.ok()
    }

    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            failed: self.failed + other.failed,
            sent_again: self.sent_again + other.sent_again,
            missed_events: self.missed_events + other.missed_events,
            slowest: self.slowest.max(other.slowest),
        }
    }

    pub(crate) fn require_unnoticed(self) -> Result<()> {
        ensure!(self.requests > 0 && self.failed + self.missed_events == 0, "{self}");
        Ok(())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { requests, failed, sent_again, missed_events, slowest } = self;
        write!(f, "{failed} of {requests} requests failed, the slowest took {slowest:.1?}")?;
        write!(f, ", {sent_again} were sent again, and the watch missed {missed_events} events")
    }
}
