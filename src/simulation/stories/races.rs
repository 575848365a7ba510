//! The timing of a handover.

use super::{master_with, only_master};
use crate::model::DecisionKind::{Activated, HandedOver, HandingOver, Saved};
use crate::plan::Poll;
use crate::simulation::clock::{MINUTE, SECOND};
use crate::simulation::leader::HANDOVER_TIMEOUT;
use crate::simulation::schedule::Fault::{self, Rollout};
use crate::simulation::workloads::App::{Apiserver, Scheduler};
use crate::simulation::workloads::Behaviour::{Good, Hangs, NoImage};
use crate::simulation::workloads::Options;
use crate::simulation::world::World;

fn poll(world: &World) -> Poll {
    world.leader.as_ref().unwrap().real.deadlines.poll().unwrap().0
}

#[test]
fn the_runtime_is_polled_fast_only_while_a_race_is_near() {
    let mut world = only_master();
    world.inject(Rollout(Apiserver, NoImage));
    world.run_for(2 * MINUTE);
    assert_eq!((world.state(Apiserver), poll(&world)), ("standingIn", Poll::Change));

    world.inject(Rollout(Apiserver, Hangs));
    world.until_state(Apiserver, "handingOver");
    world.run_for(2 * SECOND);
    assert_eq!(poll(&world), Poll::PortRace);
    world.run_for(4 * SECOND);
    assert_eq!((world.state(Apiserver), poll(&world)), ("handingOver", Poll::Change));
}

#[test]
fn after_a_boot_the_race_is_near_as_soon_as_the_api_answers() {
    let mut world = only_master();
    world.inject(Fault::PowerCut);
    world.until_state(Apiserver, "standingIn");
    world.run_for(SECOND);
    assert_eq!(poll(&world), Poll::Change);
    world.run_until(MINUTE, "the API's return", World::api_answers);
    world.run_for(100);
    assert_eq!(poll(&world), Poll::PortRace);
}

#[test]
fn a_runtime_that_does_not_answer_is_soon_asked_again() {
    let mut world = only_master();
    world.inject(Fault::RuntimeOutage(MINUTE));
    world.run_for(10 * SECOND);
    assert_eq!(poll(&world), Poll::Change);
}

#[test]
fn after_a_false_start_the_checkpoint_returns_as_a_new_pod() {
    let mut world = only_master();
    world.inject(Rollout(Apiserver, Good));
    world.until_state(Apiserver, "handingOver");
    let activation = world.of(Apiserver).activation;
    world.inject(Fault::KubeletRestart(MINUTE));
    world.run_for(4 * SECOND);
    assert_eq!(world.state(Apiserver), "handingOver");
    world.run_for(3 * SECOND);
    assert_eq!(world.decided(Apiserver), [Activated, Saved, HandingOver, Activated]);
    assert_eq!(world.of(Apiserver).activation, activation + 1);
}

#[test]
fn a_try_that_a_back_off_foretells_is_waited_for_longer() {
    let quick = Options { binds_at_once: true, pulls_always: true, ..Options::default() };
    let mut world = master_with(Scheduler, quick, false);
    world.inject(Rollout(Scheduler, Good));
    world.run_until(5 * MINUTE, "a foretold try", |w| w.journal().contains("leave its back-off"));
    world.inject(Fault::KubeletRestart(MINUTE));
    world.run_for(18 * SECOND);
    assert_eq!(world.state(Scheduler), "handingOver");
    world.run_for(4 * SECOND);
    assert_eq!(world.state(Scheduler), "standingIn");
}

#[test]
fn a_pod_with_no_probe_serves_only_once_it_has_stayed_up() {
    let mut world = only_master();
    world.inject(Rollout(Scheduler, Good));
    world.until_state(Scheduler, "handingOver");
    world.run_for(2 * SECOND - 100);
    assert_eq!(world.count(Scheduler, HandedOver), 0);
    world.run_for(3 * SECOND);
    assert_eq!(world.count(Scheduler, HandedOver), 1);
}

#[test]
fn time_without_the_runtime_does_not_count_against_a_parent() {
    let mut world = only_master();
    world.inject(Rollout(Apiserver, Hangs));
    world.until_state(Apiserver, "handingOver");
    world.run_for(5 * SECOND);
    world.inject(Fault::RuntimeOutage(2 * HANDOVER_TIMEOUT));
    world.run_for(2 * HANDOVER_TIMEOUT + 10 * SECOND);
    assert_eq!(world.state(Apiserver), "handingOver");
}
