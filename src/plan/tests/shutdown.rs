//! A graceful shutdown stops ordinary pods first. Until the daemon's turn comes, none can start.

use super::scene::{ORDINARY, PERIOD, SCHEDULER, Scene};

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
