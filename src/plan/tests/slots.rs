//! A node that is nearly full of pods.

use super::scene::{APISERVER, ORDINARY, Scene};
use crate::model::{ForeignManifest, Kind, Reach, WorkloadId};
use crate::plan::{has_spare_cpu, pod_slots};

/// Revision 1 is the apiserver's. Those of 2, 3 and 4 are ordinary, and 3 has the highest priority.
fn four_workloads() -> Scene {
    let mut scene = Scene::empty(APISERVER);
    for (parent, digit, priority) in [('a', '1', 0), ('b', '2', 0), ('c', '3', 9), ('d', '4', 0)] {
        scene.id = WorkloadId::new("kube-system", Kind::DaemonSet, &parent.to_string()).unwrap();
        scene.shape.priority = priority;
        scene.create(parent, digit);
        scene.role = ORDINARY;
    }
    scene.pass();
    scene
}

#[test]
fn the_slots_count_only_once_they_run_short() {
    let mut scene = four_workloads();
    let slots = |scene: &Scene, max_pods| {
        pod_slots(max_pods, &Vec::from_iter(&scene.list.pods), &scene.records, &scene.disk)
    };
    assert_eq!([8, 7, 3].map(|max_pods| slots(&scene, max_pods)), [None, Some(3), Some(0)]);
    scene.pod('d').terminal = true;
    assert_eq!(slots(&scene, 7), Some(3), "its replacement will need one");
    scene.disk.foreign.push(<_>::default());
    assert_eq!(slots(&scene, 7), Some(2));
}

#[test]
fn essential_checkpoints_always_stand_in_and_the_rest_by_priority() {
    for (slots, active) in [(None, "1324"), (Some(3), "132"), (Some(2), "13"), (Some(0), "1")] {
        let mut scene = four_workloads();
        (scene.disk.kubelet.pod_slots, scene.api) = (slots, Reach::Away);
        scene.wait(2);
        assert_eq!(scene.manifests(), active);
        assert_eq!(scene.reason(), slots.map(|_| "NoPodSlot"));
    }
}

#[test]
fn a_checkpoint_gives_up_a_slot_that_a_new_pod_needs() {
    let mut scene = four_workloads();
    scene.wait(20);
    assert_eq!(scene.manifests(), "1324");
    scene.disk.kubelet.pod_slots = Some(3);
    scene.pass();
    assert_eq!(scene.manifests(), "132");
}

#[test]
fn the_cpu_is_spare_only_if_every_pod_and_a_surge_still_fit() {
    let mut scene = four_workloads();
    let is_spare = |scene: &Scene, cpu| {
        has_spare_cpu(cpu, &Vec::from_iter(&scene.list.pods), &scene.records, &scene.disk)
    };
    (scene.pod('a').cpu_request, scene.pod('b').cpu_request) = (300, 100);
    scene.disk.foreign.push(ForeignManifest { cpu_request: 50, ..<_>::default() });
    assert!(is_spare(&scene, 1000) && !is_spare(&scene, 999));
    scene.list.pods.remove(0);
    assert!(!is_spare(&scene, 64_000), "the apiserver's request is not known");
}
