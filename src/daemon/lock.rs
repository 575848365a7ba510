//! One `flock` picks the leader. A second, on a file beside it, is how the DaemonSet's copy asks for
//! the first: the kernel withdraws that request too when its holder dies.
//! A third is how `purge` and `forget` ask every copy for it. A fourth says that the leader has a
//! watchdog, so that nobody else need look whether it is frozen.
//!
//! No file is ever unlinked, or two copies could each lock their own.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

const WATCHED: &str = "watched";

/// Whoever holds any of them must run a [`crate::store::watchdog::Watchdog`].
pub(crate) struct LockFiles {
    lead: File,
    request: File,
    purge: File,
    watched: File,
}

impl LockFiles {
    /// Dropping it releases whatever it holds.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let open = |path: &Path| {
            let mut options = File::options();
            let file = options.read(true).append(true).create(true).mode(0o600).open(path);
            file.with_context(|| format!("cannot open the lock file {}", path.display()))
        };
        let beside = |extension| open(&path.with_added_extension(extension));
        Ok(Self {
            lead: open(path)?,
            request: beside("request")?,
            purge: beside("purge")?,
            watched: beside(WATCHED)?,
        })
    }

    /// Waits to lead. The static copy waits until no other copy wants to.
    pub(crate) async fn acquire(self, is_static_copy: bool) -> Result<Self> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        // Blocking in the kernel costs nothing at rest, and ends the moment that the holder does.
        std::thread::spawn(move || sender.send(self.wait(is_static_copy).map(|()| self)));
        receiver.await?.context("cannot take the lock")
    }

    fn wait(&self, is_static_copy: bool) -> io::Result<()> {
        if is_static_copy {
            self.request.lock_shared()?;
            self.request.unlock()?;
        } else {
            self.request.lock()?;
        }
        self.purge.lock_shared()?;
        self.purge.unlock()?;
        self.lead.lock()?;
        self.watched.lock()
    }

    /// Takes the lead if no daemon has it.
    pub(crate) fn try_lead(&self) -> Result<bool> {
        // Only a leader holds it exclusively. A shared hold is someone's look, and ends at once.
        for _ in 0..100 {
            if try_lock(&self.lead)? {
                return self.watched.lock().map(|()| true).context("cannot take the lock");
            }
            if is_held(&self.lead) {
                break;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(false)
    }

    /// Whether anyone leads. It creates nothing, and never costs anyone the lock.
    pub(crate) fn is_led(path: &Path) -> Result<bool> {
        match File::open(path) {
            Ok(file) => Ok(is_held(&file)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error).context(format!("cannot read the lock {}", path.display())),
        }
    }

    pub(crate) fn has_watched_leader(path: &Path) -> Result<bool> {
        Self::is_led(&path.with_added_extension(WATCHED))
    }

    /// Makes every copy give up the lead, and wait until this is dropped.
    pub(crate) fn try_announce_purge(&self) -> Result<bool> {
        try_lock(&self.purge)
    }

    /// For the static copy: whether another copy is asking to lead.
    pub(crate) fn is_requested(&self) -> bool {
        is_held(&self.request)
    }

    pub(crate) fn is_purge_announced(&self) -> bool {
        is_held(&self.purge)
    }
}

fn try_lock(file: &File) -> Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).context("cannot take the lock"),
    }
}

fn is_held(file: &File) -> bool {
    match file.try_lock_shared() {
        Ok(()) => file.unlock().is_err(),
        Err(error) => matches!(error, TryLockError::WouldBlock),
    }
}
