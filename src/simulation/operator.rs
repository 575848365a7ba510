//! What an operator reads in status, and does on its advice.

use super::clock::{MINUTE, SECOND};
use super::schedule::Fault;
use super::workloads::App;
use super::world::World;
use crate::model::Orders;
use crate::store::Store;

impl World {
    pub(super) fn reason(&self, app: App) -> Option<&str> {
        Some(&self.record(app)?.status.error.as_ref()?.reason)
    }

    pub(super) fn order(&mut self, amend: impl FnOnce(&mut Orders)) {
        Store::open_on(self.disk.clone(), super::leader::layout())
            .unwrap()
            .amend_orders(amend)
            .unwrap();
        self.nudge();
    }

    /// A scheduler that could not be checked may be why the checkpointer's pod stays away.
    pub(super) fn roll_back_if_not_checked(&mut self) {
        let good = self.record(App::Scheduler).and_then(|it| it.last_known_good()).cloned();
        let Some(good) = good.filter(|_| self.reason(App::Scheduler) == Some("NotChecked")) else {
            return;
        };
        let id = self.node.cluster.set(App::Scheduler).template.workload();
        self.order(|orders| _ = orders.pins.insert(id, good));
        self.run_until(20 * MINUTE, "the checkpointer's pod", |world| {
            world.node.cluster.pod(App::Checkpointer).is_some()
        });
        self.order(|orders| orders.pins.clear());
        // Only a new pod can clear the revision that was rolled back from.
        self.inject(Fault::DeletePod(App::Scheduler));
    }

    /// A master whose first scheduler replaces no pod has no way back. So that pod is deleted, and
    /// another master takes the Lease.
    pub(super) fn wait_until_parents_serve(&mut self) {
        let (patience, what) = (20 * MINUTE, "promise 5: every parent serving alone");
        let is_stuck = |world: &Self| {
            let record = world.record(App::Scheduler).filter(|_| world.node.has_peer);
            record.is_some_and(|it| it.last_known_good().is_none())
                && world.reason(App::Scheduler) == Some("RevisionFailed")
        };
        self.run_until(patience, what, |world| world.is_at_rest() || is_stuck(world));
        if is_stuck(self) {
            self.inject(Fault::DeletePod(App::Scheduler));
            self.node.peer_keeps_lease = true;
        }
        self.run_until(patience, what, Self::is_at_rest);
    }

    /// A Secret may be younger than the pod that has it, or seem so with the clock set back.
    pub(super) fn delete_pods_that_prove_nothing(&mut self) {
        for app in App::ALL {
            if self.record(app).is_some_and(|it| it.last_known_good().is_none()) {
                self.inject(Fault::DeletePod(app));
                self.run_for(SECOND);
                self.run_until(20 * MINUTE, "a new pod's proof", Self::is_at_rest);
            }
        }
    }
}
