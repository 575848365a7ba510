//! An operator's standing orders. Any command may write them, so they have a lock of their own.

use std::io::ErrorKind;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::Store;
use super::disk::FolderLock;
use crate::model::Orders;

/// Whoever holds the lock for this long has been stopped.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(10);

impl Store {
    pub(super) fn read_orders(&mut self) {
        let orders = self.disk.read_twins::<Orders>(&self.layout.orders());
        if orders.content.is_some() || orders.damage.is_empty() {
            self.on_disk.orders = orders.content.unwrap_or_default();
        }
    }

    /// The one write that does not need the lead. The daemon follows within a few seconds.
    pub(crate) fn amend_orders(&mut self, amend: impl FnOnce(&mut Orders)) -> Result<()> {
        let _lock = self.lock_orders()?;
        self.refresh()?;
        let mut orders = self.on_disk.orders.clone();
        amend(&mut orders);
        let stored = self.disk.read_twins::<Orders>(&self.layout.orders());
        if orders != self.on_disk.orders || (stored.content.is_some() && !stored.agree) {
            self.disk.put_twins(&self.layout.orders(), &orders)?;
            self.on_disk.orders = orders;
        }
        Ok(())
    }

    /// Finishes a write that was cut short. One that is under way is left to its command.
    pub(super) fn tidy_orders(&self) -> Result<()> {
        let Some(_lock) = self.try_lock_orders()? else { return Ok(()) };
        let cleared = self.disk.clear_temporaries(&self.layout.store);
        let orders = self.disk.read_twins::<Orders>(&self.layout.orders());
        let unequal = orders.content.filter(|_| !orders.agree);
        cleared.and(unequal.map_or(Ok(()), |it| self.disk.put_twins(&self.layout.orders(), &it)))
    }

    fn lock_orders(&self) -> Result<FolderLock> {
        let began = Instant::now();
        loop {
            if let Some(lock) = self.try_lock_orders()? {
                return Ok(lock);
            }
            ensure!(
                began.elapsed() < LOCK_PATIENCE,
                "another command is changing the orders in {}, and has not finished",
                self.layout.store.display()
            );
            sleep(POLL);
        }
    }

    fn try_lock_orders(&self) -> Result<Option<FolderLock>> {
        match self.disk.try_lock(&self.layout.store) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            // With no store there are no orders to lose.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Some(FolderLock::default())),
            locked => locked.map(Some).context("cannot lock the orders"),
        }
    }
}
