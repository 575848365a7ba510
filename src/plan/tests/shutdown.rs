//! A graceful shutdown stops ordinary pods first. Until the daemon's turn comes, none can start.

use super::scene::{ORDINARY, PERIOD, SCHEDULER, Scene};
use crate::model::{ApiPod, Kind, WorkloadId};

#[test]
fn a_parent_that_goes_in_a_shutdown_is_not_gone_for_good() {
    let mut scene = Scene::at_rest(ORDINARY);
    scene.list.pods.clear();
    scene.runtime.clear();
    // The Node is read later than the pods.
    scene.pass();
    assert_eq!(scene.state(), "retiring");
    scene.node.is_shutting_down = true;
    scene.wait(4 * PERIOD);
    assert_eq!(scene.state(), "standingIn");
    scene.node.is_shutting_down = false;
    scene.wait(2 * PERIOD);
    assert_eq!(scene.state(), "erased");
}

#[test]
fn a_checkpoint_that_is_not_admitted_keeps_its_turn_and_is_not_blamed() {
    let mut scene = Scene::at_rest(SCHEDULER);
    scene.save('2');
    scene.node.is_shutting_down = true;
    scene.lose_parent();
    scene.wait(4 * PERIOD);
    assert_eq!((scene.verdict('2'), scene.active()), ("unproven", Some('2')));
    scene.node.is_shutting_down = false;
    scene.wait(PERIOD + 1);
    assert_eq!((scene.verdict('2'), scene.active()), ("failed", Some('1')));
}

#[test]
fn a_parent_on_trial_may_exit_with_any_code() {
    let mut scene = Scene::at_rest(SCHEDULER);
    scene.roll_out('b', '2');
    scene.node.is_shutting_down = true;
    scene.exit('b', 2);
    assert_eq!(scene.verdict('2'), "unproven");
}

#[test]
fn an_ended_replica_is_gone_for_good_only_once_pods_are_seen_to_be_replaced() {
    let mut scene = Scene::empty(ORDINARY);
    scene.id.kind = Kind::Deployment;
    scene.roll_out('a', '1');
    scene.prove('a');
    let workload = WorkloadId::new("kube-system", Kind::DaemonSet, "other").unwrap();
    let (uid, created) = ("other".to_owned(), scene.now.wall);
    let other = ApiPod { workload, uid, created, opts_in: false, ..scene.pod('a').clone() };
    scene.list.pods.push(other);
    scene.pass();

    (scene.pod('a').terminal, scene.pod('a').disrupted) = (true, Some(scene.now.wall));
    scene.runtime.clear();
    scene.wait(4 * PERIOD);
    assert_eq!(scene.state(), "standingIn");
    scene.list.pods[1].created = scene.now.wall;
    scene.pass();
    assert_eq!(scene.state(), "retiring");
    scene.list.pods.truncate(1);
    scene.wait(2 * PERIOD);
    assert_eq!(scene.state(), "erased");
}
