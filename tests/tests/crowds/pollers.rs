//! Services that poll with the classic recipe get a fair share of a busy key.

use std::sync::Mutex;
use std::thread::{scope, sleep};
use std::time::Duration;

use fnlock_tests::{LONG, Server};

use crate::client;

const TURNS: usize = 300;

#[test]
fn four_pollers_among_four_waiters_get_their_share_of_the_turns() {
    let server = Server::start();
    // For each turn, whether a poller had it.
    let turns = Mutex::new(Vec::new());
    let is_over = || turns.lock().unwrap().len() >= TURNS;
    let take_turn = |by_poller: bool| {
        turns.lock().unwrap().push(by_poller);
        sleep(Duration::from_millis(25));
    };
    let wait = || {
        let locks = client(server.url());
        while !is_over() {
            locks
                .lock("hot")
                .wait(LONG)
                .run_blocking(|_| take_turn(false))
                .unwrap();
        }
    };
    let poll = |seed| {
        let (mut redis, mut rng) = (server.connection(), fastrand::Rng::with_seed(seed));
        let mut acquire = redis::cmd("SET");
        acquire.arg(&["hot", "a poller's token", "NX", "EX", "600"]);
        while !is_over() {
            sleep(Duration::from_millis(rng.u64(100..200)));
            if acquire.query(&mut redis).unwrap() {
                take_turn(true);
                redis::cmd("DEL").arg("hot").exec(&mut redis).unwrap();
            }
        }
    };
    scope(|scope| {
        for seed in 0..4 {
            scope.spawn(wait);
            scope.spawn(move || poll(seed));
        }
    });

    let turns = turns.into_inner().unwrap();
    let first = turns.iter().position(|&by_poller| by_poller);
    let turns = &turns[first.expect("a poller gets a turn")..];
    let percent = 100 * turns.iter().filter(|&&by_poller| by_poller).count() / turns.len();
    // A fifth is the aim, and chance moves so few turns by several points.
    assert!(
        (15..=75).contains(&percent),
        "the pollers had {percent}% of {} turns",
        turns.len()
    );
}
