//! Writes and removes revisions on a thread for each workload, so that a large one holds up neither
//! a decision nor another's save.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{Notify, oneshot};

use crate::model::WorkloadId;
use crate::observe;
use crate::observe::task::{self, Task};
use crate::plan::Timer;
use crate::store::{HostDisk, Layout, Removal, Save};

/// A write must end even if the API never returns.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

pub(super) enum Write {
    Save(Box<Save>),
    Removal(Removal),
}

pub(super) type Written = (Write, Result<()>);

pub(super) struct Writers {
    layout: Layout,
    wake: Rc<Notify>,
    running: BTreeMap<WorkloadId, Writer>,
}

struct Writer {
    paused: Timer,
    disk: Arc<HostDisk>,
    thread: Option<JoinHandle<()>>,
    written: oneshot::Receiver<Written>,
    _waking: Task,
}

impl Writers {
    pub(super) fn new(layout: Layout, wake: Rc<Notify>) -> Self {
        Self { layout, wake, running: BTreeMap::new() }
    }

    /// Until [`Self::take_finished`] has given its write.
    pub(super) fn is_busy(&self, id: &WorkloadId) -> bool {
        self.running.contains_key(id)
    }

    pub(super) fn start(&mut self, id: &WorkloadId, write: Write) -> Result<()> {
        let disk = Arc::new(HostDisk::new(&self.layout));
        let ((sender, written), (succeeds, success)) = (oneshot::channel(), oneshot::channel());
        let (its_disk, wake) = (disk.clone(), self.wake.clone());
        let thread = std::thread::Builder::new().spawn(move || {
            let outcome = match &write {
                Write::Save(save) => save.perform(&*its_disk),
                Write::Removal(removal) => removal.perform(&*its_disk),
            };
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
    pub(super) fn pause(&mut self, can_wait: impl Fn(&WorkloadId) -> bool) {
        for (id, Writer { paused, disk, .. }) in &mut self.running {
            let can_wait = can_wait(id);
            let paused_for = paused.run_while(can_wait, observe::now());
            disk.set_paused(can_wait && paused_for < LONGEST_PAUSE);
        }
    }

    pub(super) fn take_finished(&mut self) -> BTreeMap<WorkloadId, Written> {
        let written = |(id, writer): (&WorkloadId, &mut Writer)| {
            Some((id.clone(), writer.written.try_recv().ok()?))
        };
        let finished: BTreeMap<_, _> = self.running.iter_mut().filter_map(written).collect();
        self.running.retain(|id, _| !finished.contains_key(id));
        finished
    }

    pub(super) fn cancel(&mut self, id: &WorkloadId) {
        self.running.remove(id);
    }
}

/// Nothing may be written once the lock is given up.
impl Drop for Writer {
    fn drop(&mut self) {
        self.disk.cancel();
        let _panicked = self.thread.take().map(JoinHandle::join);
    }
}
