//! An apiserver must answer the daemon's credential, while that is valid.

use serde_json::json;

use crate::fake_api::Fault;
use crate::node::Node;
use crate::objects;

const APISERVER: &str = "kube-apiserver";

#[test]
fn an_expired_credential_blames_nobody() {
    let (node, _daemon) = Node::with_web();
    let (mut pod, port) = (objects::plain_parent(APISERVER), node.address.port());
    let container = &mut pod["spec"]["containers"][0];
    container["command"] = json!([APISERVER, format!("--secure-port={port}")]);
    container["readinessProbe"] = json!({"tcpSocket": {"host": "127.0.0.1", "port": port}});
    node.api.apply(&pod);
    node.runtime.run(&pod);
    let served_by = || node.state(APISERVER)["status"]["servedBy"].clone();
    node.wait("it serves", || served_by() == "parent");

    node.api.set_fault(Some(Fault::Refuses(401)));
    node.wait("a valid credential is held against it", || served_by() == "none");
    node.issue_certificate(2001);
    node.wait("an expired one is not", || served_by() == "parent");
    assert!(node.state(APISERVER)["revisions"][0]["failure"].is_null());
}
