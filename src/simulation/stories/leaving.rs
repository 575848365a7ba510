//! Parents that go, for good or not, and the checkpointer's own leaving.

use super::{one_of_several_masters, only_master};
use crate::model::DecisionKind::{Activated, Erased, HandedOver, HandingOver, Retiring};
use crate::simulation::clock::{MINUTE, SECOND};
use crate::simulation::leader::GRACE;
use crate::simulation::schedule::Fault;
use crate::simulation::workloads::App::{Agent, Apiserver, Checkpointer, Scheduler};

#[test]
fn a_deleted_pod_stays_deleted() {
    let mut world = only_master();
    world.inject(Fault::DeleteWorkload(Agent));
    world.run_for(GRACE - SECOND);
    assert_eq!(world.state(Agent), "retiring");
    world.until_rest();
    assert_eq!(world.decided(Agent), [Retiring, Erased]);
    assert!(
        !world
            .disk
            .tree("/store".as_ref())
            .keys()
            .any(|path| path.to_string_lossy().contains("agent"))
    );
}

#[test]
fn a_retiring_checkpoint_returns_when_the_api_goes_and_its_grace_starts_again() {
    let mut world = only_master();
    world.inject(Fault::DeleteWorkload(Agent));
    world.run_for(GRACE / 2);
    world.inject(Fault::EtcdOutage(5 * SECOND));
    world.until_rest();
    assert_eq!(world.decided(Agent), [Retiring, Activated, Retiring, Erased]);
}

#[test]
fn a_stale_list_erases_nothing() {
    let mut world = only_master();
    world.inject(Fault::HoldBackReplacement(Agent, 5 * SECOND));
    world.inject(Fault::DeletePod(Agent));
    world.until_state(Agent, "retiring");
    world.inject(Fault::SilentWatch(10 * MINUTE));
    world.run_for(5 * GRACE);
    assert_eq!((world.state(Agent), world.count(Agent, Erased)), ("standby", 0));
}

#[test]
fn a_list_that_is_refused_erases_nothing() {
    let mut world = only_master();
    world.inject(Fault::DeleteWorkload(Agent));
    world.until_state(Agent, "retiring");
    world.inject(Fault::ListRefused(10 * GRACE));
    world.run_for(9 * GRACE);
    assert_eq!(world.state(Agent), "retiring");
    world.until_rest();
}

#[test]
fn an_essential_workload_is_never_erased_for_its_absence() {
    let mut world = one_of_several_masters();
    world.inject(Fault::DeleteWorkload(Scheduler));
    world.run_for(60 * MINUTE);
    assert_eq!(world.decided(Scheduler), [Activated]);
}

#[test]
fn an_essential_successor_without_the_annotation_is_handed_over_to_before_the_erasure() {
    let mut world = only_master();
    world.inject(Fault::Annotate(Apiserver, false));
    world.until_rest();
    let decided = world.decided(Apiserver);
    assert_eq!(decided, [Activated, HandingOver, HandedOver, Retiring, Erased]);
}

#[test]
fn uninstall_is_held_back_by_an_essential_checkpoint() {
    let mut world = only_master();
    world.inject(Fault::DeleteWorkload(Checkpointer));
    world.run_for(10 * GRACE);
    assert_eq!(world.reason(Checkpointer), Some("UninstallBlocked"));
    assert_eq!(world.state(Agent), "standby");
    world.inject(Fault::PowerCut);
    world.run_until(MINUTE, "the API's return", |world| world.count(Apiserver, HandedOver) == 1);
}

#[test]
fn uninstall_leaves_nothing_and_disturbs_no_parent_wherever_the_power_goes() {
    for operations in (0..400).step_by(7) {
        let mut world = one_of_several_masters();
        world.inject(Fault::Annotate(Apiserver, false));
        world.inject(Fault::Annotate(Scheduler, false));
        world.until_rest();
        let agent = world.node.cluster.pod(Agent).cloned();
        world.inject(Fault::DeleteWorkload(Checkpointer));
        world.run_for(GRACE - SECOND);
        assert_eq!(world.state(Agent), "standby");
        world.inject(Fault::PowerCutMidWrite(operations));
        world.run_until(10 * MINUTE, "the uninstall", |world| {
            world.node.runtime.running(Checkpointer).count()
                + world.static_pods(Checkpointer).count()
                == 0
        });
        world.disk.heal();
        assert!(world.store_is_empty());
        assert_eq!(world.node.cluster.pod(Agent).cloned(), agent);
        if world.cut_is_armed {
            return;
        }
    }
    panic!("the uninstall takes more operations than were tried");
}

#[test]
fn a_checkpointer_that_drops_its_annotation_retires_only_its_static_copy() {
    let mut world = one_of_several_masters();
    for app in [Apiserver, Scheduler, Checkpointer] {
        world.inject(Fault::Annotate(app, false));
    }
    world.run_until(10 * MINUTE, "the erasure", |world| world.count(Checkpointer, Erased) == 1);
    assert_eq!((world.static_pods(Checkpointer).count(), world.state(Agent)), (0, "standby"));
}

#[test]
fn only_an_apiserver_is_kept_for_the_api_going_away_whenever_it_stops() {
    let mut world = only_master();
    world.inject(Fault::DeleteWorkload(Agent));
    for _ in 0..3 {
        world.until_state(Agent, "retiring");
        world.run_for(5 * SECOND);
        world.inject(Fault::EtcdOutage(5 * SECOND));
        world.until_state(Agent, "standingIn");
    }
    world.until_state(Agent, "none");
}

#[test]
fn an_erasure_that_the_disk_refused_is_not_retried_on_the_same_list() {
    let mut world = only_master();
    world.inject(Fault::HoldBackReplacement(Agent, 2 * GRACE - 5 * SECOND));
    world.inject(Fault::DeletePod(Agent));
    world.until_state(Agent, "retiring");
    world.run_for(5 * SECOND);
    world.inject(Fault::ReadOnlyDisk(2 * GRACE));
    world.run_until(MINUTE, "the first try", |world| world.reason(Agent) == Some("StoreFailed"));
    world.inject(Fault::SilentWatch(10 * MINUTE));
    world.run_for(5 * GRACE);
    assert_eq!((world.state(Agent), world.count(Agent, Erased)), ("standby", 0));
}
