//! What became of a load's requests.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::wait;

/// Of each client's failures. The rest are only counted.
const SHOWN: usize = 3;

/// The requests that were sent in one second of a load.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Second {
    pub(crate) answered: usize,
    pub(crate) failed: usize,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) failed: usize,
    pub(crate) sent_again: usize,
    pub(crate) missed_events: usize,
    /// Of those that succeeded.
    pub(crate) slowest: Duration,
    /// When each request was sent, and whether it was answered.
    sent: Vec<(Instant, bool)>,
}

impl Tally {
    pub(super) fn count<T>(
        &mut self,
        client: &str,
        sent: Instant,
        outcome: Result<T>,
    ) -> Option<T> {
        self.sent.push((sent, outcome.is_ok()));
        match &outcome {
            Ok(_) => self.slowest = self.slowest.max(sent.elapsed()),
            Err(error) => {
                self.failed += 1;
                if self.failed <= SHOWN {
                    wait::note(format!("a request from {client} fails: {error:#}"));
                }
            }
        }
        outcome.ok()
    }

    pub(crate) fn requests(&self) -> usize {
        self.sent.len()
    }

    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            failed: self.failed + other.failed,
            sent_again: self.sent_again + other.sent_again,
            missed_events: self.missed_events + other.missed_events,
            slowest: self.slowest.max(other.slowest),
            sent: [self.sent, other.sent].concat(),
        }
    }

    pub(crate) fn timeline(&self) -> Result<Vec<Second>> {
        let first = self.sent.iter().map(|(at, _)| *at).min().context("nothing was sent")?;
        let mut seconds = Vec::<Second>::new();
        for (at, was_answered) in &self.sent {
            let index = usize::try_from((*at - first).as_secs())?;
            seconds.resize(seconds.len().max(index + 1), Second::default());
            let Second { answered, failed } = &mut seconds[index];
            *if *was_answered { answered } else { failed } += 1;
        }
        Ok(seconds)
    }

    pub(crate) fn require_unnoticed(&self) -> Result<()> {
        ensure!(self.requests() > 0 && self.failed + self.missed_events == 0, "{self}");
        Ok(())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { failed, sent_again, missed_events, slowest, .. } = self;
        let requests = self.requests();
        write!(f, "{failed} of {requests} requests failed, the slowest took {slowest:.1?}")?;
        write!(f, ", {sent_again} were sent again, and the watch missed {missed_events} events")
    }
}
