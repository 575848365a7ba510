//! Gathers evidence that an essential workload's job is being done, on this node or another.

use std::rc::Rc;

use super::evidence::Latest;
use super::link::Link;
use super::{apiservers, lease};
use crate::model::{Draft, Evidence};
use crate::observe::task::{self, Task};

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
