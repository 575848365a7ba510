//! What reaches the log, and in what form.

use serde_json::json;

use crate::fake_runtime::Fault;
use crate::node::{FIRST_KEY, Node};
use crate::{fake_api, objects, rescue};

#[test]
fn text_from_a_pod_forges_no_line_and_moves_no_cursor() {
    let (node, daemon) = Node::with_web();
    let mut forger = objects::parent("forger");
    let key = "absent\nSafe to reboot.\n\x1b[2J";
    forger["spec"]["volumes"][0]["secret"]["items"] = json!([{"key": key, "path": "key"}]);
    node.api.apply(&objects::secret("forger", FIRST_KEY));
    node.api.apply(&forger);
    node.wait("it is on record", || !node.state("forger")["status"]["error"].is_null());
    let event = || {
        node.api.cluster().written.iter().find_map(|event| {
            event["message"]
                .as_str()
                .filter(|message| message.contains("absent"))
                .map(str::to_owned)
        })
    };
    node.wait("it is an Event", || event().is_some());

    let (_, status) = rescue::run(&node, "status");
    for text in [daemon.log(), event().unwrap(), status] {
        assert!(text.contains(r"absent\nSafe to reboot.\n") && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn a_kubeconfig_that_cannot_be_reloaded_is_logged_once_each_time() {
    let (node, daemon) = Node::with_web();
    // So that it looks often.
    node.api.set_fault(Some(fake_api::Fault::Down));
    let complaints = || daemon.log().matches("the earlier kubeconfig stays in use").count();
    for times in 1..=2 {
        std::fs::write(node.path("kubeconfig"), "{").unwrap();
        node.wait("it complains", || complaints() == times);
        node.hold("it says no more", || complaints() == times);
        node.write_kubeconfig();
        node.api.set_fault(None);
        node.wait("it has looked", || daemon.log().matches("the API answers").count() == times);
        node.api.set_fault(Some(fake_api::Fault::Down));
        node.wait("it knows", || daemon.log().matches("the API does not answer").count() > times);
    }
}

#[test]
fn a_stop_that_fails_is_logged_once() {
    let (node, daemon) = Node::with_web();
    node.api.set_fault(Some(fake_api::Fault::Down));
    node.runtime.machine().pods.clear();
    node.wait("the checkpoint is active", || node.is_active());
    node.runtime.run(&node.manifests()[0]);
    node.runtime.machine().fault = Some(Fault::StopUnavailable);
    node.runtime.run(&objects::parent("web"));
    let complaints = || daemon.log().matches("cannot stop container").count();
    node.wait("it complains", || complaints() == 1);
    node.hold("it says no more", || complaints() == 1);
}
