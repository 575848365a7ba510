use serde_json::json;

use super::Outcome::{Failed, Proven, UnderWay};
use super::*;
use crate::model::keys;

/// A DaemonSet whose templates are these, the latest last, and which has a pod of each of `pods`.
fn objects(templates: &str, pods: &str) -> Objects {
    let owner = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "web", "uid": "ds", "controller": true}]);
    let metadata = |hash: char| json!({"name": hash, "labels": {"controller-revision-hash": hash}, "ownerReferences": owner});
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let pod =
        |hash| json!({"metadata": metadata(hash), "spec": {"nodeName": "n1"}, "status": ready});
    let template = |(number, hash)| json!({"metadata": metadata(hash), "revision": number});
    Objects {
        workloads: vec![json!({
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": {"name": "web", "uid": "ds", "generation": 2},
            "spec": {"template": {"metadata": {"annotations": {keys::OPT_IN[0]: "true"}}}},
            "status": {"observedGeneration": 2, "desiredNumberScheduled": 1},
        })],
        templates: templates.chars().enumerate().map(template).collect(),
        pods: pods.chars().map(pod).collect(),
    }
}

/// Each parent runs the revision of its own letter. That of `a` is proven, and the last is assigned.
fn node(parents: &str, error: Option<&str>) -> NodeStatus {
    let id = |name: char| name.to_string().repeat(10);
    let parent = |name| json!({"name": name, "revision": id(name), "startedWith": id(name)});
    let workload = json!({
        "namespace": "default", "kind": "daemonset", "name": "web", "servedBy": "parent",
        "essential": true,
        "assigned": parents.chars().last().map(id),
        "error": error.map(|reason| json!({"reason": reason, "message": "Why."})),
        "revisions": [{"id": id('a'), "verdict": "proven"}],
        "parents": parents.chars().map(parent).collect::<Vec<_>>(),
    });
    serde_json::from_value(json!({"node": "n1", "workloads": [workload]})).unwrap()
}

#[test]
fn only_what_a_node_says_of_the_latest_pods_counts() {
    let failed = Some("RevisionFailed");
    for (case, templates, pods, parents, error, expected) in [
        ("at rest", "a", "a", "a", None, Proven),
        ("no new pod yet", "ab", "a", "a", None, UnderWay),
        ("the node has not heard", "ab", "b", "a", None, UnderWay),
        ("on trial", "ab", "b", "b", None, UnderWay),
        ("waiting for a Secret", "ab", "b", "b", Some("ObjectMissing"), UnderWay),
        ("failed beside the old pod", "ab", "ab", "ab", failed, Failed),
        ("just undone", "ba", "ab", "ab", failed, UnderWay),
        ("undone", "ba", "a", "a", None, Proven),
        ("mended, and not heard", "abc", "ac", "ab", failed, UnderWay),
        ("no pod", "a", "", "", None, UnderWay),
    ] {
        let rollout = Rollout::of(&objects(templates, pods), &[node(parents, error)]);
        assert_eq!(rollout.outcome, expected, "{case}: {:?}", rollout.messages);
    }
}

#[test]
fn what_cannot_be_told_is_not_proven() {
    let spoilers: [fn(&mut Objects, &mut NodeStatus); 7] = [
        |all, _| all.workloads[0]["metadata"]["generation"] = 3.into(),
        |all, _| all.workloads.clear(),
        |all, _| {
            all.workloads[0]["status"]["desiredNumberScheduled"] = 0.into();
            all.pods.clear();
        },
        |_, node| {
            let name = "no-longer-annotated".into();
            node.workloads.push(WorkloadStatus { name, ..node.workloads[0].clone() });
        },
        |all, _| all.pods[0]["status"] = json!({}),
        |_, node| node.workloads[0].served_by = "checkpoint".into(),
        |_, node| node.mark_unsafe(Reason::NodeNotReady.because("Why.")),
    ];
    for spoil in spoilers {
        let (mut all, mut node) = (objects("a", "a"), node("a", None));
        spoil(&mut all, &mut node);
        assert_eq!(Rollout::of(&all, &[node]).outcome, UnderWay);
    }
}
