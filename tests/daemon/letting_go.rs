//! Erasing one checkpoint: by order, and on the evidence of a Lease.

use serde_json::json;

use crate::fake_api::Fault;
use crate::life::installed;
use crate::node::{Daemon, Node};
use crate::rescue::{BOTH, fails, run, running, standing_in, succeeds};
use crate::{for_each, objects};

const SCHEDULER: &str = "kube-scheduler";

/// Its kubeconfig is in a Secret. It names a certificate on the host, a program and a server.
fn scheduler_standing_in() -> (Node, Daemon) {
    let (node, daemon) = Node::with_web();
    let program = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "/bin/touch",
        "args": [node.path("ran")],
    });
    let user = json!({"client-certificate": "/host/client.pem", "client-key": "/host/client.pem", "exec": program});
    let kubeconfig = json!({
        "clusters": [{"cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"user": user}],
        "contexts": [],
    });
    let mut pod = objects::plain_parent(SCHEDULER);
    let spec = &mut pod["spec"];
    spec["nodeSelector"] = json!({"master": ""});
    spec["volumes"] = json!([
        {"name": "config", "secret": {"secretName": SCHEDULER}},
        {"name": "host", "hostPath": {"path": node.path("")}},
    ]);
    spec["containers"][0]["command"] = json!([SCHEDULER, "--kubeconfig=/config/key"]);
    spec["containers"][0]["volumeMounts"] =
        json!([{"name": "config", "mountPath": "/config"}, {"name": "host", "mountPath": "/host"}]);
    node.api.cluster().node["metadata"]["labels"] = json!({"master": ""});
    node.api.apply(&objects::secret(SCHEDULER, &kubeconfig.to_string()));
    node.api.apply(&pod);
    node.wait("it is saved", || !node.state(SCHEDULER)["status"]["assigned"].is_null());
    node.api.delete(&pod);
    node.wait("it stands in", || node.is_active());
    node.runtime.run(&node.manifests()[0]);
    (node, daemon)
}

#[test]
fn a_deselected_scheduler_is_erased_once_another_renews_the_lease() {
    let (node, _daemon) = scheduler_standing_in();
    node.api.cluster().node["metadata"]["labels"] = json!({});
    node.wait("it stays", || node.state(SCHEDULER)["status"]["error"]["reason"] == "StillNeeded");
    node.api.cluster().lease_holder = Some("another-master_1".to_owned());
    node.wait("it is erased", || !node.workload(SCHEDULER).exists());
    assert!(!node.path("ran").exists(), "the kubeconfig's program was run");
}

#[test]
fn forget_refuses_an_essential_checkpoint_that_is_not_seen_to_work_elsewhere() {
    let forget = "forget kube-scheduler --kubeconfig=kubeconfig --yes";
    let hostname = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    let (node, _daemon) = scheduler_standing_in();
    for holder in [None, Some(format!("{hostname}_1"))] {
        node.api.cluster().lease_holder = holder;
        fails(&node, &format!("{forget} --timeout=3s"), "not seen to work elsewhere");
        assert!(node.is_active());
    }
    node.api.cluster().lease_holder = Some("another-master_1".to_owned());
    succeeds(&node, forget);
    assert!(!node.is_active() && !node.workload(SCHEDULER).exists());
    assert!(node.workload("web").exists());
}

#[test]
fn with_no_api_only_force_forgets_an_essential_checkpoint() {
    let (node, _daemon) = scheduler_standing_in();
    node.api.cluster().lease_holder = Some("another-master_1".to_owned());
    node.api.set_fault(Some(Fault::Down));
    fails(&node, "forget kube-scheduler --kubeconfig=kubeconfig --yes --timeout=3s", "--force");
    succeeds(&node, "forget kube-scheduler --force");
    node.hold("it stays erased", || !node.workload(SCHEDULER).exists());
}

#[test]
fn a_component_that_is_forgotten_by_force_is_missed_until_it_is_forgotten_too() {
    let (node, _daemon) = scheduler_standing_in();
    let is_missed = || run(&node, "status").1.contains("ComponentMissing");
    assert!(!is_missed());
    succeeds(&node, "forget kube-scheduler --force");
    assert!(is_missed());
    fails(&node, "forget kube-scheduler", "nothing was erased");
    succeeds(&node, "forget kube-scheduler --yes");
    assert!(!is_missed());
}

#[test]
fn forget_asks_first_and_needs_neither_api_nor_daemon() {
    for_each(&BOTH, |leader| {
        let (node, daemon) = standing_in();
        let _daemon = leader.keep(daemon);
        fails(&node, "forget web", "nothing was erased");
        assert!(node.is_active());
        succeeds(&node, "forget web --yes");
        assert!(!node.is_active() && !node.workload("web").exists());
        assert_eq!(running(&node), [false]);
    });
}

#[test]
fn forget_refuses_what_would_only_be_saved_again() {
    let (node, _daemon) = installed();
    node.wait("its parent is on record", || node.state("web")["parents"] != json!({}));
    fails(&node, "forget web --force", "pod web-abcde would be saved again");
    fails(&node, "forget pod-checkpointer --force", "the checkpointer itself");
}
