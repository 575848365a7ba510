//! Which checkpoint runs, and when it gives way to another.

use super::scene::{APISERVER, ORDINARY, PERIOD, SCHEDULER, Scene, revision};
use crate::model::{
    Component, DecisionKind, ForeignManifest, Origin, ProbeResult, Reach, ServedBy,
};

#[test]
fn an_essential_parent_too_gets_time_for_a_restart_and_each_restart_gets_its_own() {
    let mut scene = Scene::at_rest(SCHEDULER);
    for _ in 0..2 {
        scene.crash('a');
        scene.wait(10);
        scene.start('a');
        scene.pass();
    }
    assert_eq!(scene.count(DecisionKind::Activated), 0);
}

#[test]
fn a_revision_without_its_image_is_tried_only_when_the_api_is_away() {
    let mut scene = Scene::at_rest(APISERVER);
    scene.images.insert("v1".to_owned(), false);
    scene.runtime.clear();
    scene.wait(PERIOD);
    assert_eq!(scene.state(), "standby");
    scene.api = Reach::Away;
    scene.pass();
    assert_eq!(scene.active(), Some('1'));
}

#[test]
fn an_unproven_checkpoint_that_crashes_gives_way_at_once() {
    let mut scene = Scene::at_rest(SCHEDULER);
    scene.save('2');
    scene.lose_parent();
    scene.start_and_crash('2');
    assert_eq!(
        (scene.verdict('2'), scene.active(), scene.record().activation),
        ("failed", Some('1'), 1)
    );
}

#[test]
fn the_only_revision_is_not_blamed_for_a_crash() {
    let mut scene = Scene::empty(SCHEDULER);
    scene.roll_out('a', '1');
    scene.lose_parent();
    scene.start_and_crash('1');
    assert_eq!(scene.verdict('1'), "unproven");
}

#[test]
fn a_checkpoint_that_has_lost_both_quick_tries_starts_afresh_once_the_port_is_free() {
    for (tries, activation) in [(1, 1), (2, 2)] {
        let mut scene = Scene::fallen_back(APISERVER);
        scene.start('b');
        (0..tries).for_each(|_| scene.start_and_crash('1'));
        assert_eq!(scene.record().activation, 1);
        scene.exit('b', 137);
        assert_eq!(scene.record().activation, activation);
    }
}

#[test]
fn a_failed_parent_may_try_again_on_a_new_revision() {
    let mut scene = Scene::fallen_back(APISERVER);
    scene.save('3');
    scene.pod('b').saved.as_mut().unwrap().revision = Some(revision('3'));
    scene.pass();
    assert_eq!(scene.state(), "standingIn");
}

#[test]
fn a_successor_that_only_the_runtime_shows_may_try() {
    let mut scene = Scene::fallen_back(APISERVER);
    scene.has_list = false;
    scene.start('c');
    scene.pass();
    let parent = &scene.plan.decisions.last().unwrap().parent;
    assert_eq!((scene.state(), parent.name.as_str()), ("standingIn", "web-c"));
}

#[test]
fn a_failed_parent_that_opts_out_is_left_to_itself_unless_it_is_essential() {
    for (role, state) in [(ORDINARY, "retiring"), (APISERVER, "fellBack")] {
        let mut scene = Scene::fallen_back(role);
        scene.pod('b').opts_in = false;
        scene.wait(1);
        assert_eq!(scene.state(), state);
    }
}

#[test]
fn a_manifest_that_has_outlived_its_store_stands_in_and_is_probed() {
    let mut scene = Scene::standing_in(APISERVER);
    scene.records.clear();
    scene.disk.revisions.clear();
    scene.change_leader();
    scene.wait(1);
    assert_eq!((scene.active(), scene.served_by()), (Some('1'), ServedBy::Checkpoint));
    assert_eq!(scene.plan.probes.len(), 1);
}

#[test]
fn a_pin_on_a_damaged_revision_holds_only_if_that_already_runs() {
    for (mut scene, state) in
        [(Scene::at_rest(APISERVER), "standby"), (Scene::standing_in(APISERVER), "pinned")]
    {
        scene.stored('1').whole = false;
        scene.disk.orders.pins.insert(scene.id.clone(), revision('1'));
        scene.pass();
        assert_eq!(scene.state(), state);
    }
}

#[test]
fn a_copy_or_an_export_of_the_manifest_takes_the_checkpoints_place() {
    for is_copy in [true, false] {
        let mut scene = Scene::standing_in(ORDINARY);
        scene.disk.foreign.push(ForeignManifest {
            file: "mine.json".to_owned(),
            copy_of: is_copy.then(|| scene.id.clone()),
            export_of: (!is_copy).then(|| scene.id.clone()),
            ..ForeignManifest::default()
        });
        scene.pass();
        assert_eq!((scene.state(), scene.reason()), ("standby", Some("StaticPodPresent")));
    }
}

#[test]
fn an_unreadable_manifest_takes_its_place_only_if_the_kubelet_runs_that_component() {
    for (is_unreadable, component, state) in [
        (true, Component::Apiserver, "standby"),
        (true, Component::Scheduler, "standingIn"),
        (false, Component::Apiserver, "standingIn"),
    ] {
        let mut scene = Scene::standing_in(APISERVER);
        scene.disk.foreign.push(ForeignManifest { is_unreadable, ..ForeignManifest::default() });
        scene.start('s');
        scene.sandbox('s').origin = Origin::Static(Some(component));
        scene.pass();
        assert_eq!(scene.state(), state);
    }
}

#[test]
fn only_a_pod_off_the_hosts_network_is_probed_at_its_sandbox() {
    for host_network in [true, false] {
        let mut scene = Scene::empty(ORDINARY);
        scene.shape.host_network = host_network;
        scene.roll_out('a', '1');
        assert_eq!(scene.plan.probes.values().next().unwrap().sandbox.is_none(), host_network);
    }
}

#[test]
fn the_static_copy_keeps_one_name_and_leaves_a_revision_that_can_no_longer_run() {
    let mut scene = Scene::at_rest(ORDINARY);
    scene.roll_out('b', '2');
    scene.prove('b');
    scene.record().own = true;
    scene.pass();
    assert_eq!((scene.active(), scene.record().activation), (Some('2'), 0));
    scene.images.insert("v2".to_owned(), false);
    scene.pass();
    assert_eq!(scene.active(), Some('1'));
}

#[test]
fn revisions_of_which_none_serves_are_gone_round_with_twice_the_time_in_each_round() {
    let mut scene = Scene::empty(SCHEDULER);
    scene.roll_out('a', '1');
    scene.prove('a');
    scene.roll_out('b', '2');
    scene.prove('b');
    scene.lose_parent();
    let turns = (0..8).map(|_| {
        let active = scene.active().unwrap();
        scene.wait(PERIOD + 1);
        active
    });
    assert_eq!(turns.collect::<String>(), "21221122");
}

#[test]
fn a_scheduler_that_is_slow_to_be_ready_after_an_outage_has_its_start_up_probes_budget() {
    let mut scene = Scene::at_rest(SCHEDULER);
    scene.shape.start_up_budget = std::time::Duration::from_secs((4 * PERIOD).into());
    scene.roll_out('b', '2');
    scene.api = Reach::Away;
    scene.wait(4 * PERIOD);
    scene.api = Reach::Answers;
    scene.wait(4 * PERIOD - 1);
    assert_eq!(scene.state(), "standby");
    scene.wait(2);
    assert_eq!(scene.state(), "fellBack");
}

#[test]
fn a_credential_that_the_way_back_rejects_too_blames_nobody() {
    for (answer, verdict) in
        [(ProbeResult::Passes, "failed"), (ProbeResult::RejectsCredential, "unproven")]
    {
        let mut scene = Scene::at_rest(APISERVER);
        scene.roll_out('b', '2');
        scene.answer('b', ProbeResult::RejectsCredential);
        scene.pass();
        assert_eq!(scene.state(), "fellBack");
        scene.exit('b', 137);
        scene.start('1');
        scene.answer('1', answer);
        scene.wait(1);
        assert_eq!(scene.verdict('2'), verdict);
    }
}
