//! Clients of format 1 and today's share keys during a deploy.

use std::sync::Mutex;
use std::thread::{scope, sleep};
use std::time::Duration;

use fnlock::{Error, ErrorKind, LockRequest, Locks, Outcome};
use fnlock_tests::{LONG, SHORT, Server, begin, eventually, fails_with, in_time, until_waiters};

use crate::client;
use crate::format1::{KEY, OldClaim, PLAIN, READER};

fn request(locks: &Locks, permits: u32) -> LockRequest {
    let lock = locks.lock(KEY).ttl(LONG);
    match permits {
        READER => lock.shared(),
        PLAIN => lock,
        _ => lock.permits(permits),
    }
}

#[test]
fn a_holder_of_either_kind_keeps_the_other_out() {
    let server = Server::start();
    let locks = client(server.url());
    for (first, second) in [(PLAIN, PLAIN), (READER, PLAIN), (PLAIN, READER)] {
        let mut old = OldClaim::new(&server, first, LONG);
        assert_eq!(old.acquire(""), "done");
        fails_with(request(&locks, second).blocking(), ErrorKind::Busy);
        assert_eq!([old.renew(), old.release()], ["done"; 2]);

        let guard = request(&locks, first).blocking().unwrap();
        let mut old = OldClaim::new(&server, second, LONG);
        assert_eq!(
            [old.acquire(""), old.renew(), old.release()],
            ["busy", "not ours", "not ours"]
        );
        guard.release_blocking().unwrap();
    }
}

#[test]
fn permits_of_both_kinds_count_against_one_limit() {
    let server = Server::start();
    let locks = client(server.url());
    let [mut first, mut second, mut third] = [(); 3].map(|()| OldClaim::new(&server, 3, LONG));
    let ours = request(&locks, 3).blocking().unwrap();
    assert_eq!(
        [first.acquire(""), second.acquire(""), third.acquire("")],
        ["done", "done", "busy"]
    );
    fails_with(request(&locks, 3).blocking(), ErrorKind::Busy);

    // The old client has looked for dead holders by now, and must have found none.
    assert_eq!(first.release(), "done");
    let also_ours = request(&locks, 3).blocking().unwrap();
    assert_eq!(third.acquire(""), "busy");
    ours.release_blocking().unwrap();
    also_ours.release_blocking().unwrap();
    assert_eq!([second.renew(), second.release()], ["done"; 2]);
    assert_eq!(server.query::<String>(&["TYPE", KEY]), "none");
}

#[test]
fn a_shared_key_is_kept_for_the_last_holder_whichever_kind_leaves_first() {
    let server = Server::start();
    let locks = client(server.url());
    for permits in [READER, 2] {
        for old_leaves_first in [true, false] {
            let mut old = OldClaim::new(&server, permits, LONG);
            let guard = request(&locks, permits).blocking().unwrap();
            assert_eq!(old.acquire(""), "done");
            if old_leaves_first {
                assert_eq!(old.release(), "done");
                guard.release_blocking().unwrap();
            } else {
                guard.release_blocking().unwrap();
                assert_eq!([old.renew(), old.release()], ["done"; 2]);
            }
        }
    }
}

#[test]
fn an_old_holder_that_renews_keeps_its_permit_and_a_dead_one_gives_it_up() {
    let server = Server::start();
    let locks = client(server.url());
    let _ours = request(&locks, 2).blocking().unwrap();
    let mut old = OldClaim::new(&server, 2, SHORT);
    assert_eq!(old.acquire(""), "done");
    for _ in 0..12 {
        fails_with(
            request(&locks, 2).wait(SHORT / 8).blocking(),
            ErrorKind::Busy,
        );
        assert_eq!(old.renew(), "done");
    }
    let _freed = request(&locks, 2).wait(10 * SHORT).blocking().unwrap();
    assert_eq!(old.renew(), "not ours");
}

#[tokio::test]
async fn a_new_waiter_gets_a_key_that_an_old_holder_releases() {
    let server = Server::start();
    let locks = client(server.url());
    let mut old = OldClaim::new(&server, PLAIN, LONG);
    assert_eq!(old.acquire(""), "done");
    let waiter = begin(request(&locks, PLAIN).wait(LONG));
    until_waiters(&locks, KEY, 1).await;
    assert_eq!(old.release(), "done");
    drop(in_time(waiter).await.unwrap());
}

/// Each of `kinds` is asked for again and again by one old and one new client, who all queue.
fn assert_contest_keeps_the_limit(kinds: &[u32]) {
    let server = &Server::start();
    let inside = &Mutex::new(Vec::new());
    let body = move |permits: u32| {
        let mut holders = inside.lock().unwrap();
        holders.push(permits);
        let fits = permits == READER || holders.len() <= permits as usize;
        assert!(
            fits && holders.iter().all(|&it| it == permits),
            "{holders:?} are inside"
        );
        drop(holders);
        sleep(Duration::from_millis(5));
        inside.lock().unwrap().pop();
    };
    scope(|scope| {
        for &permits in kinds {
            scope.spawn(move || {
                let locks = client(server.url());
                for _ in 0..15 {
                    request(&locks, permits)
                        .wait(LONG)
                        .run_blocking(|_| body(permits))
                        .unwrap();
                }
            });
            scope.spawn(move || {
                for _ in 0..15 {
                    let mut old = OldClaim::new(server, permits, LONG);
                    eventually("the old client gets its turn", || {
                        old.acquire("q") == "done"
                    });
                    body(permits);
                    assert_eq!(old.release(), "done");
                }
            });
        }
    });
}

#[test]
fn old_and_new_waiters_take_turns_at_a_lock() {
    assert_contest_keeps_the_limit(&[PLAIN; 2]);
}

#[test]
fn old_and_new_waiters_stay_within_the_permits() {
    assert_contest_keeps_the_limit(&[2; 3]);
}

#[test]
fn old_and_new_readers_never_meet_a_writer() {
    assert_contest_keeps_the_limit(&[READER, READER, PLAIN]);
}

fn pay(locks: &Locks, body: impl FnOnce()) -> Result<Outcome<u32>, Error> {
    let request = locks.idempotent(KEY).name("pay").wait(Duration::ZERO);
    request.run_blocking(|_| {
        body();
        Ok(7)
    })
}

#[test]
fn a_new_client_does_not_repeat_an_old_ones_run() {
    let server = Server::start();
    let locks = client(server.url());
    let mut old = OldClaim::new(&server, PLAIN, LONG);
    assert_eq!(old.acquire("r"), "done");
    fails_with(pay(&locks, || panic!("it ran twice")), ErrorKind::Busy);
    assert_eq!(old.record(), "done");
    assert_eq!(
        pay(&locks, || panic!("it ran twice")).unwrap().into_inner(),
        1001
    );
}

#[test]
fn an_old_client_does_not_repeat_a_new_ones_run() {
    let server = Server::start();
    let locks = client(server.url());
    let mut old = OldClaim::new(&server, PLAIN, LONG);
    pay(&locks, || assert_eq!(old.acquire("qr"), "busy")).unwrap();
    let word = old.acquire("qr");
    assert!(word == "record" || word == "stranger", "{word}");
    assert_eq!(old.record(), "not ours");
    assert_eq!(
        pay(&locks, || panic!("it ran twice")).unwrap().into_inner(),
        7
    );
}
