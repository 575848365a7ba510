//! A kubelet that does not know the node's address.

use super::scene::{APISERVER, Scene};
use crate::model::{Action, ContainerKind, DecisionKind, Reach};

/// The checkpoint has a sandbox and no container.
fn at_boot(change: impl FnOnce(&mut Scene)) -> Scene {
    let mut scene = Scene::empty(APISERVER);
    change(&mut scene);
    scene.roll_out('a', '1');
    scene.prove('a');
    scene.api = Reach::Away;
    scene.lose_parent();
    scene.sandbox('1');
    scene
}

fn reads_host_ip(scene: &mut Scene) {
    scene.shape.containers[0].reads_host_ip = true;
}

fn frozen(scene: &mut Scene) -> Option<String> {
    scene.record().address.map(|address| address.to_string())
}

#[test]
fn a_container_that_is_refused_its_address_gets_it_from_us_once() {
    let mut scene = at_boot(reads_host_ip);
    scene.wait(4);
    assert_eq!((frozen(&mut scene), scene.record().activation), (None, 1));
    scene.wait(20);
    assert_eq!((frozen(&mut scene).as_deref(), scene.record().activation), (Some("192.0.2.11"), 2));
    assert_eq!(scene.verdict('1'), "proven");
}

#[test]
fn a_container_that_is_late_for_another_reason_is_left_to_the_kubelet() {
    let behind_an_init_container = |scene: &mut Scene| {
        reads_host_ip(scene);
        scene.add_container("init", ContainerKind::Init);
        scene.shape.containers.reverse();
    };
    for mut scene in [at_boot(|_| {}), at_boot(behind_an_init_container)] {
        scene.wait(20);
        assert_eq!(frozen(&mut scene), None);
    }
}

#[test]
fn a_crash_on_an_empty_pod_ip_is_no_verdict() {
    let mut scene = at_boot(|scene| scene.shape.reads_pod_ip = true);
    scene.start_and_crash('1');
    assert_eq!(frozen(&mut scene).as_deref(), Some("192.0.2.11"));
    assert_eq!((scene.count(DecisionKind::Failed), scene.reason()), (0, None));
}

#[test]
fn the_address_follows_the_node_unless_the_checkpoint_serves() {
    let mut scene = at_boot(reads_host_ip);
    scene.wait(6);
    scene.serve('1');
    scene.wait(1);
    scene.address = Some([192, 0, 2, 21].into());
    scene.wait(1);
    assert_eq!(frozen(&mut scene).as_deref(), Some("192.0.2.11"));
    scene.runtime.clear();
    scene.pass();
    assert_eq!(frozen(&mut scene).as_deref(), Some("192.0.2.21"));
}

#[test]
fn the_static_copy_never_asks_the_kubelet() {
    let mut scene = Scene::empty(super::scene::ORDINARY);
    reads_host_ip(&mut scene);
    scene.let_the_static_copy_lead();
    scene.roll_out('a', '1');
    assert_eq!(frozen(&mut scene).as_deref(), Some("192.0.2.11"));
    scene.address = Some([192, 0, 2, 21].into());
    scene.wait(5);
    let activations = scene.plan.actions.iter().filter(|(_, a)| matches!(a, Action::Activate(_)));
    assert_eq!((activations.count(), frozen(&mut scene).as_deref()), (2, Some("192.0.2.21")));
}
