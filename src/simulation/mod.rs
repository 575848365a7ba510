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
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use self::schedule::{STARTS, Schedule};

const SEEDS: Range<u64> = 0..30;

/// A quarter of a schedule's time goes to the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
        let firsts = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|first| *first < seeds.end.min(seeds.start + STARTS));
        firsts.flat_map(|first| failures_from_one_start(first..seeds.end)).collect::<Vec<_>>()
    };
    let mut failures: Vec<_> = std::thread::scope(|scope| {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let searches: Vec<_> = (0..threads).map(|_| scope.spawn(search)).collect();
        searches.into_iter().flat_map(|search| search.join().unwrap()).collect()
    });
    failures.sort_unstable();
    if let Some(&seed) = failures.first() {
        SHOW_JOURNAL.set(false);
        let schedule = shrink(Schedule::of(seed));
        eprintln!("\nThese seeds fail: {failures:?}");
        eprintln!("SIMULATION_SEEDS={seed}..{} replays one, and shrinks it to:", seed + 1);
        eprintln!("{schedule}");
        SHOW_JOURNAL.set(true);
        // Dropped in a panic, the start would show its journal too.
        schedule.run(Box::leak(schedule.start().into()));
        panic!("seed {seed} failed, and did not fail again: the simulation is not deterministic");
    }
}

/// Each needs a timing too rare for a story. A change to the model can make them miss it.
#[test]
fn every_promise_holds_in_rare_races() {
    let races: [(&str, &[u64]); 11] = [
        ("copies trade listeners", &[10_299, 19_274]),
        ("they do so as the API goes", &[42_422, 69_133]),
        ("either of two copies has missed its call", &[19_993, 46_335]),
        ("listeners come and go between two looks", &[58_713, 80_749]),
        ("two slow copies take the loopback address in turn", &[62_336]),
        ("one listener goes and another comes as the clients wait to move", &[572_618]),
        ("a copy that rejects every client made its call in time", &[510_910]),
        ("the Node is deleted under a first scheduler that replaces no pod", &[624_340]),
        ("neither the first apiserver nor the first scheduler works", &[885_042]),
        ("the runtime goes away just as a copy seems to have missed its call", &[211_895]),
        ("two copies start together while another master's API answers", &[781_206]),
    ];
    for (race, seeds) in races {
        for schedule in seeds.iter().copied().map(Schedule::of) {
            assert!(!fails(|| schedule.run(&schedule.start())), "{race}: {}", schedule.seed);
        }
    }
}

/// Of the seeds that have the same start as the first.
fn failures_from_one_start(seeds: Range<u64>) -> Vec<u64> {
    let Ok(start) = catch_unwind(|| Schedule::of(seeds.start).start()) else {
        return vec![seeds.start];
    };
    let seeds = seeds.step_by(STARTS.try_into().unwrap());
    seeds.filter(|seed| fails(|| Schedule::of(*seed).run(&start))).collect()
}

fn fails(run: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(run)).is_err()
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
        fewer.chain(plainer).find(|it| fails(|| it.run(&it.start())))
    };
    while let Some(simpler) = simpler(&schedule) {
        schedule = simpler;
    }
    schedule
}
