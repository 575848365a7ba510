//! Virtual time, which jumps to the next moment at which anything is due, and seeded luck.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use crate::model::Now;

/// Milliseconds.
pub(super) type Time = u64;
pub(super) const SECOND: Time = 1000;
pub(super) const MINUTE: Time = 60 * SECOND;

#[derive(Clone)]
pub(super) struct Clock {
    pub(super) now: Time,
    /// How far the node's wall clock has been set.
    pub(super) skew: i64,
    origin: Instant,
    next: Cell<Time>,
    luck: RefCell<fastrand::Rng>,
    serial: Cell<u32>,
}

impl Clock {
    pub(super) fn new(seed: u64) -> Self {
        let (next, luck) = (Cell::new(Time::MAX), RefCell::new(fastrand::Rng::with_seed(seed)));
        Self { now: 0, skew: 0, origin: Instant::now(), next, luck, serial: Cell::new(0) }
    }

    pub(super) fn reseed(&mut self, seed: u64) {
        self.luck.get_mut().seed(seed);
    }

    /// If it has not, time will stop there.
    pub(super) fn has_reached(&self, time: Time) -> bool {
        if time > self.now {
            self.next.set(self.next.get().min(time));
        }
        time <= self.now
    }

    pub(super) fn advance(&mut self, limit: Time) {
        self.now = self.next.replace(Time::MAX).min(limit);
    }

    pub(super) fn after(&self, delay: Range<Time>) -> Time {
        self.now + self.luck.borrow_mut().u64(delay)
    }

    pub(super) fn serial(&self) -> u32 {
        self.serial.replace(self.serial.get() + 1)
    }

    pub(super) fn instant(&self, time: Time) -> Instant {
        self.origin + Duration::from_millis(time)
    }

    pub(super) fn time(&self, instant: Instant) -> Time {
        (instant - self.origin).as_millis().try_into().unwrap()
    }

    pub(super) fn wall(&self) -> Timestamp {
        Timestamp::from_millisecond(1_800_000_000_000 + self.now.cast_signed() + self.skew).unwrap()
    }

    pub(super) fn for_plan(&self) -> Now {
        Now { instant: self.instant(self.now), wall: self.wall() }
    }
}
