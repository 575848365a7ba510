//! When a checkpoint steps aside, and what is made of the parent's try.

use std::time::Duration;

use super::scene::{APISERVER, ORDINARY, PERIOD, SCHEDULER, Scene};
use crate::model::{Action, ContainerKind, DecisionKind, Failure, HoldUp, Origin, Role};
use crate::plan::Poll;

/// The checkpoint has stepped aside for parent `b`, on revision 2, and has not ended yet.
fn handing_over(role: Role) -> Scene {
    let mut scene = Scene::standing_in(role);
    scene.roll_out('b', '2');
    assert_eq!(scene.state(), "handingOver");
    scene
}

/// The last known good has crashed too.
fn struggling(role: Role) -> Scene {
    let mut scene = Scene::at_rest(role);
    scene.lose_parent();
    scene.start_and_crash('1');
    assert_eq!(scene.reason(), Some("NotServing"));
    scene
}

#[test]
fn a_parent_does_not_serve_while_its_checkpoint_could_be_answering_for_it() {
    let mut scene = handing_over(SCHEDULER);
    scene.become_ready('b');
    scene.wait(3);
    assert_eq!(scene.state(), "handingOver");
    scene.exit('1', 0);
    assert_eq!(scene.state(), "standby");
}

#[test]
fn a_crash_is_a_lost_race_only_if_the_checkpoint_outlived_the_containers_start() {
    let mut scene = handing_over(SCHEDULER);
    scene.exit('1', 0);
    scene.crash('b');
    assert_eq!(scene.verdict('2'), "unproven");
    scene.start_and_crash('b');
    assert_eq!((scene.verdict('2'), scene.active()), ("failed", Some('1')));
}

#[test]
fn a_race_is_lost_to_a_checkpoint_that_has_been_removed_since_the_last_look() {
    let mut scene = handing_over(SCHEDULER);
    scene.runtime.retain(|pod| !matches!(pod.origin, Origin::Checkpoint { .. }));
    scene.crash('b');
    assert_eq!((scene.verdict('2'), scene.state()), ("unproven", "handingOver"));
    scene.start_and_crash('b');
    assert_eq!(scene.verdict('2'), "failed");
}

#[test]
fn a_new_pod_that_loses_the_race_is_waited_for_once() {
    let mut scene = handing_over(SCHEDULER);
    scene.crash('b');
    scene.wait(2);
    assert_eq!(scene.state(), "handingOver");
    scene.wait(1);
    assert_eq!(scene.state(), "standingIn");

    let mut scene = handing_over(SCHEDULER);
    scene.crash('b');
    scene.start_and_crash('b');
    assert_eq!(scene.state(), "standingIn");
}

#[test]
fn the_end_of_a_back_off_is_stepped_aside_for_after_one_loss_or_an_apiservers_second() {
    for (role, losses, state) in
        [(SCHEDULER, 1, "handingOver"), (APISERVER, 1, "standingIn"), (APISERVER, 2, "handingOver")]
    {
        let mut scene = Scene::standing_in(role);
        scene.create('b', '2').hold_up = Some(ten_seconds_after(losses - 1));
        (0..losses).for_each(|_| scene.start_and_crash('b'));
        scene.wait(8);
        assert_eq!(scene.state(), "standingIn");
        scene.wait(1);
        assert_eq!(scene.state(), state, "{role:?} after {losses}");
    }
}

#[test]
fn a_back_off_that_the_api_reports_of_an_earlier_try_has_doubled() {
    let mut scene = Scene::standing_in(APISERVER);
    scene.create('b', '2').hold_up = Some(ten_seconds_after(0));
    (0..2).for_each(|_| scene.start_and_crash('b'));
    scene.wait(18);
    assert_eq!(scene.state(), "standingIn");
    scene.wait(1);
    assert_eq!(scene.state(), "handingOver");
}

fn ten_seconds_after(attempt: u32) -> HoldUp {
    HoldUp::BackOff { delay: Duration::from_secs(10), attempt }
}

#[test]
fn a_checkpoint_that_hangs_frees_the_port_in_time_for_its_parents_next_try() {
    let mut scene = Scene::standing_in(SCHEDULER);
    scene.stop_being_ready();
    scene.wait(PERIOD + 1);
    scene.create('b', '1').hold_up = Some(ten_seconds_after(0));
    scene.start_and_crash('b');
    scene.wait(9);
    let stop = scene.plan.actions.iter().find_map(|(_, action)| match action {
        Action::Stop { grace, .. } => Some(grace.as_secs()),
        _ => None,
    });
    assert_eq!((scene.state(), stop), ("handingOver", Some(1)));
}

#[test]
fn a_race_lost_at_boot_is_hidden_from_the_kubelet_unless_it_is_the_apiservers() {
    for (role, state, removals) in [(SCHEDULER, "handingOver", 1), (APISERVER, "standingIn", 0)] {
        let mut scene = Scene::standing_in(role);
        scene.create('b', '1');
        scene.start('b').attempt = 1;
        scene.crash('b');
        let actions = scene.plan.actions.iter();
        let removed = actions.filter(|(_, action)| matches!(action, Action::ForgetExits { .. }));
        assert_eq!((scene.state(), removed.count()), (state, removals));
    }
}

#[test]
fn an_apiserver_that_has_failed_before_may_lose_its_first_race_and_no_other() {
    let mut scene = Scene::standing_in(APISERVER);
    scene.create('b', '2');
    scene.record().revisions[1].failure = Some(Failure { why: String::new(), confirmed: true });
    scene.start_and_crash('b');
    assert_eq!(scene.state(), "standingIn");
    scene.start_and_crash('b');
    assert_eq!(scene.state(), "fellBack");
}

#[test]
fn a_saved_parent_is_stepped_aside_for_though_the_list_has_gone() {
    let mut scene = Scene::standing_in(SCHEDULER);
    scene.create('b', '2');
    scene.pass();
    scene.has_list = false;
    scene.sandbox('b');
    scene.pass();
    assert_eq!(scene.state(), "handingOver");
}

#[test]
fn a_false_start_is_not_held_against_the_next_parent() {
    let mut scene = Scene::standing_in(SCHEDULER);
    for parent in ['b', 'c'] {
        scene.list.pods.clear();
        scene.create(parent, '1');
        scene.sandbox(parent);
        scene.pass();
        assert_eq!(scene.state(), "handingOver");
        scene.wait(PERIOD / 2);
        assert_eq!(scene.state(), "standingIn");
        scene.runtime.retain(|pod| pod.uid != parent.to_string());
    }
}

#[test]
fn a_parent_that_has_ended_for_good_is_not_stepped_aside_for() {
    let mut scene = Scene::standing_in(SCHEDULER);
    scene.create('b', '2').terminal = true;
    scene.sandbox('b');
    scene.pass();
    assert_eq!(scene.state(), "standingIn");
}

#[test]
fn a_port_that_only_the_parent_would_share_gives_no_head_start() {
    let mut scene = Scene::standing_in(APISERVER);
    scene.shape.sharing = crate::model::Sharing::Permitted;
    scene.roll_out('b', '2');
    assert_eq!(scene.state(), "handingOver");
}

#[test]
fn the_first_of_two_containers_is_a_sign_of_the_second() {
    let mut scene = Scene::standing_in(SCHEDULER);
    scene.add_container("second", ContainerKind::Main);
    scene.roll_out('b', '2');
    assert_eq!(scene.state(), "handingOver");
}

#[test]
fn a_manifest_that_cannot_be_withdrawn_does_not_undo_the_handover() {
    let mut scene = Scene::standing_in(SCHEDULER);
    scene.is_writable = false;
    scene.roll_out('b', '2');
    scene.wait(2);
    assert_eq!(scene.count(DecisionKind::HandingOver), 1);
}

#[test]
fn a_checkpoint_that_crashes_steps_aside_only_for_a_parent_that_serves_or_stays_up() {
    let mut scene = struggling(SCHEDULER);
    scene.roll_out('b', '2');
    scene.wait(4);
    assert_eq!(scene.state(), "standingIn");
    scene.wait(1);
    assert_eq!(scene.state(), "handingOver");

    let mut scene = struggling(SCHEDULER);
    scene.roll_out('b', '2');
    scene.become_ready('b');
    scene.pass();
    assert_eq!(scene.state(), "handingOver");
}

#[test]
fn a_checkpoint_that_never_served_wins_no_race() {
    let mut scene = Scene::at_rest(SCHEDULER);
    scene.lose_parent();
    scene.start('1');
    scene.wait(PERIOD);
    scene.create('b', '2');
    (0..6).for_each(|_| scene.start_and_crash('b'));
    assert_eq!(scene.verdict('2'), "unproven");
}

#[test]
fn where_the_way_back_has_failed_too_only_an_essential_workload_falls_back_to_it() {
    for (role, state) in [(SCHEDULER, "fellBack"), (ORDINARY, "standby")] {
        let mut scene = struggling(role);
        scene.roll_out('b', '2');
        scene.wait(5 + PERIOD + 1);
        assert_eq!(scene.state(), state);
    }
}

#[test]
fn a_proven_parent_that_does_not_serve_is_left_alone_while_no_checkpoint_has_served() {
    let mut scene = Scene::at_rest(SCHEDULER);
    scene.roll_out('b', '2');
    scene.prove('b');
    scene.lose_parent();
    scene.roll_out('c', '2');
    scene.wait(PERIOD + 1);
    assert_eq!((scene.state(), scene.verdict('2')), ("standby", "proven"));
}

#[test]
fn a_parent_that_was_left_alone_is_watched_until_it_serves() {
    let mut scene = struggling(ORDINARY);
    scene.roll_out('b', '1');
    scene.wait(5 + 2 * PERIOD);
    assert_eq!((scene.state(), scene.reason()), ("standby", Some("NotServing")));
    scene.become_ready('b');
    scene.wait(1);
    assert_eq!((scene.reason(), scene.plan.probes.len()), (None, 0));
}

#[test]
fn an_unproven_revision_is_no_way_back_from_its_own_parent_though_it_has_served() {
    let mut scene = Scene::at_rest(SCHEDULER);
    scene.save('2');
    scene.lose_parent();
    scene.serve('2');
    scene.wait(1);
    scene.runtime.clear();
    scene.roll_out('b', '2');
    scene.crash('b');
    assert_eq!((scene.state(), scene.active()), ("fellBack", Some('1')));
}

#[test]
fn a_start_that_does_not_come_is_not_polled_for_fast_for_ever() {
    let mut scene = Scene::standing_in(APISERVER);
    scene.shape.pulls_always = true;
    scene.create('b', '2');
    for progress in [|_: &mut Scene| {}, |scene: &mut Scene| _ = scene.sandbox('b')] {
        progress(&mut scene);
        scene.wait(30);
        assert_eq!(scene.poll(), Poll::PortRace);
        scene.wait(15);
        assert_eq!((scene.state(), scene.poll()), ("standingIn", Poll::Change));
    }
}
