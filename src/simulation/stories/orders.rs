//! An operator's orders, and other people's static pods.

use std::path::Path;

use super::{one_of_several_masters, only_master};
use crate::model::DecisionKind::{Erased, Retiring, Stopped};
use crate::model::{Access, Pause};
use crate::simulation::clock::MINUTE;
use crate::simulation::leader::GRACE;
use crate::simulation::schedule::Fault;
use crate::simulation::workloads::App::{Apiserver, Checkpointer, Scheduler};
use crate::simulation::workloads::Behaviour::{Exits, Good};
use crate::simulation::world::World;
use crate::store::Disk;

const STATIC_APISERVER: &str = "/manifests/theirs.yaml";

fn add_static_apiserver(world: &mut World) {
    let manifest = b"metadata: {labels: {component: kube-apiserver}}";
    (&*world.disk as &dyn Disk)
        .put(Path::new(STATIC_APISERVER), manifest, Access::mode(0o600))
        .unwrap();
    world.nudge();
}

#[test]
fn a_pause_saves_but_activates_nothing_and_holds_over_a_reboot() {
    let mut world = only_master();
    world.order(|orders| orders.pause = Some(Pause::Hold));
    world.inject(Fault::RotateKey(Apiserver));
    world.nudge();
    world.inject(Fault::PowerCut);
    world.run_for(10 * MINUTE);
    assert_eq!((world.api_answers(), world.reason(Apiserver)), (false, Some("Paused")));
    assert_eq!(world.verdicts(Apiserver), ["proven", "unproven"]);
    world.order(|orders| orders.pause = None);
    world.until_rest();
}

#[test]
fn a_pause_leaves_a_checkpoint_running_unless_it_says_to_stop() {
    let mut world = only_master();
    let good = world.assigned(Apiserver);
    world.inject(Fault::HoldBackReplacement(Apiserver, 8 * MINUTE));
    world.inject(Fault::DeletePod(Apiserver));
    world.until_checkpoint_serves(Apiserver, &good);
    world.order(|orders| orders.pause = Some(Pause::Hold));
    world.stays_as_it_is(2);
    world.order(|orders| orders.pause = Some(Pause::Stop));
    assert_eq!(
        (world.node.runtime.running(Apiserver).count(), world.static_pods(Checkpointer).count()),
        (0, 1)
    );
    assert_eq!(world.reason(Apiserver), Some("Paused"));
    world.order(|orders| orders.pause = None);
    world.until_rest();
}

#[test]
fn resuming_lets_a_failed_parent_try_again() {
    let mut world = only_master();
    world.inject(Fault::Rollout(Apiserver, Exits));
    world.until_state(Apiserver, "fellBack");
    world.order(|orders| orders.pause = Some(Pause::Hold));
    assert_eq!(world.state(Apiserver), "standingIn");
}

#[test]
fn a_pin_displaces_a_parent_that_serves_until_it_is_released() {
    let mut world = only_master();
    let (id, old) =
        (world.node.cluster.set(Apiserver).template.workload(), world.assigned(Apiserver));
    world.inject(Fault::Rollout(Apiserver, Good));
    world.until_rest();
    world.order(|orders| _ = orders.pins.insert(id, old.clone()));
    world.until_checkpoint_serves(Apiserver, &old);
    assert!(world.count(Apiserver, Stopped) > 0);
    world.stays_as_it_is(10);
    assert_eq!(
        (world.verdicts(Apiserver), world.reason(Apiserver)),
        (vec!["proven", "failed"], Some("Pinned"))
    );

    world.order(|orders| orders.pins.clear());
    world.until_rest();
    assert_eq!(world.verdicts(Apiserver), ["proven", "proven"]);
}

#[test]
fn someone_elses_static_pod_sends_the_checkpoint_away_and_erases_nothing() {
    let mut world = one_of_several_masters();
    world.inject(Fault::DeleteWorkload(Apiserver));
    world.until_state(Apiserver, "standingIn");
    add_static_apiserver(&mut world);
    world.run_for(10 * MINUTE);
    assert_eq!(
        (world.state(Apiserver), world.reason(Apiserver)),
        ("standby", Some("StaticPodPresent"))
    );
    assert_eq!(world.node.runtime.running(Apiserver).count(), 0);

    world.disk.remove(Path::new(STATIC_APISERVER)).unwrap();
    world.nudge();
    assert_eq!(world.state(Apiserver), "standingIn");
}

#[test]
fn unpivot_counts_only_while_its_static_pod_is_there_and_never_activates_beside_it() {
    let mut world = one_of_several_masters();
    let id = world.node.cluster.set(Apiserver).template.workload();
    world.order(|orders| _ = orders.unpivoted.insert(id));
    world.inject(Fault::DeleteWorkload(Apiserver));
    world.run_for(5 * MINUTE);
    assert_eq!(world.state(Apiserver), "standingIn");

    add_static_apiserver(&mut world);
    assert_eq!(world.state(Apiserver), "retiring");
    world.inject(Fault::EtcdOutage(MINUTE));
    world.nudge();
    assert_eq!(world.static_pods(Apiserver).count(), 0);
    world.run_until(5 * MINUTE, "the erasure", |world| world.count(Apiserver, Erased) == 1);
}

#[test]
fn a_pin_displaces_a_parent_that_started_with_it_and_was_then_given_another_key() {
    let mut world = only_master();
    let (id, good) =
        (world.node.cluster.set(Apiserver).template.workload(), world.assigned(Apiserver));
    world.inject(Fault::RuinKey(Apiserver));
    world.run_for(2 * MINUTE);
    world.order(|orders| _ = orders.pins.insert(id, good.clone()));
    world.until_checkpoint_serves(Apiserver, &good);
    assert_eq!(world.verdicts(Apiserver), ["proven", "failed"]);
}

#[test]
fn an_uninstall_just_after_unpivot_takes_one_grace_period_and_is_not_blocked() {
    let mut world = one_of_several_masters();
    world.inject(Fault::Annotate(Scheduler, false));
    world.until_rest();
    add_static_apiserver(&mut world);
    let id = world.node.cluster.set(Apiserver).template.workload();
    world.order(|orders| _ = orders.unpivoted.insert(id));
    world.inject(Fault::DeleteWorkload(Apiserver));
    world.inject(Fault::DeleteWorkload(Checkpointer));
    world.run_until(GRACE + GRACE * 3 / 4, "the uninstall", |world| {
        assert_ne!(world.reason(Checkpointer), Some("UninstallBlocked"));
        world.count(Checkpointer, Retiring) == 1
    });
}
