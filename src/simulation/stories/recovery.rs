//! Power cuts and crashes.

use super::{master_with, one_of_several_masters, only_master};
use crate::model::DecisionKind::{Activated, Failed, HandedOver, HandingOver};
use crate::model::ServedBy;
use crate::simulation::clock::{MINUTE, SECOND};
use crate::simulation::schedule::Fault;
use crate::simulation::workloads::App::{Agent, Apiserver, Scheduler};
use crate::simulation::workloads::{Behaviour, Options};

#[test]
fn a_power_cut_takes_one_activation_and_one_handover() {
    let mut world = only_master();
    world.inject(Fault::PowerCut);
    world.until_rest();
    assert_eq!(world.decided(Apiserver), [Activated, HandingOver, HandedOver]);
    assert_eq!(world.status(Apiserver).served_by, ServedBy::Parent);
    assert_eq!(world.verdicts(Apiserver), ["proven"]);
}

#[test]
fn after_a_boot_the_apiservers_checkpoint_sits_out_its_parents_first_try() {
    let mut world = only_master();
    world.inject(Fault::PowerCut);
    world.until_state(Apiserver, "handingOver");
    let mut parents = world.node.runtime.sandboxes.iter().filter(|s| !s.is_checkpoint());
    let parent = parents.find(|sandbox| sandbox.template.app == Apiserver).unwrap();
    // The run before the cut was the first.
    assert_eq!(parent.main().unwrap().attempt, 2);
}

#[test]
fn a_second_cut_in_the_middle_of_the_handover_is_survived() {
    let mut world = only_master();
    world.inject(Fault::PowerCut);
    world.until_state(Apiserver, "handingOver");
    world.inject(Fault::PowerCut);
    world.until_rest();
    assert_eq!(
        world.decided(Apiserver),
        [Activated, HandingOver, Activated, HandingOver, HandedOver]
    );
}

#[test]
fn while_the_api_answers_a_reboot_needs_no_checkpoint() {
    let mut world = one_of_several_masters();
    world.inject(Fault::PowerCut);
    world.until_rest();
    assert!(world.decisions.is_empty());
}

#[test]
fn an_ordinary_restart_is_left_to_the_kubelet() {
    let mut world = only_master();
    world.inject(Fault::KillContainers(Agent));
    world.until_rest();
    assert_eq!(world.decided(Agent), []);
}

#[test]
fn a_parent_that_the_kubelet_does_not_start_is_stood_in_for() {
    let mut world = one_of_several_masters();
    world.inject(Fault::KubeletRestart(5 * MINUTE));
    world.inject(Fault::KillContainers(Agent));
    world.run_for(10 * SECOND);
    assert_eq!(world.state(Agent), "standby");
    world.run_for(25 * SECOND);
    assert_eq!(
        (world.state(Agent), world.reason(Agent)),
        ("standingIn", Some("ParentNotStarting"))
    );
    world.until_rest();
}

#[test]
fn an_api_that_will_not_list_pods_does_not_hold_up_activation() {
    let mut world = one_of_several_masters();
    world.inject(Fault::ListRefused(10 * MINUTE));
    world.inject(Fault::KubeletRestart(MINUTE));
    world.inject(Fault::KillContainers(Agent));
    world.run_for(5 * SECOND);
    assert_eq!(world.state(Agent), "standingIn");
}

#[test]
fn a_parent_that_only_the_kubelet_has_heard_of_gets_its_handover() {
    let mut world = one_of_several_masters();
    world.inject(Fault::ListRefused(10 * MINUTE));
    world.inject(Fault::HoldBackReplacement(Apiserver, 2 * MINUTE));
    world.inject(Fault::DeletePod(Apiserver));
    world.until_state(Apiserver, "standingIn");
    world.run_until(4 * MINUTE, "the handover", |world| world.count(Apiserver, HandedOver) == 1);
}

#[test]
fn a_kubelet_that_has_not_seen_the_api_restarts_nothing_so_the_checkpoint_does() {
    let mut world = only_master();
    world.inject(Fault::KubeletRestart(SECOND));
    world.inject(Fault::KillContainers(Apiserver));
    world.until_rest();
    assert_eq!(world.decided(Apiserver)[0], Activated);
}

#[test]
fn parents_left_failed_by_a_shutdown_are_replaced() {
    let mut world = only_master();
    let old = world.node.cluster.pod(Scheduler).unwrap().uid.clone();
    world.inject(Fault::Shutdown);
    world.until_rest();
    assert_ne!(world.node.cluster.pod(Scheduler).unwrap().uid, old);
    assert_eq!(world.verdicts(Scheduler), ["proven"]);
}

#[test]
fn a_parent_too_quick_to_react_to_is_stepped_aside_for_and_not_blamed() {
    let options = Options { binds_at_once: true, pulls_always: true, ..Options::default() };
    let mut world = master_with(Scheduler, options, false);
    world.inject(Fault::Rollout(Scheduler, Behaviour::Good));
    world.until_rest();
    assert!(world.journal().contains("is about to leave its back-off"));
    assert_eq!(world.count(Scheduler, Failed), 0);
}

#[test]
fn the_checkpoint_serves_on_while_init_containers_run() {
    let mut world = master_with(Apiserver, Options { has_init: true, ..Options::default() }, false);
    world.inject(Fault::PowerCut);
    world.until_state(Apiserver, "handingOver");
    let parent = world
        .node
        .runtime
        .sandboxes
        .iter()
        .find(|s| s.template.app == Apiserver && !s.is_checkpoint());
    assert!(parent.unwrap().pod.ready && parent.unwrap().pod.containers[0].exit().is_some());
}

#[test]
fn while_the_runtime_does_not_answer_nothing_is_decided() {
    let mut world = only_master();
    world.inject(Fault::RuntimeOutage(5 * MINUTE));
    world.inject(Fault::DeleteWorkload(Agent));
    world.run_for(4 * MINUTE);
    assert!(world.decisions.is_empty());
    world.until_rest();
}

#[test]
fn a_read_only_disk_shows_in_status_and_recovery_follows_it() {
    let mut world = only_master();
    world.inject(Fault::ReadOnlyDisk(2 * MINUTE));
    world.inject(Fault::DeletePod(Apiserver));
    world.run_for(MINUTE);
    assert_eq!(world.reason(Apiserver), Some("StoreFailed"));
    world.until_rest();
}

#[test]
fn a_damaged_revision_is_skipped_for_the_one_before() {
    let mut world = only_master();
    let earlier = world.assigned(Agent);
    world.inject(Fault::RotateKey(Agent));
    world.run_for(5 * SECOND);
    let newest = world.assigned(Agent);
    let files = world.disk.tree("/store".as_ref());
    let key = files
        .keys()
        .rfind(|path| path.ends_with("key") && path.to_string_lossy().contains(newest.as_str()));
    world.disk.damage(key.unwrap(), |bytes| bytes[0] ^= 1).unwrap();

    world.inject(Fault::EtcdOutage(MINUTE));
    world.inject(Fault::KubeletRestart(SECOND));
    world.inject(Fault::KillContainers(Agent));
    world.until_checkpoint_serves(Agent, &earlier);
    // The parent still uses it, so it is saved again.
    world.until_rest();
    assert_eq!(world.assigned(Agent), newest);
}

#[test]
fn a_new_leader_keeps_a_checkpoint_that_the_last_one_activated_and_never_recorded() {
    let mut world = only_master();
    let (id, before) =
        (world.node.cluster.set(Apiserver).template.workload(), world.of(Apiserver).clone());
    let good = world.assigned(Apiserver);
    world.inject(Fault::HoldBackReplacement(Apiserver, 10 * MINUTE));
    world.inject(Fault::DeletePod(Apiserver));
    world.until_checkpoint_serves(Apiserver, &good);
    world.run_for(MINUTE);
    world.leader.as_mut().unwrap().real.store.commit(&id, &before).unwrap();
    world.inject(Fault::LockHandover);
    world.stays_as_it_is(2);
}

#[test]
fn a_terminating_parent_counts_for_as_long_as_it_serves() {
    let mut world = one_of_several_masters();
    world.inject(Fault::KubeletRestart(MINUTE));
    world.inject(Fault::DeletePod(Apiserver));
    world.run_for(50 * SECOND);
    assert_eq!(
        (world.state(Apiserver), world.status(Apiserver).served_by),
        ("standby", ServedBy::Parent)
    );
    world.until_state(Apiserver, "standingIn");
}
