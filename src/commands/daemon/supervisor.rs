//! The first process of a container cannot be killed from inside it, not even by its own timer. So
//! it runs the daemon as its child.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;

/// The kubelet's back-off would grow to minutes, for a cause that may have passed.
const RESTART_AFTER: Duration = Duration::from_secs(1);

/// Starts the daemon again when it is killed. Any other end of it is this process's too.
pub(crate) async fn supervise() -> Result<ExitCode> {
    let mut stop = std::pin::pin!(super::life::stop_signal()?);
    let program = std::env::current_exe().context("cannot find our own binary")?;
    loop {
        let child = Command::new(&program).args(std::env::args_os().skip(1)).spawn();
        let mut child = child.with_context(|| format!("cannot start {}", program.display()))?;
        let status = tokio::select! {
            status = child.wait() => status?,
            () = &mut stop => {
                if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
                    kill_process(pid, Signal::TERM)?;
                }
                child.wait().await?;
                return Ok(ExitCode::SUCCESS);
            }
        };
        if status.signal() != Some(Signal::KILL.as_raw()) {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(code
                .and_then(|c| u8::try_from(c).ok())
                .map_or(ExitCode::FAILURE, Into::into));
        }
        tracing::warn!("the daemon was killed, as it is when frozen, and starts again");
        tokio::time::sleep(RESTART_AFTER).await;
    }
}
