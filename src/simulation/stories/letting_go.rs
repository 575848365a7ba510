//! Hints that an essential parent is gone for good, and losses that are no hint at all.

use super::{master_with, one_of_several_masters, only_master};
use crate::model::DecisionKind::{Activated, Erased, Retiring};
use crate::simulation::clock::{MINUTE, SECOND};
use crate::simulation::leader::GRACE;
use crate::simulation::schedule::Fault;
use crate::simulation::workloads::App::{self, Agent, Apiserver, Scheduler};
use crate::simulation::workloads::Options;

#[test]
fn a_demoted_master_loses_its_checkpoints() {
    let mut world = one_of_several_masters();
    world.demote();
    world.run_until(5 * MINUTE, "the erasure", |world| {
        world.leader.as_ref().unwrap().real.records.len() == 1
    });
    assert!(App::ALL[..3].iter().all(|app| world.count(*app, Erased) == 1));
}

#[test]
fn the_only_control_plane_stays_though_its_node_is_demoted() {
    let mut world = only_master();
    world.demote();
    world.run_for(5 * MINUTE);
    assert_eq!(
        (world.state(Apiserver), world.reason(Apiserver)),
        ("standingIn", Some("StillNeeded"))
    );
    assert_eq!(world.decided(Apiserver), [Activated]);
    assert_eq!(world.decided(Scheduler), [Activated, Retiring, Activated]);
    assert_eq!(world.reason(Scheduler), Some("StillNeeded"));
    world.inject(Fault::LockHandover);
    world.stays_as_it_is(30);

    world.inject(Fault::PowerCut);
    world.run_for(30 * MINUTE);
    assert_eq!((world.count(Apiserver, Retiring), world.count(Scheduler, Retiring)), (0, 1));
    world.inject(Fault::MendCluster);
    world.until_rest();
}

#[test]
fn a_replica_that_has_moved_waits_on_disk_for_the_api_to_be_lost() {
    let mut world =
        master_with(Scheduler, Options { is_deployment: true, ..Options::default() }, true);
    world.inject(Fault::HoldBackReplacement(Scheduler, 20 * MINUTE));
    world.inject(Fault::DeletePod(Scheduler));
    world.run_for(GRACE - SECOND);
    assert_eq!(world.state(Scheduler), "standingIn");
    world.run_for(10 * MINUTE);
    assert_eq!(
        (world.state(Scheduler), world.node.runtime.running(Scheduler).count()),
        ("reserve", 0)
    );

    world.inject(Fault::EtcdOutage(MINUTE));
    world.run_for(SECOND);
    assert_eq!(world.state(Scheduler), "standingIn");
    world.until_state(Scheduler, "reserve");
    world.until_rest();
}

#[test]
fn a_replica_that_has_nowhere_to_go_returns_to_replace_itself() {
    let mut world =
        master_with(Scheduler, Options { is_deployment: true, ..Options::default() }, false);
    world.inject(Fault::HoldBackReplacement(Scheduler, 10 * MINUTE));
    world.inject(Fault::DeletePod(Scheduler));
    world.until_state(Scheduler, "reserve");
    world.until_state(Scheduler, "standingIn");
    world.stays_as_it_is(5);
    world.until_rest();
    assert_eq!(world.of(Scheduler).failed_experiments, 0);
}

#[test]
fn what_goes_with_the_node_or_with_etcd_is_kept_even_beside_another_master() {
    for (loss, reason) in
        [(Fault::DeleteNode, "NodeDeleted"), (Fault::LoseEtcd, "ClusterStateLost")]
    {
        for mut world in [only_master(), one_of_several_masters()] {
            world.inject(loss);
            world.run_for(10 * MINUTE);
            world.inject(Fault::PowerCut);
            world.run_for(10 * MINUTE);
            for app in [Apiserver, Scheduler, Agent] {
                assert_eq!((world.state(app), world.reason(app)), ("standingIn", Some(reason)));
            }
            assert!(App::ALL.iter().all(|app| world.count(*app, Retiring) == 0));

            world.inject(Fault::MendCluster);
            world.until_rest();
            world.inject(Fault::DeleteWorkload(Agent));
            world.until_state(Agent, "none");
        }
    }
}
