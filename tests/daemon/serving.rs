//! When a pod is said to serve, and what status says when none does.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::fake_api::Fault;
use crate::node::Node;
use crate::{objects, rescue};

const APISERVER: &str = "kube-apiserver";

fn served_by(node: &Node, workload: &str) -> Value {
    node.state(workload)["status"]["servedBy"].clone()
}

fn is_not_serving(node: &Node) -> bool {
    rescue::run(node, "status").1.contains("NotServing")
}

/// The fake API answers on its port.
fn start_apiserver(node: &Node, mut pod: Value) {
    let port = node.address.port();
    let container = &mut pod["spec"]["containers"][0];
    container["command"] = json!([APISERVER, format!("--secure-port={port}")]);
    container["readinessProbe"] = json!({"tcpSocket": {"host": "127.0.0.1", "port": port}});
    node.api.apply(&pod);
    node.runtime.run(&pod);
    node.wait("it serves", || served_by(node, APISERVER) == "parent");
}

#[test]
fn an_expired_credential_blames_nobody() {
    let (node, _daemon) = Node::with_web();
    start_apiserver(&node, objects::plain_parent(APISERVER));
    node.api.set_fault(Some(Fault::Refuses(401)));
    node.wait("a valid credential is held against it", || served_by(&node, APISERVER) == "none");
    node.issue_certificate(2001);
    node.wait("an expired one is not", || served_by(&node, APISERVER) == "parent");
    assert!(node.state(APISERVER)["revisions"][0]["failure"].is_null());
}

#[test]
fn a_failed_save_does_not_hide_that_nothing_serves() {
    let (node, _daemon) = Node::with_web();
    let secret = objects::secret(APISERVER, "key");
    node.api.apply(&secret);
    start_apiserver(&node, objects::parent(APISERVER));
    node.api.delete(&secret);
    node.wait("its save fails", || !node.state(APISERVER)["status"]["error"].is_null());
    assert!(!is_not_serving(&node));
    node.api.set_fault(Some(Fault::Down));
    node.runtime.machine().pods.clear();
    node.wait("status says that nothing serves", || is_not_serving(&node));
}

#[test]
fn a_pod_with_only_a_liveness_probe_is_judged_by_that() {
    let (node, _daemon) = Node::with_web();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut pod = objects::plain_parent("proxy");
    pod["spec"]["containers"][0]["livenessProbe"] =
        json!({"tcpSocket": {"host": "127.0.0.1", "port": port}});
    node.api.apply(&pod);
    node.runtime.run(&pod);
    node.wait("it serves", || served_by(&node, "proxy") == "parent");
    // While the API answers, a proven parent is left to the kubelet's probes.
    node.api.set_fault(Some(Fault::Down));
    node.hold("it serves with no API", || served_by(&node, "proxy") == "parent");
    drop(listener);
    node.wait("it only runs", || served_by(&node, "proxy") == "none");
}
