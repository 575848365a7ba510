//! The design's rules one at a time, each as a short story.

mod choosing;
mod leaving;
mod letting_go;
mod orders;
mod own;
mod races;
mod recovery;
mod replacing;
mod rollouts;
mod sharing;
mod verdicts;

use super::clock::{MINUTE, SECOND};
use super::schedule::Fault;
use super::workloads::{App, Options};
use super::world::World;
use crate::model::{DecisionKind, Record, RevisionId, ServedBy, Status};

fn only_master() -> World {
    master_with(App::Agent, Options::default(), false)
}

fn one_of_several_masters() -> World {
    master_with(App::Agent, Options::default(), true)
}

fn master_with(app: App, options: Options, has_peer: bool) -> World {
    let mut all = [Options::default(); 4];
    all[app as usize] = options;
    let mut world = World::settled(1, all, has_peer);
    world.longest_idle = SECOND;
    world
}

impl World {
    fn of(&self, app: App) -> &Record {
        self.record(app).unwrap()
    }

    fn status(&self, app: App) -> &Status {
        &self.of(app).status
    }

    fn state(&self, app: App) -> &'static str {
        self.record(app).map_or("none", |record| record.state.name())
    }

    fn assigned(&self, app: App) -> RevisionId {
        self.status(app).assigned.clone().unwrap()
    }

    fn verdicts(&self, app: App) -> Vec<&'static str> {
        self.of(app).revisions.iter().map(crate::model::RevisionRecord::verdict).collect()
    }

    fn decided(&self, app: App) -> Vec<DecisionKind> {
        let about =
            self.decisions.iter().filter(|(_, decision)| App::of(&decision.workload) == app);
        about.map(|(_, decision)| decision.kind).collect()
    }

    fn count(&self, app: App, kind: DecisionKind) -> usize {
        self.decided(app).iter().filter(|decided| **decided == kind).count()
    }

    fn until_state(&mut self, app: App, state: &str) {
        self.run_until(10 * MINUTE, state, |world| world.state(app) == state);
    }

    fn until_checkpoint_serves(&mut self, app: App, revision: &RevisionId) {
        self.run_until(10 * MINUTE, "the checkpoint's serving", |world| {
            let status = world.record(app).map(|record| &record.status);
            world
                .node
                .runtime
                .running(app)
                .any(|(sandbox, process)| sandbox.is_checkpoint() && process.serves)
                && status.is_some_and(|s| {
                    (s.served_by, s.active.as_ref()) == (ServedBy::Checkpoint, Some(revision))
                })
        });
    }

    fn until_rest(&mut self) {
        self.run_for(SECOND);
        self.run_until(10 * MINUTE, "rest", World::is_at_rest);
    }

    fn stays_as_it_is(&mut self, minutes: u64) {
        let (changes, away) = (self.witness.manifest_changes, self.witness.api_away_for);
        self.run_for(minutes * MINUTE);
        assert_eq!((self.witness.manifest_changes, self.witness.api_away_for), (changes, away));
    }

    fn demote(&mut self) {
        self.inject(Fault::Label(false));
        self.nudge();
    }
}
