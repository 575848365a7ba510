//! Which revision runs when the newest does not serve, and which is blamed.

use super::{master_with, only_master};
use crate::model::DecisionKind::{Failed, FellBack, VerdictWithdrawn};
use crate::simulation::clock::{MINUTE, SECOND};
use crate::simulation::leader::{HANDOVER_TIMEOUT, TRIAL};
use crate::simulation::schedule::Fault::{self, Rollout};
use crate::simulation::workloads::App::Apiserver;
use crate::simulation::workloads::Behaviour::{Exits, Good, Rejects};
use crate::simulation::workloads::Options;
use crate::simulation::world::World;

impl World {
    fn with_two_proven_revisions(mut self) -> Self {
        self.inject(Rollout(Apiserver, Good));
        self.until_rest();
        assert_eq!(self.verdicts(Apiserver), ["proven", "proven"]);
        self.decisions.clear();
        self
    }

    fn until_api_is_back(&mut self) {
        self.run_until(10 * MINUTE, "the API's return", World::api_answers);
    }

    fn rotate_and_retire_key(&mut self) {
        self.inject(Fault::RotateKey(Apiserver));
        self.run_for(2 * MINUTE);
        self.inject(Fault::RetireOldKeys);
        assert!(self.node.cluster.set(Apiserver).oldest_key > 0);
    }
}

#[test]
fn an_apiserver_that_rejects_its_clients_is_fallen_back_from_at_once() {
    let mut world = only_master();
    let good = world.assigned(Apiserver);
    world.inject(Rollout(Apiserver, Rejects));
    world.until_state(Apiserver, "handingOver");
    world.run_for(HANDOVER_TIMEOUT / 2);
    assert_eq!(world.state(Apiserver), "fellBack");
    world.until_checkpoint_serves(Apiserver, &good);
    assert!(world.journal().contains("rejects the checkpointer's credential"));
}

#[test]
fn a_bad_flag_goes_back_to_the_old_flags_with_the_reloaded_key() {
    let mut world = only_master();
    world.rotate_and_retire_key();
    let reloaded = world.assigned(Apiserver);
    world.inject(Rollout(Apiserver, Exits));
    world.until_state(Apiserver, "fellBack");
    assert_eq!(world.of(Apiserver).state.active(), Some(&reloaded));
    world.inject(Fault::PowerCut);
    world.until_checkpoint_serves(Apiserver, &reloaded);
    assert_eq!(world.verdicts(Apiserver).last(), Some(&"failed"));
}

#[test]
fn a_reloaded_key_outlasts_a_later_edit_that_ruins_it() {
    let mut world = only_master();
    world.rotate_and_retire_key();
    let reloaded = world.assigned(Apiserver);
    world.inject(Fault::RuinKey(Apiserver));
    world.run_for(MINUTE);
    world.inject(Fault::PowerCut);
    world.until_checkpoint_serves(Apiserver, &reloaded);
}

#[test]
fn a_failure_of_the_way_back_withdraws_no_verdict() {
    let mut world =
        master_with(Apiserver, Options { hides_etcd: true, ..Options::default() }, false);
    world.inject(Rollout(Apiserver, Exits));
    world.until_state(Apiserver, "fellBack");
    world.inject(Fault::EtcdOutage(5 * MINUTE));
    world.run_for(4 * MINUTE);
    assert_eq!(
        (world.verdicts(Apiserver)[1], world.count(Apiserver, VerdictWithdrawn)),
        ("failed", 0)
    );
}

#[test]
fn a_start_within_the_start_up_probes_budget_is_no_failure() {
    let slow = Options { is_slow: true, ..Options::default() };
    let mut world = master_with(Apiserver, slow, false).with_two_proven_revisions();
    world.inject(Fault::PowerCut);
    world.until_api_is_back();
    world.until_rest();
    assert_eq!(world.count(Apiserver, FellBack), 0);
}

#[test]
fn with_no_start_up_probe_each_round_doubles_the_time() {
    let mut world = only_master().with_two_proven_revisions();
    world.node.slowness = HANDOVER_TIMEOUT + 10 * SECOND;
    world.inject(Fault::PowerCut);
    world.until_api_is_back();
    world.until_rest();
    assert_eq!((world.count(Apiserver, FellBack), world.count(Apiserver, Failed)), (2, 0));
}

#[test]
fn while_etcd_is_away_the_newest_revision_waits() {
    let mut world = only_master().with_two_proven_revisions();
    world.inject(Fault::BootBeforeEtcd(10 * MINUTE));
    world.run_for(9 * MINUTE);
    assert_eq!(world.reason(Apiserver), Some("NotServing"));
    world.until_api_is_back();
    world.until_rest();
    assert_eq!((world.count(Apiserver, FellBack), world.count(Apiserver, Failed)), (0, 0));
}

#[test]
fn a_proven_revision_that_keeps_crashing_while_an_older_one_serves_has_failed() {
    // All but the first are ready between their crashes, and the last outlasts a trial each time.
    for life in [0, 8 * SECOND, TRIAL + 10 * SECOND] {
        let mut world = only_master().with_two_proven_revisions();
        let older = world.of(Apiserver).revisions[0].id.clone();
        world.node.spoilt = Some((world.node.cluster.set(Apiserver).template, life));
        world.until_checkpoint_serves(Apiserver, &older);
        world.run_for(30 * MINUTE);
        assert_eq!(world.state(Apiserver), "fellBack");
        assert_eq!(world.count(Apiserver, VerdictWithdrawn), 0);
        assert_eq!(world.verdicts(Apiserver), ["proven", "failed"]);
        assert_eq!(world.status(Apiserver).last_known_good, Some(older));
    }
}
