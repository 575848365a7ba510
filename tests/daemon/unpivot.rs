//! What `unpivot` makes of a revision that the daemon saved.

use serde_json::json;

use crate::node::Node;
use crate::rescue::fails;
use crate::{for_each, objects};

const SCHEDULER: &str = "kube-scheduler";
const REFUSED: &str = "its pod's token, which would die";
/// The scheduler has passed, and this node has no other component.
const PASSED: &str = "kube-controller-manager has no checkpoint here";

#[test]
fn a_scheduler_with_only_its_pods_token_cannot_become_static() {
    let cases = [
        ("--v=2", "", REFUSED),
        ("--config=/tls/key", "leaderElection: {leaderElect: true}", REFUSED),
        ("--config=/tls/key", "clientConnection: {kubeconfig: /k}", PASSED),
        ("--kubeconfig=/k", "", PASSED),
    ];
    for_each(&cases, |(flag, config, outcome)| {
        let (node, daemon) = Node::with_web();
        let mut pod = objects::parent(SCHEDULER);
        let container = &mut pod["spec"]["containers"][0];
        container["command"] = json!([SCHEDULER, flag]);
        container["volumeMounts"][1]["mountPath"] =
            "/var/run/secrets/kubernetes.io/serviceaccount".into();
        node.api.apply(&objects::secret(SCHEDULER, config));
        node.api.apply(&pod);
        node.wait_for_key(SCHEDULER, config);
        drop(daemon);
        fails(&node, "unpivot --dry-run --kubeconfig=kubeconfig", outcome);
    });
}
