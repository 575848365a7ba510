//! Safe is shown, not assumed: whenever the verdict says so, a copy of the world loses power and must
//! come back.

use super::clock::MINUTE;
use super::workloads::App;
use super::world::World;
use crate::model::{Credentials, Record, revisions_at_boot};
use crate::plan::{Daemon, Facts, Verdict};

impl World {
    /// Why it is not safe, as `status` would say after the last pass.
    pub(super) fn unsafe_reasons(&self) -> Vec<String> {
        let Some(leader) = &self.leader else { return vec!["NoDaemon".to_owned()] };
        let (real, progress) = (&leader.real, leader.real.progress());
        let read_only =
            self.node.outages.disk.map(|_| crate::store::fault(&anyhow::anyhow!("read-only")));
        let verdict = Verdict::of(&Facts {
            records: real.store.records(),
            disk: real.store.on_disk(),
            runtime: leader.watches.running.as_deref().ok_or("it is down"),
            images: &leader.watches.images,
            holds: &[],
            credentials: &Credentials {
                read: revisions_at_boot(real.store.records()),
                ..<_>::default()
            },
            disk_fault: read_only.as_ref(),
            daemon: Daemon::Answers(&progress),
            now: self.node.clock.for_plan(),
        });
        verdict.reasons.into_iter().map(|finding| finding.reason).collect()
    }

    /// Once for each state of the disk, the cluster, the runtime and the images.
    pub(super) fn check_verdict(&mut self) {
        let node = &self.node;
        let state = [
            self.disk.writes(),
            node.cluster.version,
            node.runtime.version,
            node.lost_images.len() as u64,
        ];
        let is_chosen = |one_in| state.iter().sum::<u64>().is_multiple_of(one_in);
        let is_due = self.checks_one_verdict_in.is_some_and(is_chosen);
        if is_due && self.last_safe != Some(state) && self.unsafe_reasons().is_empty() {
            self.last_safe = Some(state);
            self.assert_survives_reboot();
        }
    }

    /// The model's kubelet does not run those.
    fn has_foreign_manifest(&self, app: App) -> bool {
        let mut foreign =
            self.leader.iter().flat_map(|leader| &leader.real.store.on_disk().foreign);
        foreign.any(|manifest| manifest.component.is_some_and(|it| it.name() == app.name()))
    }

    /// With another master, what this one has let go need not return.
    pub(super) fn assert_survives_reboot(&self) {
        let is_needed =
            |app| !self.node.has_peer || self.record(app).is_some_and(Record::is_in_service);
        let is_needed = |app| is_needed(app) && !self.has_foreign_manifest(app);
        let needed: Vec<_> =
            [App::Apiserver, App::Scheduler].into_iter().filter(|app| is_needed(*app)).collect();
        let is_back = |copy: &World| {
            let is_let_go =
                |app| copy.node.has_peer && copy.record(app).is_some_and(|r| !r.is_in_service());
            let works = |app| {
                copy.node.runtime.answers(app)
                    && (app != App::Scheduler || copy.node.replaces_pods() || !copy.api_answers())
            };
            needed.iter().all(|app| works(*app) || is_let_go(*app))
        };
        self.copy_without_power().run_until(
            10 * MINUTE,
            "promise 13: a safe node's return",
            is_back,
        );
    }
}
