//! What counts as a parent's departure, and how long an erasure waits.

use super::scene::{Job, ORDINARY, PERIOD, SCHEDULER, Scene};
use crate::model::{DecisionKind, Kind, ParentPhase, Reach};

/// The checkpointer's own workload, with both its copies running.
fn own() -> Scene {
    let mut scene = Scene::at_rest(ORDINARY);
    scene.record().own = true;
    scene.start('1');
    scene.pass();
    scene
}

#[test]
fn a_list_is_no_evidence_once_the_api_is_away_nor_of_another_namespace() {
    let spoilers: [fn(&mut Scene); 2] = [
        |scene| scene.api = Reach::Away,
        |scene| scene.list.namespaces = Some(["other".to_owned()].into()),
    ];
    for spoil in spoilers {
        let mut scene = Scene::at_rest(ORDINARY);
        scene.list.pods.clear();
        spoil(&mut scene);
        scene.wait(2 * PERIOD);
        assert_eq!(scene.count(DecisionKind::Retiring), 0);
    }
}

#[test]
fn a_deleted_parent_is_remembered_until_the_runtime_shows_it_gone() {
    let mut scene = Scene::at_rest(SCHEDULER);
    let entry = |scene: &mut Scene| Some(scene.record().parents.get("a")?.phase);
    scene.list.pods.clear();
    scene.create('b', '1');
    scene.has_runtime = false;
    scene.pass();
    scene.has_runtime = true;
    scene.exit('a', 0);
    assert_eq!(entry(&mut scene), Some(ParentPhase::Terminating));
    scene.sandbox('a').ready = false;
    scene.pass();
    assert_eq!(entry(&mut scene), None);
}

#[test]
fn an_essential_successor_that_opts_out_ends_nothing_until_it_serves() {
    let mut scene = Scene::at_rest(SCHEDULER);
    scene.list.pods.clear();
    scene.runtime.clear();
    scene.create('b', '1').opts_in = false;
    scene.wait(1);
    assert_eq!(scene.state(), "standby");
    scene.start('b');
    scene.wait(2 * PERIOD);
    assert_eq!(scene.state(), "standby");
    scene.become_ready('b');
    scene.pass();
    assert_eq!(scene.state(), "retiring");
}

#[test]
fn a_replica_has_moved_only_if_a_list_says_so() {
    let mut scene = Scene::empty(SCHEDULER);
    scene.id.kind = Kind::Deployment;
    scene.roll_out('a', '1');
    scene.job = Job::DoneByAnotherNode;
    scene.lose_parent();
    scene.has_list = false;
    scene.wait(PERIOD);
    assert_eq!(scene.state(), "standingIn");
    scene.has_list = true;
    scene.wait(PERIOD + 1);
    assert_eq!(scene.state(), "reserve");
}

#[test]
fn the_grace_period_runs_from_the_checkpoints_end_and_through_a_gap_in_the_list() {
    let mut scene = Scene::standing_in(ORDINARY);
    scene.list.pods.clear();
    scene.wait(2 * PERIOD);
    scene.exit('1', 0);
    scene.has_list = false;
    scene.wait(5);
    scene.has_list = true;
    scene.wait(PERIOD - 6);
    assert_eq!(scene.state(), "retiring");
    scene.wait(2);
    assert_eq!(scene.state(), "erased");
    assert!(scene.plan.decisions.last().unwrap().why.contains("deleted"));
}

#[test]
fn an_uninstall_waits_afresh_if_a_pod_comes_back_but_not_for_a_gap_in_the_list() {
    let mut scene = own();
    let pods = std::mem::take(&mut scene.list.pods);
    scene.wait(PERIOD - 1);
    scene.list.pods = pods;
    scene.pass();
    scene.list.pods.clear();
    scene.wait(5);
    scene.has_list = false;
    scene.wait(5);
    scene.has_list = true;
    scene.wait(PERIOD - 11);
    assert_eq!(scene.state(), "standingIn");
    scene.wait(2);
    assert_eq!((scene.state(), scene.count(DecisionKind::Retiring)), ("erased", 1));
}

#[test]
fn an_uninstall_that_the_disk_refused_waits_afresh() {
    let mut scene = own();
    scene.list.pods.clear();
    scene.is_writable = false;
    scene.wait(PERIOD + 1);
    scene.is_writable = true;
    scene.wait(PERIOD - 2);
    assert_eq!((scene.state(), scene.reason()), ("standingIn", Some("StoreFailed")));
    scene.wait(3);
    assert_eq!(scene.state(), "erased");
}

#[test]
fn a_static_copy_is_erased_only_once_it_has_stopped() {
    let mut scene = own();
    scene.pod('a').opts_in = false;
    scene.wait(2 * PERIOD);
    assert_eq!(scene.state(), "retiring");
    scene.exit('1', 0);
    assert_eq!(scene.state(), "erased");
}

#[test]
fn a_static_copy_that_leads_does_not_retire_itself() {
    let mut scene = own();
    scene.let_the_static_copy_lead();
    scene.pod('a').opts_in = false;
    scene.wait(2 * PERIOD);
    assert_eq!(scene.state(), "standingIn");
}

/// The disk has refused to erase the static copy, which has stopped.
fn refused_erasure() -> Scene {
    let mut scene = own();
    scene.pod('a').opts_in = false;
    scene.wait(PERIOD + 1);
    scene.is_writable = false;
    scene.exit('1', 0);
    scene.is_writable = true;
    scene
}

#[test]
fn a_refused_erasure_shows_until_the_next_try_and_the_static_copy_stays_stopped() {
    let mut scene = refused_erasure();
    scene.has_list = false;
    scene.wait(5);
    scene.has_list = true;
    scene.wait(PERIOD - 6);
    assert_eq!((scene.state(), scene.reason()), ("retiring", Some("StoreFailed")));
    scene.wait(7);
    assert_eq!((scene.state(), scene.count(DecisionKind::Activated)), ("erased", 1));
}

#[test]
fn a_retired_static_copy_returns_with_its_annotation_or_when_the_api_goes() {
    let changes: [fn(&mut Scene); 2] =
        [|scene| scene.pod('a').opts_in = true, |scene| scene.api = Reach::Away];
    for change in changes {
        let mut scene = refused_erasure();
        change(&mut scene);
        scene.wait(1);
        assert_eq!((scene.state(), scene.reason()), ("standingIn", None));
    }
}
