//! The real pass, with its saving, plan and store, against a model of the kubelet, the runtime and the API.
//!
//! `SIMULATION_SEEDS=FIRST..END` picks the schedules.

mod clock;
mod cluster;
mod host;
mod kernel;
mod kubelet;
mod leader;
mod node;
mod operator;
mod promises;
mod runtime;
mod schedule;
mod stories;
mod verdict;
mod workloads;
mod world;

use std::cell::Cell;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering};

use self::schedule::Schedule;

const SEEDS: Range<u64> = 0..30;

thread_local!(static SHOW_JOURNAL: Cell<bool> = const { Cell::new(true) });

#[test]
fn every_promise_holds_on_seeded_schedules() {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(SEEDS, |text| {
        let (first, end) = text.split_once("..").expect("SIMULATION_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let next = AtomicU64::new(seeds.start);
    let search = || {
        SHOW_JOURNAL.set(false);
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|s| *s < seeds.end);
        let failure = seeds.map(Schedule::of).find(fails)?;
        next.store(u64::MAX / 2, Ordering::Relaxed);
        Some(shrink(failure))
    };
    let failure = std::thread::scope(|scope| {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let searches: Vec<_> = (0..threads).map(|_| scope.spawn(search)).collect();
        searches.into_iter().filter_map(|search| search.join().unwrap()).min_by_key(|s| s.seed)
    });
    if let Some(schedule) = failure {
        let seed = schedule.seed;
        eprintln!(
            "\nSIMULATION_SEEDS={seed}..{} replays this, and shrinks it to:\n{schedule}",
            seed + 1
        );
        schedule.run();
        panic!("seed {seed} failed, and did not fail again: the simulation is not deterministic");
    }
}

fn fails(schedule: &Schedule) -> bool {
    catch_unwind(|| schedule.run()).is_err()
}

/// Drops every fault and option that the failure can do without.
fn shrink(mut schedule: Schedule) -> Schedule {
    let simpler = |schedule: &Schedule| {
        let changed = |change: &dyn Fn(&mut Schedule)| {
            let mut changed = schedule.clone();
            change(&mut changed);
            changed
        };
        let fewer =
            (0..schedule.faults.len()).map(|index| changed(&|s| _ = s.faults.remove(index)));
        let unusual = (0..4).filter(|app| schedule.options[*app] != workloads::Options::default());
        let plainer =
            unusual.map(|app| changed(&|s| s.options[app] = workloads::Options::default()));
        fewer.chain(plainer).find(fails)
    };
    while let Some(simpler) = simpler(&schedule) {
        schedule = simpler;
    }
    schedule
}
