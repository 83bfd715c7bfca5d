//! Seeded runs of several cores on virtual time, against a simulated Redis that runs the real scripts.
//!
//! `FNLOCK_SEEDS=0..5000` runs other seeds. A range of one seed also prints all that happens in it.

mod caller;
mod history;
mod keyspace;
mod lua;
mod network;
mod queue;
mod server;
mod timeline;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;

use self::history::Tally;
use self::world::Faults;

fn run_seeds(faults: Faults, usual: Range<u64>) -> Tally {
    let seeds = std::env::var("FNLOCK_SEEDS").map_or(usual, |text| {
        let (start, end) = text.split_once("..").expect("a range such as 0..5000");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let is_traced = seeds.end == seeds.start + 1;
    let (mut tally, mut failed) = (Tally::new(), Vec::new());
    for seed in seeds {
        let Ok(counts) = catch_unwind(|| world::run(seed, faults, is_traced)) else {
            eprintln!("in seed {seed}");
            failed.push(seed);
            continue;
        };
        for (what, count) in counts {
            *tally.entry(what).or_default() += count;
        }
    }
    println!("{tally:?}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    tally
}

/// A run in which little happens would keep every promise.
fn assert_seen(tally: &Tally, also: &[&str]) {
    let always = [
        "fence",
        "min_hold",
        "nested",
        "record",
        "replay",
        "resumed",
        "several keys",
    ];
    for what in always.iter().chain(also) {
        assert!(tally.contains_key(what), "no run had this: {what}");
    }
}

#[test]
fn without_faults_every_call_is_served_or_busy_and_nothing_is_left() {
    assert_seen(&run_seeds(Faults::None, 0..30), &["busy", "cancelled"]);
}

#[test]
fn every_promise_holds_on_a_bad_network_with_paused_clients() {
    let tally = run_seeds(Faults::Network, 0..30);
    assert_seen(&tally, &["lost", "unconfirmed", "unavailable"]);
}

#[test]
fn overlapping_bodies_never_both_succeed_across_a_restart_without_data() {
    assert_seen(&run_seeds(Faults::Restart, 0..100), &["lost", "overlap"]);
}

#[test]
fn locks_and_confirmed_records_survive_a_failover_to_a_lagging_replica() {
    assert_seen(&run_seeds(Faults::Failover, 0..30), &["lost"]);
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    let run = || world::run(1, Faults::Restart, false);
    assert_eq!(run(), run());
}
