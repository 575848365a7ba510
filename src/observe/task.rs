//! Background work that ends with its owner.

use tokio_util::task::AbortOnDropHandle;

/// Aborted when dropped, so a copy that yields the lock leaves nothing running.
pub(crate) type Task = AbortOnDropHandle<()>;

pub(crate) fn spawn(work: impl Future<Output = ()> + 'static) -> Task {
    Task::new(tokio::task::spawn_local(work))
}

/// Runs `work` on this thread alone, where it may spawn a [`Task`].
pub(crate) fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = tokio::task::LocalSet::new().block_on(&runtime, work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
