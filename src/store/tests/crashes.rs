//! Every operation, stopped at every step that it takes on the disk.

use super::*;
use crate::model::{Action, Records};
use crate::store::Fault;

type Operation = fn(&mut Store) -> Result<()>;

/// Each starts from what the one before has left.
const LIFE: &[(&str, Operation)] = &[
    ("prepare", |store| store.prepare(NODE)),
    ("write the header", join_cluster),
    ("install the binary", |store| store.install_binary(b"first")),
    ("save the first revision", |store| save(store, 1)),
    ("write a token", |store| write_token(store, 1, "first")),
    ("prove", prove),
    ("activate", |store| activate(store, 1)),
    ("renew the token", |store| write_token(store, 1, "second")),
    ("replace the binary", |store| store.install_binary(b"second")),
    ("save another revision", |store| save(store, 2)),
    ("activate without a token", |store| activate(store, 2)),
    ("withdraw", |store| store.withdraw(&web(), &revision(1))),
    ("prune", |store| amend(store, |r| r.revisions.retain(|s| s.id != revision(1)))),
    ("give an order", pause),
    ("set aside", |store| store.set_aside().map(drop)),
    ("save for the new cluster", |store| save(store, 3)),
    ("activate for the new cluster", |store| activate(store, 3)),
    ("withdraw and erase", |store| {
        perform(store, &[(web(), Action::Withdraw(revision(3))), (web(), Action::Erase)])
    }),
    ("save the checkpointer", |store| {
        let mut record = Record { role: Role::Essential, ..Record::default() };
        store.save(&own_draft(), &mut record, Timestamp::UNIX_EPOCH).map(drop)
    }),
    ("activate the checkpointer", |store| {
        store.activate(&web(), &RevisionId::of(&own_draft().snapshot, SALT), &record(store))
    }),
    ("uninstall", |store| perform(store, &[(web(), Action::Uninstall)])),
    ("prepare again", |store| store.prepare(NODE)),
    ("write the header again", join_cluster),
    ("install the binary again", |store| store.install_binary(b"third")),
    ("save a checkpointer that mounts files", |store| save(store, 5)),
    ("activate that", |store| activate(store, 5)),
    ("uninstall that", |store| perform(store, &[(web(), Action::Uninstall)])),
];

/// As installed, the checkpointer mounts nothing from the store, so its manifest can outlive that.
fn own_draft() -> Draft {
    let mut draft = draft(4);
    draft.snapshot.mounts.clear();
    draft.snapshot.live.clear();
    draft
}

fn perform(store: &mut Store, actions: &[(WorkloadId, Action)]) -> Result<()> {
    let outcome = store.apply(actions, &mut Records::new());
    anyhow::ensure!(outcome.faults.is_empty(), "{:?}", outcome.faults);
    Ok(())
}

/// An operation that has just met a fault.
struct Interrupted<'a> {
    name: &'a str,
    operation: Operation,
    disk: Rc<MemoryDisk>,
    store: Store,
    outcome: Result<()>,
    old: &'a View,
    new: &'a View,
    /// For failure messages.
    place: String,
}

/// Runs each operation once for each of its steps, with a fault that `arm` sets at that step.
fn at_every_step(arm: impl Fn(&MemoryDisk, u64), mut check: impl FnMut(Interrupted<'_>)) {
    let disk = blank_disk();
    for &(name, operation) in LIFE {
        let before = disk.duplicate();
        operation(&mut open(&disk)).unwrap();
        disk.cut_power();
        let (old, new) = (&view(&open(&before)), &view(&open(&disk)));
        assert_ne!(old, new, "{name} changed nothing");
        for step in 0.. {
            let disk = before.duplicate();
            let mut store = open(&disk);
            arm(&disk, step);
            let outcome = operation(&mut store);
            if !disk.has_struck() {
                assert!(step > 0, "{name} met no fault");
                break;
            }
            let place = format!("{name}, at step {step}");
            check(Interrupted { name, operation, disk, store, outcome, old, new, place });
        }
    }
}

impl Interrupted<'_> {
    /// Each part is as it was or as it was to be, and all that is named is there.
    fn assert_old_or_new(&self) {
        let Self { old, new, place, .. } = self;
        let mut store = open(&self.disk);
        assert_eq!(store.take_damage(), [""; 0], "{place}");
        let found = view(&store);
        for part in found.keys().chain(old.keys()).chain(new.keys()) {
            let found = found.get(part);
            assert!(found == old.get(part) || found == new.get(part), "{place}: {part}: {found:?}");
        }
        for (id, record) in store.records() {
            assert!(record.revisions.iter().all(|s| store.is_whole(id, &s.id)), "{place}");
        }
        for path in mounted_paths(&store) {
            assert!(exists(&self.disk, &path), "{place}: {} is missing", path.display());
        }
        assert!(store.on_disk().manifests.iter().all(|manifest| manifest.intact), "{place}");
    }

    /// What was reported as done is done. Only `prepare` may leave work for later.
    fn assert_outcome_holds(&self) {
        if self.outcome.is_ok() && !self.name.starts_with("prepare") {
            assert_eq!(&view(&open(&self.disk)), self.new, "{}", self.place);
        }
    }

    fn restart(&mut self) {
        self.store = lead(&self.disk);
    }

    /// A second try succeeds, and lasts.
    fn assert_finishes(&mut self) {
        let place = &self.place;
        (self.operation)(&mut self.store).unwrap_or_else(|error| panic!("{place}: {error:#}"));
        self.disk.cut_power();
        assert_eq!(&view(&open(&self.disk)), self.new, "{place}");
        self.assert_old_or_new();
    }

    fn assert_no_leftovers(&self) {
        let tree = self.disk.tree(Path::new("/"));
        let temporary = tree.keys().find(|path| path.to_string_lossy().contains("/."));
        assert_eq!(temporary, None, "{}", self.place);
    }
}

#[test]
fn a_power_cut_leaves_the_old_or_the_new() {
    at_every_step(
        |disk, step| disk.fail_from(step, Fault::Cut),
        |mut run| {
            run.disk.cut_power();
            run.assert_old_or_new();
            run.assert_outcome_holds();
            run.restart();
            run.assert_finishes();
            run.assert_no_leftovers();
        },
    );
}

#[test]
fn so_does_one_that_spares_some_unsynced_changes() {
    let mut seeds = 0..;
    for _ in 0..4 {
        at_every_step(
            |disk, step| disk.fail_from(step, Fault::Cut),
            |mut run| {
                let seed = seeds.next().unwrap();
                run.place = format!("{}, seed {seed}", run.place);
                run.disk.cut_power_unevenly(seed);
                run.assert_old_or_new();
            },
        );
    }
}

/// The next leader sees what the last one wrote, synced or not.
#[test]
fn a_kill_and_a_later_power_cut_lose_nothing() {
    at_every_step(
        |disk, step| disk.fail_from(step, Fault::Cut),
        |mut run| {
            run.disk.heal();
            run.assert_old_or_new();
            run.restart();
            run.assert_finishes();
            run.restart();
            run.assert_no_leftovers();
        },
    );
}

#[test]
fn the_same_leader_finishes_once_the_disk_works_again() {
    for fault in [Fault::Full, Fault::ReadOnly] {
        at_every_step(
            |disk, step| disk.fail_from(step, fault),
            |mut run| {
                run.disk.heal();
                run.assert_old_or_new();
                run.assert_outcome_holds();
                // A leader that cannot create its store exits.
                if run.name.starts_with("prepare") {
                    run.restart();
                }
                run.assert_finishes();
            },
        );
    }
}

#[test]
fn a_single_failed_write_is_never_taken_for_done() {
    at_every_step(
        |disk, step| disk.fail_at(step, Fault::WriteError),
        |run| {
            run.disk.cut_power();
            run.assert_old_or_new();
            run.assert_outcome_holds();
        },
    );
}

#[test]
fn a_single_failed_read_loses_nothing() {
    at_every_step(
        |disk, step| disk.fail_at(step, Fault::ReadError),
        |mut run| {
            run.assert_old_or_new();
            run.assert_finishes();
        },
    );
}

#[test]
fn an_erasure_makes_an_earlier_withdrawal_last() {
    for erase in [|store| store.erase(&web()), |store| amend(store, |r| r.revisions.clear())]
        as [Operation; 2]
    {
        let disk = filled_disk();
        disk.remove(&layout().manifest(&web(), &revision(1))).unwrap();
        erase(&mut lead(&disk)).unwrap();
        disk.cut_power();
        assert!(open(&disk).on_disk().manifests.is_empty());
    }
}

#[test]
fn a_workload_can_be_saved_again_after_its_erasure_failed() {
    for step in 0..6 {
        let disk = filled_disk();
        let mut store = lead(&disk);
        store.withdraw(&web(), &revision(1)).unwrap();
        disk.fail_at(step, Fault::WriteError);
        store.erase(&web()).unwrap_err();
        save(&mut store, 2).unwrap();
        activate(&mut store, 2).unwrap();
        disk.cut_power();
        assert!(open(&disk).is_whole(&web(), &revision(2)), "step {step}");
    }
}

#[test]
fn a_full_disk_does_not_stop_a_recovery() {
    let disk = filled_disk();
    disk.fail_from(0, Fault::Full);
    let mut store = lead(&disk);
    let error = save(&mut store, 3).unwrap_err();
    assert!(format!("{error:#}").contains("No space left"), "{error:#}");

    activate(&mut store, 2).unwrap();
    disk.cut_power();
    assert!(open(&disk).is_active(&web(), &revision(2)));

    disk.heal();
    assert!(!exists(&disk, &layout().reserve()));
    store.verify_all();
    assert!(exists(&disk, &layout().reserve()), "the reserve is not restored");
}

/// The store and the manifest folder may be on different file systems.
#[test]
fn a_store_that_cannot_be_written_does_not_stop_a_recovery() {
    let disk = filled_disk();
    let mut store = lead(&disk);
    amend(&mut store, |record| record.stands_for.name = "web-other".into()).unwrap();
    disk.fail_at(0, Fault::ReadOnly);
    activate(&mut store, 2).unwrap();
    assert!(disk.has_struck());
    assert!(store.is_active(&web(), &revision(2)));
}

#[test]
fn a_read_only_disk_opens_whole() {
    let disk = filled_disk();
    let before = view(&open(&disk));
    disk.remove(&layout().reserve()).unwrap();
    disk.fail_from(0, Fault::ReadOnly);
    assert_eq!(view(&lead(&disk)), before);
    assert!(disk.has_struck());
}

#[test]
fn a_restart_and_a_repeated_save_write_nothing() {
    let disk = filled_disk();
    let writes = disk.writes();
    let mut store = lead(&disk);
    save(&mut store, 2).unwrap();
    store.refresh().unwrap();
    store.verify_all();
    assert_eq!(disk.writes(), writes);
}

#[test]
fn pruning_and_uninstalling_leave_no_secret() {
    let disk = filled_disk();
    let mut store = lead(&disk);
    amend(&mut store, |record| record.revisions.clear()).unwrap();
    assert!(store.is_whole(&web(), &revision(1)), "an active revision was pruned");
    let names = format!("{:?}", disk.tree(Path::new("/")).keys());
    assert!(!names.contains(revision(2).as_str()) && !names.contains("token-2"), "{names}");

    store.set_aside().unwrap();
    perform(&mut store, &[(web(), Action::Uninstall)]).unwrap();
    disk.cut_power();
    assert_eq!(disk.list(&layout().store).unwrap(), [""; 0]);
}
