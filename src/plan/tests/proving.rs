//! What proves a revision, what fails one, and which are kept.

use std::time::Duration;

use serde_json::json;

use super::scene::{APISERVER, ORDINARY, PERIOD, SCHEDULER, Scene, revision};
use crate::model::{
    Action, Component, ContainerKind, DecisionKind, Failure, Origin, Reach, Role, Shape,
};
use crate::plan::Poll;

fn verdict_beside_a_static_pod(of: Component, change: impl FnOnce(&mut Scene)) -> &'static str {
    let mut scene = Scene::empty(SCHEDULER);
    change(&mut scene);
    scene.roll_out('a', '1');
    scene.start('s');
    scene.sandbox('s').origin = Origin::Static(Some(of));
    scene.prove('a');
    scene.verdict('1')
}

#[test]
fn nothing_is_proven_while_a_second_copy_could_be_answering_the_probe() {
    use Component::{Apiserver, Scheduler};
    assert_eq!(verdict_beside_a_static_pod(Scheduler, |_| ()), "unproven");
    assert_eq!(verdict_beside_a_static_pod(Apiserver, |_| ()), "proven");
    assert_eq!(verdict_beside_a_static_pod(Scheduler, |s| s.shape.host_network = false), "proven");
    let drop_probe = |scene: &mut Scene| scene.shape.containers[0].probe = None;
    assert_eq!(verdict_beside_a_static_pod(Scheduler, drop_probe), "proven");
}

#[test]
fn a_kill_is_a_crash_where_memory_is_limited_whatever_the_runtime_says() {
    let limit = json!({"limits": {"memory": "10Mi"}});
    for (spec, verdict) in [
        (json!({"containers": [{"name": "main", "resources": limit}]}), "failed"),
        (json!({"containers": [{"name": "main"}], "resources": limit}), "failed"),
        (json!({"containers": [{"name": "main"}]}), "unproven"),
    ] {
        let mut scene = Scene::at_rest(SCHEDULER);
        scene.shape = Shape::of(&json!({"spec": spec}));
        scene.roll_out('b', '2');
        scene.exit('b', 137);
        assert_eq!(scene.verdict('2'), verdict, "{spec}");
    }
}

#[test]
fn a_restart_proves_an_image_edited_in_place_and_no_other_edit() {
    for (is_new_image, verdict) in [(true, "proven"), (false, "unproven")] {
        let mut scene = Scene::at_rest(ORDINARY);
        let shape = scene.save('2');
        if is_new_image {
            scene.pod('a').shape = shape;
        }
        scene.pod('a').saved.as_mut().unwrap().revision = Some(revision('2'));
        scene.pass();
        scene.start('a');
        scene.prove('a');
        assert_eq!(scene.verdict('2'), verdict);
    }
}

#[test]
fn time_without_the_runtime_refreshes_no_mount() {
    for (has_runtime, verdict) in [(true, "proven"), (false, "unproven")] {
        let mut scene = Scene::at_rest(ORDINARY);
        scene.save('2');
        scene.pod('a').saved.as_mut().unwrap().revision = Some(revision('2'));
        scene.has_runtime = has_runtime;
        scene.wait(150);
        scene.has_runtime = true;
        scene.start('a');
        scene.prove('a');
        assert_eq!(scene.verdict('2'), verdict);
    }
}

/// A pod that is first seen running, with a Secret that was edited at `edited`.
fn find_running(scene: &mut Scene, edited: k8s_openapi::jiff::Timestamp) {
    scene.create('a', '1').saved.as_mut().unwrap().data_changed = Some(edited);
    scene.serve('a');
    scene.wait(1);
}

#[test]
fn a_run_that_may_have_older_data_is_watched_for_one_trial_and_proves_nothing() {
    let mut scene = Scene::empty(ORDINARY);
    let later = scene.now.wall + Duration::from_secs(1);
    find_running(&mut scene, later);
    assert_eq!(scene.plan.probes.len(), 1);
    scene.wait(PERIOD + 1);
    assert_eq!((scene.verdict('1'), scene.poll()), ("unproven", Poll::Routine));
}

#[test]
fn a_clock_that_is_set_back_spoils_the_times_that_it_repeats() {
    for (wait, verdict) in [(59, "unproven"), (61, "proven")] {
        let mut scene = Scene::empty(ORDINARY);
        scene.pass();
        scene.now.wall -= Duration::from_mins(1);
        let edited = scene.now.wall;
        scene.wait(wait);
        find_running(&mut scene, edited);
        scene.wait(PERIOD + 1);
        assert_eq!(scene.verdict('1'), verdict);
    }
}

#[test]
fn a_sandbox_from_the_future_shows_that_the_clock_was_set_back_before_the_first_plan() {
    let mut scene = Scene::empty(ORDINARY);
    scene.sandbox('a');
    scene.now.wall -= Duration::from_mins(1);
    let edited = scene.now.wall;
    find_running(&mut scene, edited);
    scene.wait(PERIOD + 1);
    assert_eq!(scene.verdict('1'), "unproven");
}

#[test]
fn a_rollout_makes_a_workload_essential_at_once_and_ordinary_only_once_proven() {
    let mut scene = Scene::at_rest(ORDINARY);
    scene.role = Role::Essential;
    scene.roll_out('b', '2');
    assert_eq!(scene.record().role, Role::Essential);
    scene.role = ORDINARY;
    scene.roll_out('c', '3');
    assert_eq!(scene.record().role, Role::Essential);
    scene.prove('c');
    assert_eq!(scene.record().role, ORDINARY);
}

#[test]
fn only_a_live_pod_that_asks_speaks_for_its_workload() {
    let mut scene = Scene::at_rest(ORDINARY);
    scene.create('b', '1').terminating = true;
    scene.create('c', '1').terminal = true;
    scene.create('d', '1').opts_in = false;
    scene.pass();
    assert_eq!(scene.record().stands_for.name, "web-a");
}

#[test]
fn a_crash_is_excused_if_the_api_was_away_at_any_time_in_its_run() {
    let mut scene = Scene::at_rest(SCHEDULER);
    scene.roll_out('b', '2');
    scene.api = Reach::Away;
    scene.wait(1);
    scene.api = Reach::Answers;
    scene.wait(1);
    scene.crash('b');
    assert_eq!((scene.state(), scene.verdict('2')), ("standby", "unproven"));
    scene.start_and_crash('b');
    assert_eq!((scene.state(), scene.verdict('2')), ("fellBack", "failed"));
}

#[test]
fn only_an_apiserver_runs_out_of_time_while_the_api_is_away() {
    for (role, verdict) in [(APISERVER, "failed"), (SCHEDULER, "unproven")] {
        let mut scene = Scene::at_rest(role);
        scene.roll_out('b', '2');
        scene.api = Reach::Away;
        scene.wait(PERIOD + 1);
        assert_eq!(scene.verdict('2'), verdict);
    }
}

#[test]
fn a_long_init_container_is_waited_for_and_then_stood_in_for_without_blame() {
    let mut scene = Scene::at_rest(ORDINARY);
    scene.add_container("init", ContainerKind::Init);
    scene.list.pods.clear();
    scene.runtime.clear();
    scene.create('b', '2');
    scene.start('b').name = "init".to_owned();
    scene.wait(PERIOD - 1);
    assert_eq!(scene.state(), "standby");
    scene.wait(2);
    assert_eq!((scene.state(), scene.count(DecisionKind::Failed)), ("standingIn", 0));
}

#[test]
fn a_verdict_is_confirmed_when_the_way_back_serves() {
    let mut scene = Scene::fallen_back(APISERVER);
    let is_confirmed = |s: &mut Scene| s.record().revisions[1].failure.clone().unwrap().confirmed;
    assert!(!is_confirmed(&mut scene));
    scene.serve('1');
    scene.wait(1);
    assert!(is_confirmed(&mut scene));
}

#[test]
fn with_nothing_proven_the_oldest_revision_stays_until_its_failure_is_confirmed() {
    for (confirmed, kept) in [(false, "1234"), (true, "234")] {
        let mut scene = Scene::empty(ORDINARY);
        "123".chars().for_each(|digit| drop(scene.save(digit)));
        scene.create('a', '4');
        scene.record().revisions[0].failure = Some(Failure { why: String::new(), confirmed });
        scene.pass();
        assert_eq!(scene.kept(), kept);
    }
}

#[test]
fn no_more_than_five_revisions_are_kept_however_many_have_a_claim() {
    let mut scene = Scene::at_rest(ORDINARY);
    for digit in "2345".chars() {
        scene.save(digit);
        scene.perform(&Action::Activate(revision(digit)));
    }
    scene.save('6');
    scene.pass();
    assert_eq!(scene.kept().len(), 5);
    assert_eq!(scene.verdict('1'), "proven");
}
