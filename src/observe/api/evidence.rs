//! Gathers evidence that an essential workload's job is being done, on this node or another.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::link::Link;
use super::{apiservers, lease};
use crate::model::{Draft, Evidence};
use crate::observe::task::{self, Task};

pub(super) const POLL: Duration = Duration::from_secs(1);
pub(super) const DEADLINE: Duration = Duration::from_secs(3);

/// With how long after [`Evidence::after`] it still speaks of the present.
pub(super) type Latest = Cell<Option<(Evidence, Duration)>>;

pub(super) struct Gathering {
    latest: Rc<Latest>,
    _task: Task,
}

impl Gathering {
    pub(super) fn start(revision: Draft, link: Rc<Link>) -> Self {
        let latest = Rc::<Latest>::default();
        let slot = latest.clone();
        let task = task::spawn(async move {
            if revision.snapshot.role.has_lease() {
                lease::follow(&revision, &link, &slot).await;
            } else {
                apiservers::follow(&link, &slot).await;
            }
        });
        Self { latest, _task: task }
    }

    pub(super) fn fresh(&self) -> Option<Evidence> {
        let (evidence, lasts) = self.latest.get()?;
        (evidence.after.elapsed() < lasts).then_some(evidence)
    }
}
