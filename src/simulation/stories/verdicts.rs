//! What status says along the way.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::{master_with, only_master};
use crate::simulation::clock::{MINUTE, SECOND};
use crate::simulation::schedule::Fault::{self, Rollout};
use crate::simulation::workloads::App::{self, Apiserver, Checkpointer, Scheduler};
use crate::simulation::workloads::Behaviour::{Exits, Good, Idles};
use crate::simulation::workloads::Options;
use crate::simulation::world::World;

#[test]
#[should_panic(expected = "promise 13")]
fn the_check_of_a_verdict_fails_for_a_node_that_would_not_return() {
    let mut world = only_master();
    world.inject(Fault::LoseImages(Apiserver));
    world.nudge();
    assert_eq!(world.unsafe_reasons(), ["ImageMissing"]);
    world.assert_survives_reboot();
}

#[test]
fn a_good_rollout_shows_no_error_and_is_not_safe_until_it_is_proven() {
    for app in [Apiserver, Scheduler, Checkpointer] {
        let mut world = only_master();
        let old = world.assigned(app);
        world.inject(Rollout(app, Good));
        world.run_for(SECOND);
        let errors = RefCell::new(BTreeSet::new());
        world.run_until(5 * MINUTE, "its proof", |world| {
            errors
                .borrow_mut()
                .extend(App::ALL.iter().filter_map(|app| Some(world.reason(*app)?.to_owned())));
            let is_proven = world.record(app).is_some_and(|r| r.last_known_good() != Some(&old));
            assert!(is_proven || !world.unsafe_reasons().is_empty(), "{app:?}");
            is_proven
        });
        assert_eq!(errors.take(), BTreeSet::new(), "{app:?}");
    }
}

#[test]
fn a_crash_is_named_until_a_parent_serves() {
    let mut world = only_master();
    let good = world.assigned(Apiserver);
    world.inject(Rollout(Apiserver, Exits));
    world.until_state(Apiserver, "fellBack");
    world.until_checkpoint_serves(Apiserver, &good);
    let (status, pod) = (world.status(Apiserver), &world.node.cluster.pod(Apiserver).unwrap().name);
    let command = format!("kubectl -n kube-system logs {pod} -c main --previous");
    assert!(status.error.as_ref().unwrap().message.contains(&command), "{status:?}");
    assert_eq!(status.crash.as_ref().map(|crash| crash.exit_code), Some(1));
    world.inject(Fault::Undo(Apiserver));
    world.until_rest();
    assert_eq!(world.status(Apiserver).crash, None);
}

#[test]
fn an_essential_revision_that_is_damaged_just_before_a_rollout_is_mended_from_memory() {
    let mut world = only_master();
    let files = world.disk.tree("/store".as_ref()).into_keys();
    let mut keys = files.filter(|path| path.ends_with("key"));
    let key = keys.find(|path| path.to_string_lossy().contains("kube-scheduler")).unwrap();
    world.disk.damage(&key, Vec::clear).unwrap();
    world.checks_one_verdict_in = None;
    world.inject(Rollout(Scheduler, Good));
    world.until_rest();
    assert_eq!(world.verdicts(Scheduler), ["proven", "proven"]);
}

#[test]
fn it_is_not_safe_while_a_checkpoint_cannot_be_proven() {
    let mut world = only_master();
    world.inject(Rollout(Scheduler, Idles));
    world.run_for(10 * SECOND);
    world.inject(Fault::Shutdown);
    world.run_for(30 * SECOND);
    world.inject(Fault::DeleteNode);
    world.run_for(5 * MINUTE);
    assert_eq!(world.of(Scheduler).state.active(), Some(&world.assigned(Scheduler)));
    assert_eq!(world.unsafe_reasons(), ["RolloutUnderWay"]);
}

#[test]
fn a_scheduler_that_cannot_be_proven_is_safe_once_it_is_checked_or_stands_by() {
    for (behaviour, stands_by, reasons) in
        [(Good, false, &[][..]), (Idles, true, &[]), (Idles, false, &["RolloutUnderWay"])]
    {
        let mut world = master_with(App::Agent, Options::default(), stands_by);
        world.node.peer_keeps_lease = stands_by;
        world.inject(Rollout(Scheduler, behaviour));
        let has_sandbox = |world: &World| {
            let mut sandboxes = world.node.runtime.sandboxes.iter();
            sandboxes.any(|it| it.template.app == Scheduler && it.template.version == 1)
        };
        world.run_until(MINUTE, "its sandbox", has_sandbox);
        world.run_for(20);
        // Nothing then shows which key the pod has started with.
        world.inject(Fault::RotateKey(Scheduler));
        world.run_for(10 * SECOND);
        // An idle scheduler leaves the pods in place, and the own pod may not be deleted.
        world.inject(Fault::Label(stands_by || behaviour == Good));
        world.run_for(10 * MINUTE);
        assert_eq!(world.verdicts(Scheduler).last(), Some(&"unproven"));
        assert_eq!(world.unsafe_reasons(), reasons, "{behaviour:?}");
    }
}
