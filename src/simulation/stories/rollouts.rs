//! Proving, failing and falling back.

use super::{master_with, one_of_several_masters, only_master};
use crate::model::DecisionKind::{
    Activated, Failed, FellBack, HandedOver, HandingOver, Proven, Saved, Stopped,
};
use crate::simulation::clock::{MINUTE, SECOND};
use crate::simulation::leader::{GRACE, HANDOVER_TIMEOUT, TRIAL};
use crate::simulation::schedule::Fault::{self, Rollout};
use crate::simulation::workloads::App::{Agent, Apiserver, Scheduler};
use crate::simulation::workloads::Behaviour::{Exits, Good, Hangs, NoImage};
use crate::simulation::workloads::Options;

#[test]
fn a_good_rollout_is_proven_only_after_the_trial_period() {
    let mut world = only_master();
    let old = world.assigned(Apiserver);
    world.inject(Rollout(Apiserver, Good));
    world.run_until(5 * MINUTE, "the handover", |world| world.count(Apiserver, HandedOver) == 1);
    world.run_for(TRIAL - 2 * SECOND);
    assert_eq!(world.status(Apiserver).last_known_good, Some(old));
    world.until_rest();
    assert_eq!(world.status(Apiserver).last_known_good, Some(world.assigned(Apiserver)));
    assert_eq!(world.decided(Apiserver), [Activated, Saved, HandingOver, HandedOver, Proven]);
    assert!(world.journal().contains("is about to start"));
    assert_eq!(world.of(Apiserver).parents.len(), 1);
}

#[test]
fn a_bad_flag_falls_back_and_is_retried_once_until_it_is_undone() {
    let mut world = only_master();
    let good = world.assigned(Apiserver);
    world.inject(Rollout(Apiserver, Exits));
    world.until_state(Apiserver, "fellBack");
    world.until_checkpoint_serves(Apiserver, &good);
    assert_eq!(
        (world.verdicts(Apiserver), world.reason(Apiserver)),
        (vec!["proven", "failed"], Some("RevisionFailed"))
    );
    let message = &world.status(Apiserver).error.as_ref().unwrap().message;
    assert!(message.contains("container main exited with code 1"), "{message}");
    world.stays_as_it_is(4);
    world.run_for(10 * MINUTE);
    assert_eq!((world.count(Apiserver, FellBack), world.state(Apiserver)), (2, "fellBack"));
    world.stays_as_it_is(30);

    world.inject(Fault::Undo(Apiserver));
    world.until_rest();
    assert_eq!((world.assigned(Apiserver), world.verdicts(Apiserver)), (good, vec!["proven"]));
}

#[test]
fn for_an_image_that_cannot_be_pulled_the_checkpoint_never_steps_aside() {
    let mut world = only_master();
    world.inject(Rollout(Apiserver, NoImage));
    world.run_for(10 * MINUTE);
    assert_eq!(
        (world.decided(Apiserver), world.reason(Apiserver)),
        (vec![Activated, Saved], Some("ImageMissing"))
    );
    world.inject(Fault::Undo(Apiserver));
    world.until_rest();
}

#[test]
fn a_parent_that_holds_the_port_and_never_serves_is_stopped_after_the_timeout() {
    let mut world = only_master();
    let good = world.assigned(Apiserver);
    world.inject(Rollout(Apiserver, Hangs));
    world.until_state(Apiserver, "handingOver");
    world.run_for(HANDOVER_TIMEOUT - 2 * SECOND);
    assert_eq!(world.state(Apiserver), "handingOver");
    world.until_checkpoint_serves(Apiserver, &good);
    assert_eq!(
        world.decided(Apiserver)[..6],
        [Activated, Saved, HandingOver, Failed, FellBack, Stopped]
    );
    assert!(world.journal().contains("its port is free"));
    assert_eq!(world.verdicts(Apiserver), ["proven", "failed"]);
    world.run_for(2 * MINUTE);
    world.stays_as_it_is(2);
}

#[test]
fn a_failed_parent_with_a_shared_port_is_stopped_whenever_it_runs() {
    let mut world =
        master_with(Apiserver, Options { shares_port: true, ..Options::default() }, false);
    world.inject(Rollout(Apiserver, Hangs));
    world.until_state(Apiserver, "fellBack");
    world.run_for(2 * MINUTE);
    assert!(world.count(Apiserver, Stopped) > 2);
    assert_eq!(world.state(Apiserver), "fellBack");
}

#[test]
fn a_failed_parent_off_the_hosts_network_is_in_nobodys_way() {
    let mut world =
        master_with(Agent, Options { on_pod_network: true, ..Options::default() }, false);
    let good = world.assigned(Agent);
    world.inject(Rollout(Agent, Hangs));
    world.until_checkpoint_serves(Agent, &good);
    assert_eq!((world.state(Agent), world.count(Agent, Stopped)), ("fellBack", 0));
}

#[test]
fn after_a_bad_rollout_and_a_power_cut_the_last_known_good_serves() {
    for behaviour in [Exits, NoImage] {
        let mut world = only_master();
        let good = world.assigned(Apiserver);
        world.inject(Rollout(Apiserver, behaviour));
        world.run_for(MINUTE);
        let failures = world.count(Apiserver, Failed);
        world.inject(Fault::PowerCut);
        world.until_checkpoint_serves(Apiserver, &good);
        world.run_for(MINUTE);
        world.stays_as_it_is(2);
        assert_eq!(world.count(Apiserver, Failed), failures);
    }
}

#[test]
fn a_ruined_key_is_saved_proves_nothing_and_fails_at_the_next_boot() {
    let mut world = only_master();
    let good = world.assigned(Apiserver);
    world.inject(Fault::RuinKey(Apiserver));
    world.run_for(10 * MINUTE);
    assert_eq!(world.verdicts(Apiserver), ["proven", "unproven"]);
    assert_eq!(world.status(Apiserver).active, Some(good.clone()));

    world.inject(Fault::PowerCut);
    world.until_state(Apiserver, "fellBack");
    world.until_checkpoint_serves(Apiserver, &good);
    assert_eq!(world.verdicts(Apiserver), ["proven", "failed"]);
}

#[test]
fn a_restart_proves_a_changed_key_only_once_the_kubelet_must_have_refreshed_it() {
    let mut world = one_of_several_masters();
    world.inject(Fault::RotateKey(Agent));
    world.run_for(10 * SECOND);
    world.inject(Fault::KillContainers(Agent));
    world.run_for(3 * MINUTE);
    assert_eq!(world.verdicts(Agent), ["proven", "unproven"]);
    world.inject(Fault::KillContainers(Agent));
    world.run_for(MINUTE);
    assert_eq!(world.verdicts(Agent), ["proven", "proven"]);
}

#[test]
fn a_checkpoint_proves_its_own_revision() {
    let mut world = one_of_several_masters();
    world.inject(Fault::RotateKey(Scheduler));
    world.run_for(SECOND);
    world.inject(Fault::HoldBackReplacement(Scheduler, 10 * MINUTE));
    world.inject(Fault::DeletePod(Scheduler));
    world.run_for(MINUTE);
    assert_eq!(
        (world.state(Scheduler), world.verdicts(Scheduler)),
        ("standingIn", vec!["proven", "proven"])
    );
}

#[test]
fn an_etcd_outage_leaves_no_revision_blamed() {
    for hides_etcd in [false, true] {
        let mut world = master_with(Apiserver, Options { hides_etcd, ..Options::default() }, false);
        world.inject(Rollout(Apiserver, Good));
        world.until_state(Apiserver, "handingOver");
        world.inject(Fault::EtcdOutage(6 * HANDOVER_TIMEOUT));
        world.run_for(5 * HANDOVER_TIMEOUT);
        assert_eq!(world.reason(Apiserver), Some("NotServing"));
        assert_eq!(world.count(Apiserver, Failed) > 0, hides_etcd);
        world.until_rest();
        assert_eq!(world.verdicts(Apiserver), ["proven", "proven"]);
    }
}

#[test]
fn while_the_api_is_away_only_the_apiserver_is_judged() {
    let mut world = only_master();
    world.inject(Rollout(Scheduler, Good));
    world.run_until(MINUTE, "the handover", |world| world.count(Scheduler, HandedOver) == 1);
    world.inject(Fault::EtcdOutage(5 * MINUTE));
    world.until_rest();
    assert_eq!((world.count(Scheduler, Failed), world.count(Scheduler, FellBack)), (0, 0));
}

#[test]
fn a_replacement_that_is_held_back_is_waited_for() {
    for app in [Apiserver, Scheduler] {
        let mut world = only_master();
        let good = world.assigned(app);
        world.inject(Fault::HoldBackReplacement(app, 15 * GRACE));
        world.inject(Fault::DeletePod(app));
        world.until_checkpoint_serves(app, &good);
        world.stays_as_it_is(10 * GRACE / MINUTE);
        assert_eq!(world.reason(app), Some("ReplacementMissing"));
        world.until_rest();
    }
}

#[test]
fn after_a_bad_scheduler_rollout_pods_are_still_made_so_the_undo_works() {
    let mut world = only_master();
    world.inject(Rollout(Scheduler, Exits));
    world.until_state(Scheduler, "fellBack");
    world.inject(Fault::Undo(Scheduler));
    world.until_rest();
    assert_eq!(world.witness.api_away_for, 0);
}

#[test]
fn the_way_back_the_one_before_and_the_newest_edits_are_kept() {
    let mut world = one_of_several_masters();
    let mut proven = Vec::new();
    for _ in 0..3 {
        world.inject(Rollout(Agent, Good));
        world.until_rest();
        proven.push(world.assigned(Agent));
    }
    let mut edits = Vec::new();
    for _ in 0..6 {
        world.inject(Fault::RotateKey(Agent));
        world.run_for(SECOND);
        edits.push(world.assigned(Agent));
    }
    let kept: Vec<_> = world.of(Agent).revisions.iter().map(|entry| entry.id.clone()).collect();
    assert_eq!(kept, [&proven[1..], &edits[3..]].concat());
    let stored = &world.leader.as_ref().unwrap().real.store.on_disk().revisions;
    assert_eq!(stored[&world.node.cluster.set(Agent).template.workload()].len(), 5);
}

#[test]
fn a_passing_fault_overlays_the_standing_error_and_does_not_erase_it() {
    let mut world = one_of_several_masters();
    let image = world.node.cluster.set(Agent).template.image();
    world.inject(Rollout(Agent, Exits));
    world.until_state(Agent, "fellBack");
    world.run_for(10 * SECOND);
    let before = world.status(Agent).clone();

    world.node.lost_images.insert(image);
    world.nudge();
    assert_eq!(world.reason(Agent), Some("ImageMissing"));
    world.node.lost_images.clear();
    world.nudge();
    let after = world.status(Agent);
    assert_eq!(after.error, before.error);
    assert!(after.since.error > before.since.error);
    assert_eq!(
        (after.since.active, after.since.assigned),
        (before.since.active, before.since.assigned)
    );
}

#[test]
fn a_way_back_without_its_image_is_passed_over() {
    let mut world = one_of_several_masters();
    let older = world.assigned(Scheduler);
    world.inject(Rollout(Scheduler, Good));
    world.until_rest();
    world.node.lost_images.insert(world.node.cluster.set(Scheduler).template.image());
    world.inject(Rollout(Scheduler, Exits));
    world.until_state(Scheduler, "fellBack");
    world.until_checkpoint_serves(Scheduler, &older);
    assert_eq!(
        (world.count(Scheduler, FellBack), world.reason(Scheduler)),
        (1, Some("ImageMissing"))
    );
}

#[test]
fn idling_without_the_api_proves_nothing() {
    let mut world = only_master();
    world.inject(Rollout(Agent, Good));
    world.run_for(TRIAL / 2);
    world.inject(Fault::EtcdOutage(3 * TRIAL));
    world.run_for(3 * TRIAL);
    assert_eq!(world.verdicts(Agent), ["proven", "unproven"]);
    world.until_rest();
}

#[test]
fn a_companion_container_that_starts_is_no_sign_while_the_other_has_no_image() {
    let mut world =
        master_with(Apiserver, Options { has_companion: true, ..Options::default() }, false);
    world.inject(Rollout(Apiserver, NoImage));
    world.run_for(10 * MINUTE);
    assert!(
        world
            .node
            .runtime
            .sandboxes
            .iter()
            .any(|s| !s.is_checkpoint() && s.template.app == Apiserver && s.pod.is_alive())
    );
    assert_eq!(world.decided(Apiserver), [Activated, Saved]);
}

#[test]
fn a_proven_revision_that_has_just_served_is_not_blamed_for_its_parent() {
    let mut world = only_master();
    world.inject(Rollout(Apiserver, Good));
    world.until_rest();
    let good = world.assigned(Apiserver);
    world.inject(Fault::HoldBackReplacement(Apiserver, MINUTE));
    world.inject(Fault::DeletePod(Apiserver));
    world.until_state(Apiserver, "handingOver");
    for _ in 0..3 {
        world.run_for(2 * SECOND);
        let parents = world
            .node
            .runtime
            .sandboxes
            .iter_mut()
            .filter(|s| s.template.app == Apiserver && !s.is_checkpoint());
        parents.for_each(|parent| parent.exit(1, &world.node.clock));
        world.node.runtime.version += 1;
    }
    world.until_checkpoint_serves(Apiserver, &good);
    assert_eq!(
        (world.verdicts(Apiserver), world.reason(Apiserver)),
        (vec!["proven", "proven"], Some("ParentFailed"))
    );
}

#[test]
fn the_ways_back_are_the_proven_from_the_newest_then_the_unjudged_from_the_oldest() {
    let mut record = crate::model::Record::default();
    let verdicts =
        [(false, false), (true, false), (true, true), (false, true), (true, false), (false, false)];
    for (digit, (proven, failed)) in verdicts.into_iter().enumerate() {
        record.assign(&digit.to_string().repeat(10).try_into().unwrap(), <_>::default());
        let entry = record.revisions.last_mut().unwrap();
        entry.proven = proven;
        entry.failure =
            failed.then(|| crate::model::Failure { why: String::new(), confirmed: true });
    }
    assert_eq!(record.ways_back().map(|id| &id.as_str()[..1]).collect::<String>(), "4105");
}

#[test]
fn an_apiserver_whose_revision_has_failed_gets_only_its_quick_tries_even_if_they_overlap() {
    let options = Options { binds_at_once: true, pulls_always: true, ..Options::default() };
    let mut world = master_with(Apiserver, options, false);
    world.inject(Fault::RuinKey(Apiserver));
    world.run_for(SECOND);
    world.inject(Fault::PowerCut);
    world.until_state(Apiserver, "fellBack");
    assert!(!world.journal().contains("is about to leave its back-off"));
}

#[test]
fn a_way_back_whose_manifest_cannot_be_written_is_not_judged() {
    let mut world = only_master();
    let good = world.assigned(Apiserver);
    world.inject(Rollout(Apiserver, Hangs));
    world.until_state(Apiserver, "handingOver");
    world.inject(Fault::ReadOnlyDisk(4 * HANDOVER_TIMEOUT));
    world.run_for(3 * HANDOVER_TIMEOUT);
    assert_eq!((world.state(Apiserver), world.count(Apiserver, FellBack)), ("fellBack", 1));
    world.until_checkpoint_serves(Apiserver, &good);
    assert_eq!(world.verdicts(Apiserver), ["proven", "failed"]);
}

#[test]
fn a_new_pod_is_proven_though_its_secret_is_dated_in_the_future() {
    let mut world = only_master();
    world.inject(Fault::RotateKey(Agent));
    world.inject(Fault::ClockJump(-3600));
    world.inject(Rollout(Agent, Good));
    world.until_rest();
    assert_eq!(world.status(Agent).last_known_good, Some(world.assigned(Agent)));
}

#[test]
fn an_edit_after_the_clock_was_set_back_does_not_pass_for_older_than_the_pod() {
    let mut world = master_with(Agent, Options { has_init: true, ..Options::default() }, false);
    world.inject(Rollout(Agent, Good));
    world.run_until(MINUTE, "the sandbox", |world| {
        world.node.runtime.sandboxes.iter().any(|sandbox| sandbox.template.version == 1)
    });
    world.inject(Fault::ClockJump(-10));
    world.inject(Fault::RuinKey(Agent));
    world.run_for(3 * TRIAL);
    assert_eq!(world.verdicts(Agent), ["proven", "unproven", "unproven"]);
}

#[test]
fn a_hung_apiserver_that_was_never_saved_gives_way_once_there_is_a_way_back() {
    let mut world = only_master();
    let good = world.assigned(Apiserver);
    world.inject(Fault::SilentWatch(10 * MINUTE));
    world.inject(Rollout(Apiserver, Hangs));
    world.run_until(5 * MINUTE, "the handover", |world| world.state(Apiserver) == "handingOver");
    world.node.lost_images.insert(world.first_cluster.set(Apiserver).template.image());
    world.until_state(Apiserver, "standby");
    assert_eq!(world.verdicts(Apiserver), ["proven"]);
    world.node.lost_images.clear();
    world.until_checkpoint_serves(Apiserver, &good);
}
