//! The daemon's life: wait for the lock, lead, and give way when asked.

use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::Access;
use tokio::signal::unix::{SignalKind, signal};

use super::config::Config;
use super::lead::{End, lead};
use super::unwatched;
use crate::commands::adoption;
use crate::daemon::LockFiles;
use crate::observe::cri;
use crate::report::Reporter;
use crate::store::watchdog::Watchdog;
use crate::store::{Layout, Store};

/// Runs until SIGTERM or SIGINT. Every write is atomic, so there is nothing to finish first.
pub(super) async fn run(config: &Config) -> Result<()> {
    let stop = stop_signal()?;
    // While it waits too: its request for the lock keeps the static copy from leading.
    let _watchdog = Watchdog::start()?;
    tokio::select! {
        failure = serve(config) => failure,
        () = stop => Ok(()),
    }
}

pub(super) fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

async fn serve(config: &Config) -> Result<()> {
    let is_static_copy = config.settings.identity.is_static_copy();
    let mut lock = LockFiles::open(&config.lock_file)?;
    check_folders(&config.layout, is_static_copy)?;
    // The static copy leaves the port to the DaemonSet's, whose readiness the kubelet asks for.
    let mut reporter =
        Reporter::start(&config.node_name, (!is_static_copy).then_some(config.listen));
    if !is_static_copy {
        wait_for_runtime(config, &mut reporter).await;
    }
    let mut may_be_purged = is_static_copy;
    loop {
        reporter.waiting();
        lock = tokio::select! {
            lock = lock.acquire(is_static_copy) => lock?,
            never = adoption::dislodge(&config.layout, &config.settings.identity, &config.node_name) => never,
            never = unwatched::stop_if_frozen(config) => never,
        };
        if may_be_purged && is_purged(&config.layout)? {
            tracing::info!("purged: idle until this container restarts");
            drop((lock, reporter));
            return std::future::pending().await;
        }
        let end = lead(config, &mut reporter, &lock).await?;
        may_be_purged = true;
        lock = LockFiles::open(&config.lock_file)?;
        if end == End::Uninstalled {
            tracing::info!("uninstalled: nothing is left on this node");
            // Exiting could get this container restarted before the kubelet removes it.
            return std::future::pending().await;
        }
    }
}

fn is_purged(layout: &Layout) -> Result<bool> {
    // The first test spares a boot from reading the whole store once more.
    Ok(!layout.binary().exists() && Store::open(layout.clone())?.is_absent())
}

/// Fails before the lock is asked for, so that a copy that cannot work never displaces one that does.
fn check_folders(layout: &Layout, is_static_copy: bool) -> Result<()> {
    let manifests = &layout.manifests;
    let context = || format!("cannot use the manifest folder {}", manifests.display());
    std::fs::read_dir(manifests).with_context(context)?;
    // The static copy must outlast a disk that is read-only for a while: it is all there is at boot.
    if !is_static_copy {
        rustix::fs::access(manifests, Access::WRITE_OK)
            .map_err(std::io::Error::from)
            .with_context(context)?;
    }
    Store::open(layout.clone())?.check_usable()
}

async fn wait_for_runtime(config: &Config, reporter: &mut Reporter) {
    let client = cri::Client::new(config.runtime.clone());
    while let Err(error) = client.check().await {
        reporter.runtime_fails(Some(&format!("{error:#}")));
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    reporter.runtime_fails(None);
}
