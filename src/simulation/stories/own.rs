//! The checkpointer's own rollouts.

use super::only_master;
use crate::model::DecisionKind::{Activated, HandedOver, Proven};
use crate::model::Origin;
use crate::plan::Identity;
use crate::simulation::clock::{MINUTE, SECOND};
use crate::simulation::leader::TRIAL;
use crate::simulation::schedule::Fault::{self, Rollout};
use crate::simulation::workloads::App::{Apiserver, Checkpointer};
use crate::simulation::workloads::Behaviour::{Exits, Good};

#[test]
fn the_static_copy_follows_a_checkpointer_that_leads_well_and_no_other() {
    let mut world = only_master();
    let static_copy = |world: &crate::simulation::world::World| {
        let origins = world.static_pods(Checkpointer).map(|pod| &pod.spec.origin);
        let revisions = origins.filter_map(|o| {
            if let Origin::Checkpoint { revision, .. } = o { Some(revision) } else { None }
        });
        revisions.cloned().collect::<Vec<_>>()
    };
    world.inject(Rollout(Checkpointer, Good));
    world.run_for(10 * SECOND);
    let good = world.assigned(Checkpointer);
    assert!(!static_copy(&world).contains(&good));
    world.until_rest();
    assert_eq!(static_copy(&world), std::slice::from_ref(&good));

    world.inject(Rollout(Checkpointer, Exits));
    world.run_for(5 * MINUTE);
    assert_eq!(
        (static_copy(&world), world.reason(Checkpointer)),
        (vec![good], Some("RevisionFailed"))
    );
    assert!(matches!(world.leader.as_ref().unwrap().identity, Identity::StaticCopy(_)));
    world.inject(Fault::PowerCut);
    world.run_until(MINUTE, "the API's return", |world| world.count(Apiserver, HandedOver) == 1);
}

#[test]
fn the_static_copy_stays_on_an_image_that_runs_though_the_runtime_no_longer_lists_it() {
    let mut world = only_master();
    world.inject(Rollout(Checkpointer, Good));
    world.until_rest();
    world.node.lost_images.insert(world.node.cluster.set(Checkpointer).template.image());
    let changes = world.witness.manifest_changes;
    world.nudge();
    assert_eq!(world.reason(Checkpointer), Some("ImageMissing"));
    assert_eq!(world.witness.manifest_changes, changes);
}

#[test]
fn the_old_static_copy_stays_until_the_new_one_runs() {
    let mut world = only_master();
    world.inject(Rollout(Checkpointer, Good));
    world.run_until(5 * MINUTE, "the move", |world| world.count(Checkpointer, Activated) == 1);
    assert_eq!(world.static_pods(Checkpointer).count(), 2);
    world.until_rest();
    assert_eq!(world.static_pods(Checkpointer).count(), 1);
}

#[test]
fn a_version_that_cannot_list_pods_does_not_lead_well() {
    let mut world = only_master();
    let old = world.assigned(Checkpointer);
    world.inject(Rollout(Checkpointer, Good));
    world.run_for(10 * SECOND);
    assert_ne!(world.assigned(Checkpointer), old);
    world.inject(Fault::ListRefused(4 * TRIAL));
    world.run_for(3 * TRIAL);
    assert_eq!(world.count(Checkpointer, Proven), 0);
    world.run_for(3 * TRIAL);
    assert_eq!(world.count(Checkpointer, Proven), 1);
}
