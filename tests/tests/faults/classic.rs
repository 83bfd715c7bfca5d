//! Sharing a key with a service that uses the classic `SET NX PX` recipe.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use fnlock::{ErrorKind, Status};
use fnlock_tests::{LONG, Server, begin, eventually, fails_with, in_time, until_waiters};

use crate::client;

const UNLOCK: &str =
    "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0";

fn classic_lock(server: &Server) -> bool {
    server.query(&["SET", "order", "classic-token", "NX", "PX", "600000"])
}

fn classic_unlock(server: &Server) {
    assert_eq!(
        server.query::<u8>(&["EVAL", UNLOCK, "1", "order", "classic-token"]),
        1
    );
}

#[tokio::test]
async fn every_kind_of_lock_excludes_the_recipe_and_is_excluded_by_it() {
    let server = Server::start();
    let locks = client(server.url());
    let kinds = || {
        [
            locks.lock("order"),
            locks.lock("order").permits(2),
            locks.lock("order").shared(),
        ]
    };
    for request in kinds() {
        assert!(!request.run(async |_| classic_lock(&server)).await.unwrap());
    }

    assert!(classic_lock(&server));
    for request in kinds() {
        fails_with(request.await, ErrorKind::Busy);
    }
    let status = locks.inspect("order").await.unwrap();
    assert!(
        matches!(&status, Status::Held { holders, .. } if holders.is_empty()),
        "{status:?}"
    );
    classic_unlock(&server);
}

#[tokio::test]
async fn a_waiter_gets_a_key_that_the_recipe_frees_without_a_word() {
    let server = Server::start();
    let locks = client(server.url());
    assert!(classic_lock(&server));
    let waiter = begin(locks.lock("order").wait(LONG));
    until_waiters(&locks, "order", 1).await;
    classic_unlock(&server);
    let _guard = in_time(waiter).await.unwrap();
}

/// Keeps `order` in constant demand from `processes` clients, while the recipe polls for it.
fn the_recipe_gets_turns_beside(processes: usize) {
    struct Stop<'a>(&'a AtomicBool);

    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::SeqCst);
        }
    }

    let server = Server::start();
    let clients: Vec<_> = (0..processes).map(|_| client(server.url())).collect();
    let (turns, inside, stop) = (
        AtomicU32::new(0),
        AtomicBool::new(false),
        AtomicBool::new(false),
    );
    let critical = || {
        assert!(!inside.swap(true, Ordering::SeqCst), "two holders");
        thread::sleep(Duration::from_millis(1));
        inside.store(false, Ordering::SeqCst);
        turns.fetch_add(1, Ordering::SeqCst)
    };
    thread::scope(|scope| {
        let _stop = Stop(&stop);
        for locks in clients.iter().cycle().take(4 * processes) {
            scope.spawn(|| {
                while !stop.load(Ordering::SeqCst) {
                    locks
                        .lock("order")
                        .wait(LONG)
                        .run_blocking(|_| critical())
                        .unwrap();
                }
            });
        }
        let mut last = 0;
        for _ in 0..2 {
            eventually("the fleet is busy", || {
                turns.load(Ordering::SeqCst) > last + 20
            });
            eventually("the recipe gets the key", || classic_lock(&server));
            last = critical();
            classic_unlock(&server);
        }
    });
}

#[test]
fn one_busy_process_does_not_shut_the_recipe_out() {
    the_recipe_gets_turns_beside(1);
}

#[test]
fn a_busy_fleet_does_not_shut_the_recipe_out() {
    the_recipe_gets_turns_beside(3);
}
