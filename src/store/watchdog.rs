//! Has the kernel kill this process if it stops making progress, which frees its locks.
//!
//! Nothing less keeps a frozen leader from writing when it thaws, and no other process need act.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use tokio_util::task::AbortOnDropHandle;

/// Leaves the other copy a few of the 15 s that it has to take over.
pub(crate) const FROZEN_AFTER: Duration = Duration::from_secs(11);
const TICK: Duration = Duration::from_secs(2);

thread_local! {
    static TIMER: RefCell<Option<Timer>> = const { RefCell::new(None) };
}

/// Watches the thread that started it, until it is dropped.
pub(crate) struct Watchdog {
    _ticking: AbortOnDropHandle<()>,
}

impl Watchdog {
    pub(crate) fn start() -> Result<Self> {
        let kill = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 });
        TIMER.set(Some(Timer::new(ClockId::CLOCK_MONOTONIC, kill).context("cannot make a timer")?));
        note_progress();
        let ticking = tokio::task::spawn_local(async {
            loop {
                tokio::time::sleep(TICK).await;
                note_progress();
            }
        });
        Ok(Self { _ticking: AbortOnDropHandle::new(ticking) })
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        TIMER.take();
    }
}

/// For work that keeps the thread from its other tasks, such as reading a large store.
pub(crate) fn note_progress() {
    TIMER.with_borrow_mut(|timer| {
        let deadline = Expiration::OneShot(FROZEN_AFTER.into());
        let _valid = timer.as_mut().map(|timer| timer.set(deadline, TimerSetTimeFlags::empty()));
    });
}
