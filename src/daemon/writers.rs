//! Writes and removes revisions on a thread for each workload, so that a large one holds up neither
//! a decision nor another's save.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{Notify, oneshot};

use crate::model::{Now, WorkloadId};
use crate::observe::task::{self, Task};
use crate::plan::Timer;
use crate::store::{Disk, HostDisk, Removal, Save, Store};

/// A write must end even if the API never returns.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

pub(super) enum Write {
    Save(Box<Save>),
    Removal(Removal),
}

impl Write {
    fn perform(&self, disk: &dyn Disk) -> Result<()> {
        match self {
            Self::Save(save) => save.perform(disk),
            Self::Removal(removal) => removal.perform(disk),
        }
    }
}

pub(super) type Written = (Write, Result<()>);

pub(crate) struct Writers {
    /// Notified when a thread has written. With none, writes are made on the caller's thread.
    wake: Option<Rc<Notify>>,
    running: BTreeMap<WorkloadId, Writer>,
    finished: BTreeMap<WorkloadId, Written>,
}

struct Writer {
    paused: Timer,
    disk: Arc<HostDisk>,
    thread: Option<JoinHandle<()>>,
    written: oneshot::Receiver<Written>,
    _waking: Task,
}

impl Writers {
    pub(crate) fn on_threads(wake: Rc<Notify>) -> Self {
        Self { wake: Some(wake), ..Self::in_place() }
    }

    pub(crate) fn in_place() -> Self {
        Self { wake: None, running: BTreeMap::new(), finished: BTreeMap::new() }
    }

    /// Until [`Self::take_finished`] has given its write.
    pub(super) fn is_busy(&self, id: &WorkloadId) -> bool {
        self.running.contains_key(id) || self.finished.contains_key(id)
    }

    /// A failure does not count, or a failing disk would keep the loop spinning.
    pub(super) fn has_written(&self) -> bool {
        self.finished.values().any(|(_, outcome)| outcome.is_ok())
    }

    pub(super) fn start(&mut self, id: &WorkloadId, write: Write, store: &Store) -> Result<()> {
        let Some(wake) = self.wake.clone() else {
            let outcome = write.perform(store.disk());
            self.finished.insert(id.clone(), (write, outcome));
            return Ok(());
        };
        let disk = Arc::new(HostDisk::new(store.layout()));
        let ((sender, written), (succeeds, success)) = (oneshot::channel(), oneshot::channel());
        let its_disk = disk.clone();
        let thread = std::thread::Builder::new().spawn(move || {
            let outcome = write.perform(&*its_disk);
            let has_succeeded = outcome.is_ok();
            let _cancelled = (sender.send((write, outcome)), succeeds.send(has_succeeded));
        });
        let thread = Some(thread.context("cannot start a thread")?);
        // A failure waits for the next pass, or a failing disk would keep the loop spinning.
        let waking = task::spawn(async move {
            if success.await == Ok(true) {
                wake.notify_one();
            }
        });
        let writer = Writer { paused: Timer::default(), disk, thread, written, _waking: waking };
        self.running.insert(id.clone(), writer);
        Ok(())
    }

    /// Pauses the writes of these workloads, and lets all others go on.
    pub(super) fn pause(&mut self, can_wait: impl Fn(&WorkloadId) -> bool, now: Now) {
        for (id, Writer { paused, disk, .. }) in &mut self.running {
            let can_wait = can_wait(id);
            let paused_for = paused.run_while(can_wait, now);
            disk.set_paused(can_wait && paused_for < LONGEST_PAUSE);
        }
    }

    pub(super) fn take_finished(&mut self) -> BTreeMap<WorkloadId, Written> {
        let written = |(id, writer): (&WorkloadId, &mut Writer)| {
            Some((id.clone(), writer.written.try_recv().ok()?))
        };
        let mut finished = std::mem::take(&mut self.finished);
        finished.extend(self.running.iter_mut().filter_map(written));
        self.running.retain(|id, _| !finished.contains_key(id));
        finished
    }

    pub(super) fn cancel(&mut self, id: &WorkloadId) {
        self.running.remove(id);
        self.finished.remove(id);
    }
}

/// Nothing may be written once the lock is given up.
impl Drop for Writer {
    fn drop(&mut self) {
        self.disk.cancel();
        let _panicked = self.thread.take().map(JoinHandle::join);
    }
}
