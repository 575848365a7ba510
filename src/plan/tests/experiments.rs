//! When a hint may stop an essential checkpoint, and what the experiment must show.

use super::scene::{APISERVER, Job, PERIOD, SCHEDULER, Scene};
use crate::model::{Component, DecisionKind, ForeignManifest, Pause, Reach, Role};

/// The node has just lost its label, and the checkpoint serves.
fn deselected(role: Role, job: Job) -> Scene {
    let mut scene = Scene::standing_in(role);
    scene.record().node_selector.insert("master".to_owned(), String::new());
    scene.job = job;
    scene
}

/// The checkpoint has just stopped.
fn stopped(role: Role, job: Job) -> Scene {
    let mut scene = deselected(role, job);
    scene.wait(PERIOD - 1);
    assert_eq!((scene.state(), scene.reason()), ("standingIn", Some("ReplacementMissing")));
    scene.wait(2);
    assert_eq!(scene.state(), "retiring");
    scene.exit('1', 0);
    scene
}

#[track_caller]
fn stays(scene: &mut Scene, why: &str) {
    let stops = scene.count(DecisionKind::Retiring);
    scene.wait(5 * PERIOD);
    assert_eq!((scene.state(), scene.reason()), ("standingIn", Some("StillNeeded")));
    assert_eq!(scene.count(DecisionKind::Retiring), stops);
    let message = &scene.record().status.error.as_ref().unwrap().message;
    assert!(message.contains(why), "{message}");
}

#[test]
fn nothing_is_stopped_if_the_result_could_not_be_seen_or_is_known() {
    stays(&mut deselected(SCHEDULER, Job::Unseen), "not seen to work elsewhere");
    stays(&mut deselected(APISERVER, Job::Unseen), "not seen to work elsewhere");
    stays(&mut deselected(APISERVER, Job::Done), "no other apiserver");
}

#[test]
fn it_is_erased_after_an_unbroken_grace_period_of_working_elsewhere() {
    for (role, job) in [(SCHEDULER, Job::Done), (APISERVER, Job::DoneByAnotherNode)] {
        let mut scene = stopped(role, job);
        scene.wait(PERIOD - 2);
        scene.job = Job::Unseen;
        scene.wait(14);
        scene.job = Job::Done;
        scene.wait(PERIOD - 1);
        assert_eq!(scene.state(), "retiring");
        scene.wait(2);
        assert_eq!(scene.state(), "erased");
    }
}

#[test]
fn a_renewal_from_before_the_stop_or_before_the_end_of_the_grace_period_erases_nothing() {
    for seconds_after_stop in [0, PERIOD - 1] {
        let mut scene = stopped(SCHEDULER, Job::Done);
        scene.wait(seconds_after_stop);
        scene.job = Job::LastDone(scene.now.instant);
        scene.wait(5 * PERIOD);
        assert_eq!(scene.state(), "retiring");
    }
}

#[test]
fn a_failed_experiment_is_repeated_only_for_another_holder_of_the_lease_and_only_once() {
    let fail = |scene: &mut Scene| {
        scene.job = Job::Unseen;
        scene.wait(16);
        assert_eq!(scene.state(), "standingIn");
        scene.serve('1');
        scene.change_leader();
    };
    let mut scene = stopped(SCHEDULER, Job::Done);
    fail(&mut scene);
    scene.job = Job::Done;
    stays(&mut scene, "did not carry on");

    scene.job = Job::DoneByAnotherNode;
    scene.wait(1);
    assert_eq!(scene.state(), "retiring");
    scene.exit('1', 0);
    fail(&mut scene);
    scene.job = Job::DoneByAnotherNode;
    stays(&mut scene, "did not carry on");
}

#[test]
fn an_apiserver_outlasts_a_slow_load_balancer_and_returns_for_good_when_none_serves() {
    let mut scene = stopped(APISERVER, Job::DoneByAnotherNode);
    scene.api = Reach::Away;
    scene.wait(2 * PERIOD);
    assert_eq!(scene.state(), "retiring");
    scene.job = Job::Unseen;
    scene.pass();
    assert_eq!(scene.state(), "standingIn");

    scene.serve('1');
    scene.change_leader();
    (scene.api, scene.job) = (Reach::Answers, Job::DoneByAnotherNode);
    stays(&mut scene, "did not carry on");
}

#[test]
fn an_outage_of_the_api_is_not_held_against_a_schedulers_experiment() {
    let mut scene = stopped(SCHEDULER, Job::Done);
    (scene.api, scene.job) = (Reach::Away, Job::Unseen);
    scene.pass();
    assert_eq!(scene.state(), "standingIn");
    scene.serve('1');
    (scene.api, scene.job) = (Reach::Answers, Job::Done);
    scene.wait(PERIOD + 1);
    assert_eq!(scene.state(), "retiring");
}

#[test]
fn an_apiserver_that_this_node_is_set_to_use_stays_even_while_it_is_down() {
    let mut scene = deselected(APISERVER, Job::DoneForOtherNodes);
    stays(&mut scene, "kubelet is set to use this one");
    scene.crash('1');
    scene.wait(5 * PERIOD);
    assert_eq!((scene.reason(), scene.count(DecisionKind::Retiring)), (Some("NotServing"), 0));

    let mut scene = stopped(APISERVER, Job::DoneByAnotherNode);
    scene.job = Job::DoneForOtherNodes;
    scene.wait(16);
    assert_eq!(scene.state(), "standingIn");
}

#[test]
fn a_pause_a_silent_runtime_or_a_boot_fails_no_experiment() {
    let interruptions: [fn(&mut Scene); 3] = [
        |scene| scene.disk.orders.pause = Some(Pause::Hold),
        |scene| scene.has_runtime = false,
        |scene| {
            scene.change_leader();
            scene.api = Reach::Away;
        },
    ];
    for interrupt in interruptions {
        let mut scene = stopped(APISERVER, Job::DoneByAnotherNode);
        interrupt(&mut scene);
        scene.wait(PERIOD - 1);
        (scene.disk.orders.pause, scene.has_runtime, scene.api) = (None, true, Reach::Answers);
        scene.wait(3 * PERIOD);
        assert_eq!(scene.state(), "erased");
    }
}

#[test]
fn a_workload_that_is_essential_by_its_annotation_leaves_after_the_nodes_apiserver() {
    let apiserver = ForeignManifest {
        file: "kube-apiserver.yaml".to_owned(),
        component: Some(Component::Apiserver),
        ..ForeignManifest::default()
    };
    for (apiserver_returns, expected) in [(false, "erased"), (true, "standingIn")] {
        let mut scene = deselected(Role::Essential, Job::DoneByAnotherNode);
        scene.disk.foreign.push(apiserver.clone());
        stays(&mut scene, "still has an apiserver");
        scene.disk.foreign.clear();
        scene.wait(1);
        scene.exit('1', 0);
        scene.disk.foreign.extend(apiserver_returns.then(|| apiserver.clone()));
        scene.wait(PERIOD + 1);
        assert_eq!(scene.state(), expected);
    }
}
