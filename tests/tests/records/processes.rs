//! Duplicates that come from another process, and first runs whose process dies or stops.

use std::collections::HashMap;
use std::time::Instant;

use fnlock::{Error, Status, idempotent};
use fnlock_tests::{Role, Server, Worker, eventually, read_line};

use crate::{client, is_done};

/// Prints `running`, and returns whatever line the test then sends.
#[idempotent(key = "charge:1", fingerprint = payload, ttl = "3s")]
fn charge(payload: &HashMap<String, u64>) -> Result<String, Error> {
    println!("running");
    Ok(read_line())
}

struct Callers {
    role: Role,
    server: Server,
}

impl Callers {
    fn new() -> Self {
        let role = Role::new("caller", |args| {
            client(&args[0]).install().unwrap();
            // Each process has its own hash seed, and so its own order for these entries.
            let mut payload: HashMap<_, _> = (0..50).map(|n| (n.to_string(), n)).collect();
            payload.insert("cents".into(), args[1].parse().unwrap());
            match charge(&payload) {
                Ok(receipt) => println!("{receipt}"),
                Err(error) => println!("{:?}", error.kind()),
            }
        });
        let server = Server::start();
        Self { role, server }
    }

    fn call(&self, cents: &str) -> Worker {
        self.role.spawn(&[&self.server.url(), cents])
    }

    fn running(&self, cents: &str) -> Worker {
        let caller = self.call(cents);
        caller.expect("running");
        caller
    }

    fn await_waiters(&self, count: usize) {
        let locks = client(&self.server.url());
        eventually("the duplicates wait", || {
            let status = locks.inspect_blocking("charge:1").unwrap();
            matches!(status, Status::Held { waiters, .. } if waiters == count)
        });
    }
}

fn answer(caller: Worker, receipt: &str) -> Vec<String> {
    caller.send(receipt);
    caller.finish()
}

#[test]
fn an_equal_map_from_another_process_replays_and_a_changed_one_is_a_mismatch() {
    let callers = Callers::new();
    // The process exits as soon as the call returns.
    assert_eq!(answer(callers.running("5"), "first"), ["first"]);
    assert_eq!(callers.call("5").finish(), ["first"]);
    assert_eq!(callers.call("6").finish(), ["Mismatch"]);
    assert_eq!(callers.call("5").finish(), ["first"]);
}

#[test]
fn processes_that_waited_get_the_replay_or_a_mismatch() {
    let callers = Callers::new();
    let first = callers.running("5");
    let duplicates = ["5", "6", "5"].map(|cents| callers.call(cents));
    callers.await_waiters(3);
    answer(first, "first");
    assert_eq!(
        duplicates.map(Worker::finish),
        [["first"], ["Mismatch"], ["first"]]
    );
}

#[test]
fn the_default_wait_outlasts_the_claim_of_a_killed_run() {
    let callers = Callers::new();
    callers.running("5").kill();
    let killed = Instant::now();
    let claim_left = callers.server.query::<i64>(&["PTTL", "charge:1"]);

    let retry = callers.running("5");
    assert!(claim_left <= 3000 && claim_left != -1);
    // Both clocks round to a millisecond.
    assert!(killed.elapsed().as_millis() as i64 + 2 >= claim_left);
    assert_eq!(answer(retry, "second"), ["second"]);
    assert_eq!(callers.call("5").finish(), ["second"]);
}

#[test]
fn a_run_that_was_paused_past_its_claim_leaves_the_rivals_record_alone() {
    let callers = Callers::new();
    let mut stale = callers.running("5");
    stale.pause();
    assert_eq!(answer(callers.running("5"), "rival"), ["rival"]);
    stale.resume();
    assert_eq!(answer(stale, "stale"), ["Lost"]);
    assert_eq!(callers.call("5").finish(), ["rival"]);
}

#[test]
fn a_run_that_was_paused_past_its_claim_is_recorded_if_nobody_came() {
    let callers = Callers::new();
    let mut late = callers.running("5");
    late.pause();
    eventually("the claim expires", || callers.server.keys().is_empty());
    late.resume();
    assert_eq!(answer(late, "late"), ["late"]);
    assert!(is_done(&client(&callers.server.url()), "charge:1"));
    assert_eq!(callers.call("5").finish(), ["late"]);
}
