//! On a port that is steered, a change goes unnoticed.

use fastrand::Rng;

use super::*;
use crate::model::DecisionKind::{Activated, Failed, FellBack, HandedOver, Stopped};
use crate::model::{LoopbackCall, RehearsalPhase};
use crate::simulation::cluster::Pod;
use crate::simulation::leader::layout;
use crate::simulation::schedule::Fault::{
    DeletePod, KillContainers, KubeletRestart, LockHandover, PowerCut, Rollout, SilentWatch, Undo,
};
use crate::simulation::workloads::App::{Apiserver, Scheduler};
use crate::simulation::workloads::Behaviour::{Exits, Good, Hangs, Idles, NoImage, Rejects};
use crate::store::Store;

fn surging() -> World {
    let options = Options { shares_port: true, surges: true, ..Options::default() };
    let mut world = World::settled(1, [options, options, <_>::default(), <_>::default()], false);
    world.longest_idle = SECOND;
    world
}

impl World {
    fn containers(&self, app: App) -> Vec<String> {
        self.node.runtime.running(app).map(|(it, _)| it.main().unwrap().id.clone()).collect()
    }

    fn oldest_pod(&mut self, app: App) -> &mut Pod {
        self.node.cluster.version += 1;
        self.node.cluster.pods.iter_mut().find(|it| it.template.app == app).unwrap()
    }

    fn until_two_listen(&mut self) {
        self.run_until(MINUTE, "a second listener", |world| world.node.sockets(6443).len() == 2);
    }
}

#[test]
fn a_good_rollout_needs_no_checkpoint_and_restarts_nothing_else() {
    let mut world = surging();
    let scheduler = world.containers(Scheduler);
    world.inject(Rollout(Apiserver, Good));
    world.until_rest();
    assert_eq!(world.verdicts(Apiserver), ["proven", "proven"]);
    assert_eq!((world.witness.api_away_for, world.count(Apiserver, Activated)), (0, 0));
    assert_eq!(world.containers(Scheduler), scheduler);
}

#[test]
fn a_bad_rollout_and_its_undo_leave_the_old_pod_running() {
    for (behaviour, reason) in [
        (Exits, "RevisionFailed"),
        (Hangs, "RevisionFailed"),
        (Rejects, "RevisionFailed"),
        (NoImage, "ImageMissing"),
    ] {
        let mut world = surging();
        let (old, good) = (world.containers(Apiserver), world.assigned(Apiserver));
        world.inject(Rollout(Apiserver, behaviour));
        world.run_for(10 * MINUTE);
        assert_eq!((world.state(Apiserver), world.reason(Apiserver)), ("standby", Some(reason)));
        assert_eq!(world.status(Apiserver).active, Some(good));
        world.inject(Undo(Apiserver));
        world.until_rest();
        assert_eq!((world.containers(Apiserver), world.witness.api_away_for), (old, 0));
    }
}

#[test]
fn after_a_boot_the_parent_starts_beside_its_checkpoint() {
    let mut world = surging();
    world.inject(PowerCut);
    world.run_until(MINUTE, "the API", World::api_answers);
    world.witness.api_away_for = 0;
    world.until_rest();
    assert_eq!((world.witness.api_away_for, world.count(Apiserver, Activated)), (0, 1));
    assert_eq!((world.count(Apiserver, HandedOver), world.count(Apiserver, Failed)), (1, 0));
}

/// At a boot the DaemonSet's copy comes to lead just as the parents take the CPU.
#[test]
fn a_new_leader_does_not_restart_a_checkpoint_that_is_only_slow() {
    let mut world = surging();
    world.node.slowness = 30 * SECOND;
    world.inject(PowerCut);
    world.until_two_listen();
    let (both, now) = (world.containers(Apiserver), world.node.clock.now);
    // It answers late, and then that it is not ready.
    (world.node.outages.probes, world.node.outages.etcd) = (now + 5 * SECOND, now + 15 * SECOND);
    world.inject(LockHandover);
    world.run_for(15 * SECOND);
    assert_eq!(world.containers(Apiserver), both);
    world.until_rest();
}

#[test]
fn a_new_leader_restarts_a_checkpoint_whose_call_went_astray() {
    let mut world = surging();
    world.node.slowness = 30 * SECOND;
    // The parent waits out a back-off, and then takes the address from its checkpoint.
    world.inject(KillContainers(Apiserver));
    world.run_for(5 * SECOND);
    world.inject(KillContainers(Apiserver));
    world.run_until(MINUTE, "a missed call", |world| {
        world.of(Apiserver).port.listeners.iter().any(|it| it.call == Some(LoopbackCall::Missed))
    });
    let stopped = world.count(Apiserver, Stopped);
    world.inject(LockHandover);
    world.run_until(30 * SECOND, "a restart", |world| world.count(Apiserver, Stopped) > stopped);
    world.until_rest();
}

#[test]
fn a_parent_that_starts_in_the_same_moment_as_its_checkpoint_is_not_blamed() {
    let options = Options { shares_port: true, surges: true, ..Options::default() };
    for seed in 0..40 {
        let mut world =
            World::settled(seed, [options, options, <_>::default(), <_>::default()], false);
        world.inject(KillContainers(Apiserver));
        world.run_for(20 * SECOND);
        world.inject(LockHandover);
        world.until_rest();
        assert_eq!(world.count(Apiserver, FellBack), 0, "seed {seed}");
    }
}

#[test]
fn a_new_pod_that_hangs_gives_way_to_the_checkpoint_once_the_old_one_is_gone() {
    let mut world = surging();
    let good = world.assigned(Apiserver);
    world.inject(Rollout(Apiserver, Hangs));
    world.run_for(5 * MINUTE);
    world.oldest_pod(Apiserver).terminating = true;
    world.until_checkpoint_serves(Apiserver, &good);
    world.run_for(MINUTE);
    assert_eq!(world.witness.api_away_for, 0);
}

#[test]
fn the_old_pods_own_revision_relieves_it_while_a_bad_one_is_on_trial() {
    for behaviour in [Hangs, Rejects, Exits] {
        for delay in [0, 2 * SECOND, 10 * SECOND] {
            let mut world = surging();
            world.inject(Rollout(Apiserver, behaviour));
            world.run_for(SECOND + delay);
            world.oldest_pod(Apiserver).terminating = true;
            world.run_for(10 * MINUTE);
            assert_eq!(world.witness.api_away_for, 0, "{behaviour:?} after {delay} ms");
        }
    }
}

#[test]
fn with_no_steering_a_parent_that_shares_the_port_gets_a_head_start() {
    let options = Options { shares_port: true, ..Options::default() };
    let mut world = master_with(Apiserver, options, false);
    world.node.refuses_steering = true;
    world.inject(Rollout(Apiserver, Good));
    world.until_state(Apiserver, "handingOver");
    let has_port = world
        .node
        .runtime
        .running(Apiserver)
        .any(|(sandbox, process)| !sandbox.is_checkpoint() && process.has_port);
    assert!(has_port);
    world.until_rest();
    assert_eq!(world.verdicts(Apiserver), ["proven", "proven"]);
    assert_eq!(world.status(Apiserver).not_steered.as_deref(), Some("the kernel refuses"));
}

#[test]
fn with_no_steering_a_surge_waits_for_the_operator() {
    for (behaviour, verdict) in [(Good, "proven"), (Hangs, "failed"), (Rejects, "failed")] {
        let mut world = surging();
        let old = world.containers(Apiserver);
        world.node.refuses_steering = true;
        world.inject(Rollout(Apiserver, behaviour));
        world.run_for(10 * MINUTE);
        assert_eq!(world.reason(Apiserver), Some("RolloutBlocked"));
        assert_eq!(world.containers(Apiserver), old);
        world.oldest_pod(Apiserver).terminating = true;
        world.run_for(20 * MINUTE);
        assert_eq!(world.verdicts(Apiserver), ["proven", verdict]);
    }
}

#[test]
fn a_proven_revision_that_does_not_start_again_is_not_safe() {
    let mut world = surging();
    world.run_for(10 * MINUTE);
    world.node.slowness = 5 * MINUTE;
    world.oldest_pod(Apiserver).is_outdated = true;
    world.nudge();
    world.run_for(3 * MINUTE);
    assert_eq!(world.unsafe_reasons(), ["RehearsalFailed"]);
    world.until_rest();
    assert_eq!((world.unsafe_reasons(), world.witness.api_away_for), (vec![], 0));
    assert_eq!(world.verdicts(Apiserver), ["proven"]);
}

#[test]
fn pods_that_share_their_port_take_it_from_a_checkpoint_that_does_not() {
    for seed in 0..10 {
        let mut world = World::settled(seed, [Options::default(); 4], false);
        world.node.cluster.edit(Apiserver).template.options.shares_port = true;
        world.nudge();
        world.run_for(5 * MINUTE);
        assert_eq!(world.verdicts(Apiserver), ["proven", "proven"]);
        assert!(world.is_at_rest());
    }
}

#[test]
fn a_deleted_pod_is_relieved_by_its_successor_or_else_by_its_checkpoint() {
    for (held_back, activations) in [(0, 0), (MINUTE, 1)] {
        let mut world = surging();
        world.inject(Fault::HoldBackReplacement(Apiserver, held_back));
        world.inject(DeletePod(Apiserver));
        world.until_rest();
        assert_eq!(
            (world.witness.api_away_for, world.count(Apiserver, Activated)),
            (0, activations)
        );
    }
}

#[test]
fn with_no_daemon_a_new_pod_gets_no_client() {
    for behaviour in [Good, Hangs, Rejects] {
        let mut world = surging();
        let old = world.containers(Apiserver);
        (world.leader, world.node.outages.leader) = (None, world.node.clock.now + 10 * MINUTE);
        world.inject(Rollout(Apiserver, behaviour));
        world.run_for(9 * MINUTE);
        assert!(world.containers(Apiserver).contains(&old[0]));
        assert_eq!(world.witness.api_away_for, 0);
    }
}

#[test]
fn a_new_leader_carries_on_from_any_step() {
    for behaviour in [Good, Rejects] {
        for delay in (0..6 * SECOND).step_by(750) {
            let mut world = surging();
            world.inject(Rollout(Apiserver, behaviour));
            world.until_two_listen();
            world.run_for(delay);
            world.inject(LockHandover);
            world.run_for(3 * MINUTE);
            let verdict = if behaviour == Good { "proven" } else { "failed" };
            assert_eq!(world.verdicts(Apiserver), ["proven", verdict], "after {delay} ms");
            assert_eq!(world.witness.api_away_for, 0, "after {delay} ms");
        }
    }
}

#[test]
fn no_series_of_changes_is_noticed() {
    for seed in 0..20 {
        let (mut world, mut rng, mut faults) = (surging(), Rng::with_seed(seed), Vec::new());
        for _ in 0..6 {
            let behaviour = [Good, Good, Exits, Hangs, NoImage, Rejects][rng.usize(0..6)];
            let fault = match rng.u8(0..8) {
                0 => LockHandover,
                1 => SilentWatch(rng.u64(0..MINUTE)),
                2 => KubeletRestart(rng.u64(0..20 * SECOND)),
                3 => Undo(Apiserver),
                _ => Rollout(Apiserver, behaviour),
            };
            let longest = [5 * SECOND, 20 * SECOND, 2 * MINUTE][rng.usize(0..3)];
            faults.push((fault, rng.u64(0..longest)));
        }
        for (fault, then) in &faults {
            world.inject(*fault);
            world.run_for(*then);
        }
        world.inject(Undo(Apiserver));
        world.until_rest();
        assert_eq!(world.witness.api_away_for, 0, "{faults:?}");
    }
}

#[test]
fn a_new_scheduler_that_gets_the_lease_early_and_idles_is_stopped() {
    let mut world = surging();
    world.inject(Rollout(Scheduler, Idles));
    world.run_until(MINUTE, "a second scheduler", |world| world.node.sockets(10259).len() == 2);
    let old = world.containers(Scheduler).remove(0);
    world.node.runtime.by_container(&old).unwrap().exit(137, &world.node.clock);
    world.nudge();
    assert!(!world.node.replaces_pods());
    world.run_until(10 * MINUTE, "a scheduler that works", |world| world.node.replaces_pods());
    assert_eq!(world.verdicts(Scheduler), ["proven", "failed"]);
    world.inject(Undo(Scheduler));
    world.until_rest();
}

impl World {
    fn order_rehearsal(&mut self, app: App) {
        let (id, now) = (self.node.cluster.set(app).template.workload(), self.node.clock.wall());
        let mut store = Store::open_on(self.disk.clone(), layout()).unwrap();
        store.amend_orders(|orders| _ = orders.rehearsals.insert(id, now)).unwrap();
        self.node.runtime.version += 1;
    }

    fn rehearse(&mut self, app: App) -> RehearsalPhase {
        self.order_rehearsal(app);
        self.run_for(2 * MINUTE);
        self.of(app).rehearsal.clone().unwrap().phase
    }
}

#[test]
fn a_rehearsal_goes_unnoticed_and_happens_once() {
    let mut world = surging();
    for app in [Apiserver, Scheduler] {
        let parent = world.containers(app);
        assert_eq!(world.rehearse(app), RehearsalPhase::Ended(world.assigned(app)));
        assert_eq!(world.decided(app), [DecisionKind::Rehearsing, DecisionKind::Rehearsed]);
        assert_eq!((world.containers(app), world.witness.api_away_for), (parent, 0));
    }
    assert!(world.is_at_rest() && world.unsafe_reasons().is_empty());
    world.stays_as_it_is(10);
}

#[test]
fn a_rehearsal_waits_for_an_earlier_checkpoint_to_stop() {
    let is_withdrawn = |world: &World| {
        let mut running = world.node.runtime.running(Apiserver);
        running.any(|it| it.0.is_checkpoint()) && world.of(Apiserver).state.active().is_none()
    };
    for begin in
        [|it: &mut World| it.order_rehearsal(Apiserver), |it: &mut World| it.inject(PowerCut)]
    {
        let mut world = surging();
        begin(&mut world);
        world.run_until(2 * MINUTE, "a checkpoint that is stopping", is_withdrawn);
        assert_eq!(world.rehearse(Apiserver), RehearsalPhase::Ended(world.assigned(Apiserver)));
    }
}

#[test]
fn a_rehearsal_finds_a_ruined_key_before_a_boot_does() {
    let mut world = surging();
    world.inject(Fault::RuinKey(Apiserver));
    world.run_for(5 * SECOND);
    assert_eq!(world.unsafe_reasons(), [""; 0]);
    world.rehearse(Apiserver);
    assert!(world.of(Apiserver).rehearsal.as_ref().unwrap().crashed.is_some());
    assert_eq!(
        (world.unsafe_reasons(), world.witness.api_away_for),
        (vec!["RehearsalFailed".into()], 0)
    );
    world.inject(Undo(Apiserver));
    world.until_rest();
    assert_eq!(world.unsafe_reasons(), [""; 0]);
}

#[test]
fn what_cannot_run_twice_is_not_rehearsed() {
    let mut world = only_master();
    for (app, cause) in [(Apiserver, "--permit-port-sharing"), (App::Agent, "same ports")] {
        let RehearsalPhase::Abandoned(why) = world.rehearse(app) else { panic!("{app:?}") };
        assert!(why.contains(cause) && world.decided(app).is_empty(), "{why}");
    }
    let on_pod_network = Options { on_pod_network: true, ..Options::default() };
    let phase = master_with(App::Agent, on_pod_network, false).rehearse(App::Agent);
    assert!(matches!(phase, RehearsalPhase::Ended(_)), "{phase:?}");
}

#[test]
fn a_rehearsal_that_is_cut_short_leaves_nothing_behind() {
    for fault in [LockHandover, PowerCut, DeletePod(Apiserver)] {
        let mut world = surging();
        world.order_rehearsal(Apiserver);
        world.until_two_listen();
        world.inject(fault);
        world.until_rest();
        assert_ne!(world.of(Apiserver).rehearsal.as_ref().unwrap().phase, RehearsalPhase::Running);
        assert_eq!(world.unsafe_reasons(), [""; 0], "{fault:?}");
    }
}

#[test]
fn the_new_pod_is_the_one_on_trial_though_the_clock_was_set_back() {
    let mut world = surging();
    world.inject(Fault::ClockJump(-3600));
    world.inject(Rollout(Apiserver, Rejects));
    world.run_for(MINUTE);
    assert_eq!(world.verdicts(Apiserver), ["proven", "failed"]);
}

#[test]
fn a_slow_apiserver_that_was_blamed_can_still_start_beside_its_checkpoint() {
    let options = Options { shares_port: true, is_slow: true, ..Options::default() };
    let mut world = master_with(Apiserver, options, false);
    world.inject(Rollout(Apiserver, Good));
    world.node.spoilt = Some((world.node.cluster.set(Apiserver).template, SECOND));
    world.until_state(Apiserver, "fellBack");
    world.node.spoilt = None;
    world.run_until(30 * MINUTE, "rest", World::is_at_rest);
    assert_eq!(world.verdicts(Apiserver), ["proven", "proven"]);
}
