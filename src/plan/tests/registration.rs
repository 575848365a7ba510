//! A parent that goes with its Node.

use super::scene::{ORDINARY, PERIOD, Scene};

fn says(scene: &mut Scene, reason: &str, remedy: &str) {
    scene.wait(3 * PERIOD);
    assert_eq!((scene.state(), scene.reason()), ("standingIn", Some(reason)));
    let message = &scene.record().status.error.as_ref().unwrap().message;
    assert!(message.contains(remedy), "{message}");
}

#[test]
fn status_says_what_happened_and_the_next_step() {
    let mut scene = Scene::standing_in(ORDINARY);
    scene.record().node_selector.insert("role".to_owned(), "master".to_owned());
    scene.list.pods.clear();
    (scene.node.name, scene.node.uid) = ("n1".to_owned(), None);
    says(&mut scene, "NodeDeleted", "Restart the kubelet");
    scene.node.uid = Some("second".to_owned());
    says(&mut scene, "NodeDeleted", "kubectl label node n1 role=master");
    scene.node.labels = scene.record().node_selector.clone();
    scene.node.cluster_created = Some("2029-01-01T00:00:00Z".parse().unwrap());
    says(&mut scene, "NodeDeleted", "forget kube-system/daemonset/web");
    scene.node.cluster_created = Some(scene.now.wall);
    says(&mut scene, "ClusterStateLost", "Restore etcd");
}

#[test]
fn the_old_nodes_pod_counts_on_the_new_one_only_if_it_matches_and_lasts() {
    for (matches, seconds, expected) in [
        (true, PERIOD + 1, "erased"),
        (true, PERIOD - 1, "standingIn"),
        (false, 3 * PERIOD, "standingIn"),
    ] {
        let mut scene = Scene::at_rest(ORDINARY);
        if !matches {
            scene.pod('a').node_selector.insert("master".to_owned(), String::new());
        }
        scene.node.uid = Some("second".to_owned());
        scene.wait(seconds);
        assert_eq!(scene.reason(), None);
        scene.list.pods.clear();
        scene.runtime.clear();
        scene.wait(3 * PERIOD);
        assert_eq!(scene.state(), expected);
    }
}
