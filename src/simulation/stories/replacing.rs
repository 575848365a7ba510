//! A scheduler or controller manager is proven by replacing the checkpointer's own pod.

use super::{master_with, one_of_several_masters, only_master};
use crate::model::DecisionKind::{Checking, Failed, Proven, VerdictWithdrawn, Warning};
use crate::simulation::clock::{MINUTE, SECOND};
use crate::simulation::schedule::Fault::{self, MoveLease, Rollout, Undo};
use crate::simulation::workloads::App::{Checkpointer, Scheduler};
use crate::simulation::workloads::Behaviour::{Good, Idles, NoImage};
use crate::simulation::workloads::Options;
use crate::simulation::world::World;

impl World {
    fn own_pod(&self) -> Option<String> {
        self.node.cluster.pod(Checkpointer).map(|pod| pod.uid.clone())
    }

    fn falls_back_and_is_undone(&mut self, good: &crate::model::RevisionId) {
        self.run_until(10 * MINUTE, "its failure", |world| world.count(Scheduler, Failed) == 1);
        self.until_checkpoint_serves(Scheduler, good);
        self.inject(Undo(Scheduler));
        self.until_rest();
        assert_eq!(self.assigned(Scheduler), *good);
    }
}

#[test]
fn a_good_revision_costs_one_replacement() {
    let mut world = only_master();
    let before = world.own_pod();
    world.inject(Rollout(Scheduler, Good));
    world.until_rest();
    assert_eq!(world.verdicts(Scheduler), ["proven", "proven"]);
    assert_ne!(world.own_pod(), before);
    world.inject(Fault::PowerCut);
    world.until_rest();
    assert_eq!(world.count(Scheduler, Checking), 1);
}

#[test]
fn one_that_replaces_no_pod_is_fallen_back_from_so_that_the_undo_works() {
    for on_pod_network in [false, true] {
        let options = Options { on_pod_network, ..Options::default() };
        let mut world = master_with(Scheduler, options, false);
        let good = world.assigned(Scheduler);
        world.inject(Rollout(Scheduler, Idles));
        world.falls_back_and_is_undone(&good);
        assert_eq!(world.count(Scheduler, Proven), 0);
    }
}

#[test]
fn its_retry_withdraws_no_verdict_and_ends_in_a_fall_back() {
    let mut world = only_master();
    world.inject(Rollout(Scheduler, Idles));
    world.run_for(20 * MINUTE);
    assert_eq!((world.state(Scheduler), world.count(Scheduler, Checking)), ("fellBack", 2));
    assert_eq!(world.count(Scheduler, VerdictWithdrawn), 0);
    assert!(world.own_pod().is_some());
}

#[test]
fn after_a_shutdown_its_checkpoint_is_judged_by_the_pod_that_is_missing() {
    let mut world = only_master();
    let good = world.assigned(Scheduler);
    world.inject(Rollout(Scheduler, Idles));
    world.run_until(MINUTE, "its save", |world| world.assigned(Scheduler) != good);
    world.inject(Fault::Shutdown);
    world.falls_back_and_is_undone(&good);
}

#[test]
fn a_standby_has_not_failed_and_is_checked_when_it_gets_the_lease() {
    let mut world = one_of_several_masters();
    let (good, own_pod) = (world.assigned(Scheduler), world.own_pod());
    world.inject(MoveLease);
    world.inject(Rollout(Scheduler, Idles));
    world.until_rest();
    world.stays_as_it_is(30);
    assert_eq!((world.verdicts(Scheduler), world.own_pod()), (vec!["proven", "proven"], own_pod));
    world.inject(MoveLease);
    world.falls_back_and_is_undone(&good);
}

#[test]
fn a_deletion_that_is_refused_leaves_the_probes_to_judge_with_a_warning() {
    let mut world = only_master();
    world.node.refuses_deletion = true;
    world.inject(Rollout(Scheduler, Good));
    world.until_rest();
    assert_eq!(world.verdicts(Scheduler), ["proven", "proven"]);
    assert_eq!(world.count(Scheduler, Warning), 1);
}

#[test]
fn a_pod_that_was_missing_long_before_the_rollout_is_no_evidence() {
    let mut world = only_master();
    world.inject(Fault::DeleteWorkload(Checkpointer));
    world.run_for(2 * MINUTE);
    world.inject(Rollout(Scheduler, Good));
    world.run_for(10 * MINUTE);
    assert_eq!(world.verdicts(Scheduler), ["proven", "unproven"]);
    assert_eq!(world.reason(Scheduler), Some("NotChecked"));
    world.node.cluster.edit(Checkpointer).exists = true;
    world.until_rest();
    assert_eq!(world.verdicts(Scheduler), ["proven", "proven"]);
}

#[test]
fn one_that_idles_and_could_not_be_checked_is_mended_as_status_advises() {
    let mut world = only_master();
    world.inject(Fault::DeleteWorkload(Checkpointer));
    world.run_for(2 * MINUTE);
    world.inject(Rollout(Scheduler, Idles));
    world.run_for(2 * MINUTE);
    world.node.cluster.edit(Checkpointer).exists = true;
    world.run_for(10 * MINUTE);
    assert_eq!((world.own_pod(), world.reason(Scheduler)), (None, Some("NotChecked")));
    world.roll_back_if_not_checked();
    world.inject(Undo(Scheduler));
    world.until_rest();
    assert_eq!(world.count(Scheduler, Proven), 0);
}

#[test]
fn a_standby_keeps_the_last_revision_that_replaced_a_pod() {
    let mut world = one_of_several_masters();
    let good = world.assigned(Scheduler);
    world.inject(MoveLease);
    for _ in 0..3 {
        world.inject(Rollout(Scheduler, Idles));
        world.until_rest();
    }
    world.inject(MoveLease);
    world.until_checkpoint_serves(Scheduler, &good);
}

#[test]
fn a_check_that_fails_does_not_look_like_an_uninstall() {
    let mut world = only_master();
    world.inject(Rollout(Scheduler, Idles));
    world.run_until(10 * MINUTE, "an error", |world| world.reason(Checkpointer).is_some());
    assert_eq!(world.reason(Checkpointer), Some("ReplacementMissing"));
}

#[test]
fn a_standby_that_was_wrongly_blamed_is_cleared_by_a_new_pod() {
    let mut world = one_of_several_masters();
    world.inject(Fault::HoldBackReplacement(Checkpointer, 4 * MINUTE));
    world.inject(Rollout(Scheduler, Good));
    world.until_state(Scheduler, "fellBack");
    world.inject(MoveLease);
    world.run_for(10 * MINUTE);
    assert_eq!(world.reason(Scheduler), Some("RevisionFailed"));
    world.inject(Fault::DeletePod(Scheduler));
    world.until_rest();
}

#[test]
fn a_verdict_is_withdrawn_once_the_revision_replaces_a_pod() {
    let mut world = only_master();
    world.inject(Fault::HoldBackReplacement(Checkpointer, 4 * MINUTE));
    world.inject(Rollout(Scheduler, Good));
    world.until_state(Scheduler, "fellBack");
    // Its retry comes after five minutes, and then waits out the kubelet's longest back-off.
    world.run_for(10 * MINUTE);
    world.until_rest();
    assert_eq!(world.count(Scheduler, VerdictWithdrawn), 1);
}

#[test]
fn a_pod_that_another_master_replaces_unseen_proves_nothing() {
    let mut world = one_of_several_masters();
    world.inject(Rollout(Scheduler, Idles));
    world.run_until(10 * MINUTE, "its check", |world| world.own_pod().is_none());
    world.run_for(10 * SECOND);
    world.inject(Fault::RuntimeOutage(10 * SECOND));
    world.nudge();
    world.inject(MoveLease);
    world.until_rest();
    assert!(world.of(Scheduler).assigned().unwrap().needs_replacement_check);
}

#[test]
fn a_checkpoint_is_checked_beside_a_parent_that_never_gets_past_its_init_container() {
    let options = Options { has_init: true, shares_port: true, surges: true, ..Options::default() };
    let mut world = master_with(Scheduler, options, true);
    let good = world.assigned(Scheduler);
    world.inject(Rollout(Scheduler, Idles));
    world.run_until(MINUTE, "its save", |world| world.assigned(Scheduler) != good);
    world.inject(Fault::Shutdown);
    world.inject(Rollout(Scheduler, NoImage));
    world.run_until(10 * MINUTE, "its check", |world| world.count(Scheduler, Checking) == 1);
    world.falls_back_and_is_undone(&good);
}

#[test]
fn a_crash_in_a_surge_is_withdrawn_by_a_trial_though_the_check_must_wait() {
    let options = Options { shares_port: true, surges: true, ..Options::default() };
    let mut world = master_with(Scheduler, options, false);
    world.inject(Fault::RuinKey(Scheduler));
    world.inject(Rollout(Scheduler, Good));
    world.run_for(20 * MINUTE);
    // The kubelet's next try still has the ruined key, and the one after it the new one.
    world.run_until(10 * MINUTE, "a try", |world| {
        world.node.runtime.running(Scheduler).count() == 2
    });
    world.run_for(5 * MINUTE - 20 * SECOND);
    world.inject(Undo(Scheduler));
    world.run_for(10 * MINUTE);
    world.until_rest();
    assert_eq!(world.count(Scheduler, VerdictWithdrawn), 1);
}

#[test]
fn revisions_that_come_while_the_pod_is_missing_are_checked_in_their_turn() {
    let mut world = only_master();
    let good = world.assigned(Scheduler);
    world.inject(Rollout(Scheduler, Idles));
    world.run_until(10 * MINUTE, "its check", |world| world.own_pod().is_none());
    world.inject(Fault::RotateKey(Scheduler));
    world.run_until(10 * MINUTE, "its failure", |world| world.count(Scheduler, Failed) == 1);
    world.run_for(10 * SECOND);
    world.inject(Fault::RotateKey(Scheduler));
    world.run_for(SECOND);
    world.inject(Fault::Shutdown);
    world.until_checkpoint_serves(Scheduler, &good);
}
