//! Gathers evidence that an essential workload's job is being done, on this node or another.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::health::Health;
use super::{apiservers, lease};
use crate::model::{Draft, Evidence};
use crate::observe::task::Task;

pub(super) const POLL: Duration = Duration::from_secs(1);
pub(super) const DEADLINE: Duration = Duration::from_secs(3);

/// With how long after [`Evidence::after`] it still speaks of the present.
pub(super) type Latest = Cell<Option<(Evidence, Duration)>>;

pub(super) struct Gathering {
    latest: Rc<Latest>,
    _task: Task,
}

impl Gathering {
    pub(super) fn start(revision: Draft, health: Rc<Health>) -> Self {
        let latest = Rc::<Latest>::default();
        let slot = latest.clone();
        let task = Task::spawn(async move {
            if revision.snapshot.role.has_lease() {
                lease::follow(&revision, &health, &slot).await;
            } else {
                apiservers::follow(&health, &slot).await;
            }
        });
        Self { latest, _task: task }
    }

    pub(super) fn fresh(&self) -> Option<Evidence> {
        let (evidence, lasts) = self.latest.get()?;
        (evidence.after.elapsed() < lasts).then_some(evidence)
    }
}
