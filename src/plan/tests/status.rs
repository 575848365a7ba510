//! Who is said to serve, and which error is shown.

use super::scene::{ORDINARY, SCHEDULER, Scene};
use crate::model::{HoldUp, Reason, Saved, ServedBy};

#[test]
fn a_proven_parent_is_trusted_to_serve_when_it_runs() {
    let mut scene = Scene::at_rest(ORDINARY);
    scene.crash('a');
    assert_eq!(scene.served_by(), ServedBy::None);
    scene.start('a');
    scene.pass();
    assert_eq!((scene.served_by(), scene.plan.probes.len()), (ServedBy::Parent, 0));
}

#[test]
fn a_parent_on_trial_serves_only_while_its_probe_passes() {
    let mut scene = Scene::at_rest(ORDINARY);
    scene.roll_out('b', '2');
    assert_eq!(scene.served_by(), ServedBy::None);
    scene.become_ready('b');
    scene.pass();
    assert_eq!(scene.served_by(), ServedBy::Parent);
    scene.stop_being_ready();
    scene.pass();
    assert_eq!(scene.served_by(), ServedBy::None);
}

#[test]
fn a_checkpoint_that_is_not_probed_yet_is_taken_to_be_what_it_was() {
    let mut scene = Scene::at_rest(SCHEDULER);
    scene.lose_parent();
    scene.serve('1');
    scene.pass();
    assert_eq!(scene.served_by(), ServedBy::None);
    scene.pass();
    scene.change_leader();
    scene.pass();
    assert_eq!(scene.served_by(), ServedBy::Checkpoint);
}

#[test]
fn a_refusal_shows_while_its_pod_asks_though_nothing_was_ever_saved() {
    let mut scene = Scene::empty(ORDINARY);
    let refused = Saved { fault: Some(Reason::Refused.because("")), ..Saved::default() };
    scene.create('a', '1').saved = Some(refused);
    scene.records.clear();
    scene.pass();
    let error = scene.record().status.error.clone().unwrap();
    assert!(error.is(Reason::Refused) && !error.is(Reason::StoreFailed));
    scene.pod('a').opts_in = false;
    scene.pass();
    assert_eq!(scene.reason(), None);
}

#[test]
fn a_token_is_dead_once_its_pod_is_deleted_and_no_successor_renews_it() {
    let mut scene = Scene::at_rest(SCHEDULER);
    scene.stored('1').token_holders.insert("a".to_owned());
    scene.pass();
    assert_eq!(scene.reason(), None);
    scene.pod('a').terminating = true;
    scene.pass();
    assert_eq!(scene.reason(), None);
    scene.roll_out('b', '2');
    assert_eq!(scene.reason(), Some("TokenDead"));
}

#[test]
fn an_unproven_way_back_with_no_image_shows_unless_the_newest_serves() {
    let mut scene = Scene::empty(ORDINARY);
    scene.images.insert("v1".to_owned(), false);
    scene.create('a', '1');
    scene.pass();
    assert_eq!(scene.reason(), None, "it may be being pulled");
    scene.pod('a').hold_up = Some(HoldUp::Stuck("ErrImagePull".to_owned()));
    scene.pass();
    assert_eq!(scene.reason(), Some("ImageMissing"));
    scene.roll_out('b', '2');
    scene.become_ready('b');
    scene.pass();
    assert_eq!((scene.kept().as_str(), scene.reason()), ("12", None));
    scene.crash('b');
    assert_eq!(scene.reason(), Some("ImageMissing"));
}

#[test]
fn a_revision_remembers_whether_its_parent_had_pull_secrets() {
    let mut scene = Scene::at_rest(super::scene::APISERVER);
    scene.shape.needs_pull_secret = true;
    scene.roll_out('b', '2');
    let needs: Vec<_> = scene.record().revisions.iter().map(|r| r.needs_pull_secret).collect();
    assert_eq!(needs, [false, true]);
}
