//! A component whose workload is made anew under another name.

use super::scene::{APISERVER, PERIOD, Scene};
use crate::model::{Component, Kind, Reach, WorkloadId};

/// Gives the workload that has lost its parent. Its revision 1 serves, and `b` is the new one's pod.
fn renamed(port: u16) -> (Scene, WorkloadId) {
    let mut scene = Scene::empty(APISERVER);
    scene.shape.component_port = Some((Component::Apiserver, 6443));
    scene.roll_out('a', '1');
    scene.prove('a');
    scene.lose_parent();
    scene.serve('1');
    let new = WorkloadId::new("kube-system", Kind::DaemonSet, "renamed").unwrap();
    let old = std::mem::replace(&mut scene.id, new);
    scene.shape.component_port = Some((Component::Apiserver, port));
    scene.create('b', '2');
    scene.wait(PERIOD);
    (scene, old)
}

fn hand_over(scene: &mut Scene) {
    scene.start('b');
    scene.pass();
    assert_eq!(scene.manifests(), "");
    scene.exit('1', 0);
    scene.wait(1);
}

#[test]
fn the_old_checkpoint_makes_way_and_is_erased_once_the_new_one_is_proven() {
    let (mut scene, old) = renamed(6443);
    assert_eq!(scene.manifests(), "1");
    hand_over(&mut scene);
    scene.become_ready('b');
    scene.wait(PERIOD - 2);
    assert_eq!(scene.records[&old].state.name(), "standby");
    scene.wait(2 * PERIOD);
    assert_eq!((scene.verdict('2'), scene.records.contains_key(&old)), ("proven", false));
}

#[test]
fn the_old_checkpoint_returns_if_the_new_pod_fails() {
    let (mut scene, old) = renamed(6443);
    hand_over(&mut scene);
    scene.start_and_crash('b');
    scene.serve('1');
    scene.wait(3 * PERIOD);
    assert_eq!((scene.records[&old].state.name(), scene.manifests().as_str()), ("fellBack", "1"));
}

#[test]
fn a_boot_activates_only_the_one_that_is_the_better_way_back() {
    for (served, expected) in [(PERIOD / 2, "1"), (PERIOD + 3, "2")] {
        let (mut scene, _) = renamed(6443);
        hand_over(&mut scene);
        scene.become_ready('b');
        scene.wait(served);
        scene.runtime.clear();
        scene.api = Reach::Away;
        scene.change_leader();
        scene.wait(5);
        assert_eq!(scene.manifests(), expected);
    }
}

#[test]
fn with_two_parents_status_names_the_other_workload() {
    let (mut scene, old) = renamed(6443);
    let new = std::mem::replace(&mut scene.id, old);
    scene.create('c', '1');
    scene.id = new;
    scene.wait(1);
    assert_eq!((scene.reason(), scene.manifests().as_str()), (Some("DuplicateComponent"), "1"));
}

#[test]
fn one_on_another_port_is_no_rival() {
    assert_eq!(renamed(8443).0.manifests(), "12");
}
