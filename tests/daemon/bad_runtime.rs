//! A runtime that does not answer has not said that nothing runs.

use crate::fake_runtime::Fault;
use crate::node::{FIRST_KEY, Node};
use crate::{fake_api, for_each, objects};

const COMPLAINT: &str = "the container runtime does not answer";

#[test]
fn an_error_changes_nothing_and_saving_goes_on() {
    for_each(&[Fault::Unimplemented, Fault::Hangs, Fault::ContainersUnavailable], |fault| {
        let (node, daemon) = Node::with_web();
        drop(daemon);
        let daemon = node.spawn(&mut node.command(&[("--runtime-request-timeout", "2s")]));
        node.wait("it leads", || daemon.times_led() == 1);
        node.runtime.machine().fault = Some(*fault);
        node.api.apply(&objects::secret("web", "rotated"));
        node.wait_for_key("web", "rotated");
        node.wait("it complains", || daemon.log().contains(COMPLAINT));

        node.api.set_fault(Some(fake_api::Fault::Down));
        node.wait("it knows", || daemon.log().contains("the API does not answer"));
        node.hold("the parent is left to run", || !node.is_active());

        node.runtime.machine().pods.clear();
        node.runtime.machine().fault = None;
        node.wait("the checkpoint is active", || node.is_active());
    });
}

#[test]
fn it_finds_the_new_socket_of_a_restarted_runtime() {
    let (mut node, daemon) = Node::with_web();
    node.api.set_fault(Some(fake_api::Fault::Down));
    node.runtime.machine().pods[0].running = false;
    node.wait("the checkpoint is active", || node.is_active());
    node.runtime.run(&node.manifests()[0]);

    node.runtime_server = None;
    node.wait("it complains", || daemon.log().contains(COMPLAINT));
    assert_eq!(node.mounted("key").as_deref(), Some(FIRST_KEY));

    node.runtime.machine().pods.remove(0);
    node.runtime.run(&objects::parent("web"));
    node.start_runtime();
    node.wait("the checkpoint is stopped", || !node.runtime.machine().pods[0].running);
    assert!(!node.is_active() && node.runtime.machine().pods[1].running);
    assert_eq!(daemon.log().matches(COMPLAINT).count(), 1);
}

#[test]
fn it_starts_before_the_runtime() {
    let (mut node, daemon) = Node::with_web();
    drop(daemon);
    node.runtime_server = None;
    node.runtime.machine().pods.clear();
    node.api.set_fault(Some(fake_api::Fault::Down));
    let daemon = node.start();
    node.wait("it complains", || daemon.log().contains(COMPLAINT));
    node.start_runtime();
    node.wait("the checkpoint is active", || node.is_active());
}
