//! Waits for each step, and shows it with its time.

use std::cell::Cell;
use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};

use crate::model::printable;

/// A new container reaches for its port within a few of these.
const POLL: Duration = Duration::from_millis(40);
const ERASE_LINE: &str = "\r\x1b[K";
/// A line that wraps cannot be erased.
const WIDTH: usize = 79;

pub(super) struct Steps {
    pub(super) timeout: Duration,
    /// A dry run's output is its plan alone.
    silent: bool,
    on_terminal: bool,
    started: Instant,
    step_started: Cell<Instant>,
}

/// An error that waiting will not clear.
#[derive(Debug)]
pub(super) struct Fatal(pub(super) String);

impl fmt::Display for Fatal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Fatal {}

impl Steps {
    pub(super) fn new(timeout: Duration, silent: bool) -> Self {
        let started = Instant::now();
        let on_terminal = io::stdout().is_terminal();
        Self { timeout, silent, on_terminal, started, step_started: Cell::new(started) }
    }

    /// Waits until the check passes, and says that it has.
    pub(super) async fn until<T>(
        &self,
        what: &str,
        check: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        let value = self.wait(what, check).await?;
        self.done(what);
        Ok(value)
    }

    /// A check gives an error while it does not hold, and a time-out reports the last one.
    pub(super) async fn wait<T>(
        &self,
        what: &str,
        check: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        self.wait_for(self.timeout, what, check).await
    }

    pub(super) async fn wait_for<T>(
        &self,
        timeout: Duration,
        what: &str,
        mut check: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            let attempt = Instant::now();
            match check().await {
                Ok(value) => return Ok(value),
                Err(error) if error.is::<Fatal>() => {
                    return Err(error.context(format!("gave up waiting until {what}")));
                }
                Err(error) if started.elapsed() >= timeout => {
                    return Err(error.context(format!("waited {timeout:?} until {what}")));
                }
                Err(why) if self.on_terminal => {
                    let line = format!("{}  waiting: {why:#}", self.clock());
                    self.print(&printable(line).chars().take(WIDTH).collect::<String>());
                }
                Err(_) => {}
            }
            // A check that is slow must leave the processors to the pod that is starting.
            tokio::time::sleep(attempt.elapsed().clamp(POLL, POLL * 5)).await;
        }
    }

    pub(super) fn done(&self, what: &str) {
        let took = self.step_started.replace(Instant::now()).elapsed().as_secs_f64();
        self.say(&format!("{what} ({took:.1}s)"));
    }

    pub(super) fn say(&self, line: &str) {
        self.print(&format!("{}  {}\n", self.clock(), printable(line)));
    }

    fn clock(&self) -> String {
        format!("{:5.1}s", self.started.elapsed().as_secs_f64())
    }

    /// A reader that has gone away must not stop the work.
    fn print(&self, text: &str) {
        if !self.silent {
            let erase = if self.on_terminal { ERASE_LINE } else { "" };
            let _ignored = write!(io::stdout(), "{erase}{text}").and(io::stdout().flush());
        }
    }
}

/// Clears a step that was still waiting, to make room for the error.
impl Drop for Steps {
    fn drop(&mut self) {
        self.print("");
    }
}

/// Gives up `work` on Ctrl-C, a hang-up or SIGTERM. From then on they are ignored, so that what was
/// begun can be undone.
pub(super) async fn unless_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let cause = tokio::select! {
        outcome = Box::pin(work) => return outcome,
        _ = interrupt.recv() => "Ctrl-C",
        _ = hang_up.recv() => "a hang-up",
        _ = terminate.recv() => "SIGTERM",
    };
    Err(anyhow!("interrupted by {cause}"))
}
