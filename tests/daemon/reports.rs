//! What the daemon tells the API: the Node's status, and Events.

use serde_json::Value;

use crate::fake_api::{Call, Fault};
use crate::node::Node;
use crate::{life, objects};

fn published(node: &Node) -> Value {
    let object = node.api.cluster().node.clone();
    let annotation = object["metadata"]["annotations"]["pod-checkpointer/status"].as_str();
    annotation.map_or(Value::Null, |text| serde_json::from_str(text).unwrap())
}

fn has_event(node: &Node, reason: &str) -> bool {
    node.api.cluster().written.iter().any(|body| body["reason"] == reason)
}

#[test]
fn a_restart_writes_nothing_unless_the_node_has_lost_its_status() {
    let (node, daemon) = Node::with_web();
    node.wait("the proof is reported", || {
        published(&node)["workloads"][0]["lastKnownGood"].is_string()
            && has_event(&node, "CheckpointProven")
    });
    drop(daemon);
    let (status, writes) = (published(&node), node.api.count(Call::Write));
    let daemon = node.start();
    let began = std::time::Instant::now();
    node.wait("the new daemon leads", || daemon.times_led() == 1);
    while began.elapsed().as_secs() < 5 {
        node.hold("nothing is written", || node.api.count(Call::Write) == writes);
    }

    node.api.cluster().node["metadata"]["annotations"].take();
    node.api.set_fault(Some(Fault::Down));
    node.wait("it notices the outage", || daemon.log().contains("does not answer"));
    node.api.set_fault(None);
    node.wait("the status is back", || published(&node) == status);
}

#[test]
fn an_uninstall_takes_the_status_off_the_node_before_its_own_manifest_goes() {
    let (node, _daemon) = life::installed();
    node.wait("the Node has a status", || published(&node).is_object());
    node.api.delete(&objects::plain_parent("pod-checkpointer"));
    node.wait("its own manifest is gone", || node.manifests().is_empty());
    assert_eq!(published(&node), Value::Null);
    assert_eq!(node.api.cluster().node["status"]["conditions"][0]["$patch"], "delete");
    assert!(has_event(&node, "CheckpointErased"));
}

#[test]
fn the_nodes_history_names_what_changed_and_holds_no_word_or_variable_of_a_pod() {
    let (node, _daemon) = Node::with_web();
    let mut pod = objects::parent("web");
    let container = &mut pod["spec"]["containers"][0];
    (container["image"], container["args"]) = ("app:2".into(), ["--password=hunter2"].into());
    node.api.apply(&pod);
    let history = || {
        let object = node.api.cluster().node.clone();
        object["metadata"]["annotations"]["pod-checkpointer/history"].to_string()
    };
    node.wait("the change is published", || history().contains("app:2"));
    assert!(history().contains("args: changed") && !history().contains("hunter2"), "{}", history());
}
