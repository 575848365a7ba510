//! Waiting for conditions. A check gives an error while it does not hold, and the last such error
//! is what a time-out reports.

use std::sync::{LazyLock, OnceLock};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};

const POLL: Duration = Duration::from_millis(50);

static PATIENCE: OnceLock<Duration> = OnceLock::new();
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(crate) fn set_patience(patience: Duration) {
    PATIENCE.get_or_init(|| patience);
}

pub(crate) fn patience() -> Duration {
    PATIENCE.get().copied().unwrap_or(Duration::from_mins(1))
}

/// Prints a step, with the time of day in UTC to find it in the cluster's logs.
pub(crate) fn note(step: impl AsRef<str>) {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let (hour, minute, second) = (now / 3600 % 24, now / 60 % 60, now % 60);
    let elapsed = START.elapsed().as_secs_f64();
    println!("    {hour:02}:{minute:02}:{second:02} {elapsed:6.1}s  {}", step.as_ref());
}

/// Waits until the check passes, and notes that it did.
pub(crate) fn until<T>(what: &str, check: impl FnMut() -> Result<T>) -> Result<T> {
    let value = quietly(what, check)?;
    note(what);
    Ok(value)
}

/// As [`until`], with no note.
pub(crate) fn quietly<T>(what: &str, check: impl FnMut() -> Result<T>) -> Result<T> {
    within(patience(), what, check)
}

pub(crate) fn within<T>(
    patience: Duration,
    what: &str,
    mut check: impl FnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        let attempt = Instant::now();
        match check() {
            Ok(value) => return Ok(value),
            Err(error) if start.elapsed() > patience => {
                return Err(error.context(format!("waited {patience:?} in vain until {what}")));
            }
            // A costly check must leave the processors to the cluster.
            Err(_) => sleep((attempt.elapsed() * 2).clamp(POLL, POLL * 10)),
        }
    }
}

/// Requires the check to pass every time for this long.
pub(crate) fn throughout(
    period: Duration,
    what: &str,
    mut check: impl FnMut() -> Result<()>,
) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < period {
        check()
            .with_context(|| format!("after {:.1?} it is untrue that {what}", start.elapsed()))?;
        sleep(POLL * 5);
    }
    note(format!("for {period:?}, {what}"));
    Ok(())
}
