//! What a record costs on the wire, and what becomes of it when the network or the server fails.

use std::cell::Cell;
use std::time::Duration;

use fnlock::{Error, ErrorKind, Locks, Outcome};
use fnlock_tests::{Fault, Proxy, Server, eventually, eventually_async};

use crate::{client, is_done};

const KEY: &str = "event:1";
/// Appears on the wire only in the request that writes the record.
const RECEIPT: &str = "the-first-receipt";

fn run(locks: &Locks, body: impl FnOnce()) -> Result<Outcome<String>, Error> {
    locks.idempotent(KEY).name("handler").run_blocking(|_| {
        body();
        Ok(RECEIPT.to_owned())
    })
}

#[track_caller]
fn assert_ran(outcome: Result<Outcome<String>, Error>) {
    assert!(matches!(outcome, Ok(Outcome::Ran(_))), "{outcome:?}");
}

#[track_caller]
fn assert_replays(locks: &Locks) {
    let outcome = run(locks, || panic!("the body ran again"));
    assert!(
        matches!(&outcome, Ok(Outcome::Replayed(it)) if it == RECEIPT),
        "{outcome:?}"
    );
}

fn behind_proxy() -> (Server, Proxy, Locks) {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = Locks::builder(proxy.url()).connect_blocking().unwrap();
    (server, proxy, locks)
}

#[test]
fn a_duplicate_costs_one_round_trip() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = client(&proxy.url());
    assert_ran(run(&client(&server.url()), || ()));
    let mut monitor = server.monitor();
    let mut requests = || {
        let all = monitor.requests().into_iter();
        all.filter(|request| request.args.iter().any(|arg| arg.contains(KEY)))
            .count()
    };

    // Whatever reaches the server while no reply gets back is one round trip.
    let trap = proxy.trap(KEY, Fault::HoldReply);
    std::thread::scope(|scope| {
        scope.spawn(|| assert_replays(&locks));
        trap.wait();
        assert!((1..=2).contains(&requests()));
        proxy.restore();
    });
    locks.shutdown_blocking();
    assert_eq!(requests(), 0);
}

#[test]
fn a_cut_after_the_claim_or_the_record_is_applied_changes_nothing() {
    for request in [KEY, RECEIPT] {
        let (_server, proxy, locks) = behind_proxy();
        let (trap, runs) = (proxy.trap(request, Fault::Cut), Cell::new(0));
        assert_ran(run(&locks, || runs.set(runs.get() + 1)));
        assert!(trap.is_sprung());
        assert_eq!(runs.get(), 1);
        assert_replays(&locks);
    }
}

#[test]
fn a_duplicate_whose_connection_is_cut_still_replays() {
    let (_server, proxy, locks) = behind_proxy();
    assert_ran(run(&locks, || ()));
    let trap = proxy.trap(KEY, Fault::Cut);
    assert_replays(&locks);
    assert!(trap.is_sprung());
}

#[test]
fn the_body_never_runs_while_redis_is_out_of_reach() {
    let (_server, proxy, locks) = behind_proxy();
    proxy.refuse();
    let request = locks.idempotent(KEY).wait(Duration::ZERO);
    let error: Error = request
        .run_blocking::<(), _>(|_| panic!("the body ran"))
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.is_retryable());
}

#[test]
fn a_success_that_cannot_be_recorded_yet_is_returned_and_recorded_later() {
    for outage in [Proxy::refuse, Proxy::silence] {
        let (server, proxy, locks) = behind_proxy();
        let observer = client(&server.url());
        assert_ran(run(&locks, || outage(&proxy)));
        assert!(!is_done(&observer, KEY));
        proxy.restore();
        eventually("the record is written", || is_done(&observer, KEY));
        assert_replays(&observer);
    }
}

#[test]
fn a_record_is_retried_even_after_its_claim_has_expired() {
    let (server, proxy, locks) = behind_proxy();
    let request = locks
        .idempotent(KEY)
        .name("handler")
        .ttl(Duration::from_secs(1));
    assert_ran(request.run_blocking(|_| {
        proxy.refuse();
        Ok(RECEIPT.to_owned())
    }));
    eventually("the claim expires", || server.keys().is_empty());
    proxy.restore();
    eventually("the record is written", || !server.keys().is_empty());
    assert_replays(&locks);
}

#[test]
fn shutdown_waits_for_a_record_that_is_still_owed() {
    let (server, proxy, locks) = behind_proxy();
    let observer = client(&server.url());
    assert_ran(run(&locks, || proxy.refuse()));
    proxy.restore();
    locks.shutdown_blocking();
    assert!(is_done(&observer, KEY));
}

#[tokio::test]
async fn a_success_is_recorded_although_the_caller_drops_the_future() {
    let (server, proxy, locks) = behind_proxy();
    let finished = tokio::sync::Notify::new();
    let call = locks.idempotent(KEY).name("handler").run(|_| async {
        proxy.refuse();
        finished.notify_one();
        Ok::<_, Error>(RECEIPT.to_owned())
    });
    tokio::select! {
        biased;
        () = finished.notified() => {}
        outcome = call => panic!("it did not wait for the record: {outcome:?}"),
    }
    proxy.restore();
    let observer = client(&server.url());
    eventually_async("the record is written", async || is_done(&observer, KEY)).await;
    assert_replays(&observer);
}

#[test]
fn a_success_is_recorded_after_a_restart_lost_its_claim() {
    let server = Server::start();
    let locks = client(&server.url());
    assert_ran(run(&locks, || server.restart()));
    assert_replays(&locks);
}

#[test]
fn a_success_is_recorded_although_the_server_has_filled_up() {
    let server = Server::start();
    let locks = client(&server.url());
    assert_ran(run(&locks, || {
        server.run(&["CONFIG", "SET", "maxmemory", "1"])
    }));
    assert!(is_done(&locks, KEY));
}

#[test]
fn a_strangers_value_is_neither_a_record_nor_overwritten() {
    let server = Server::start();
    let locks = client(&server.url());
    let strangers: [&[&str]; 4] = [
        &["SET", KEY, "theirs"],
        &["SET", KEY, "theirs", "EX", "600"],
        &["SET", KEY, "fnlock1:R:", "EX", "600"],
        &["HSET", KEY, "their", "data"],
    ];
    for stranger in strangers {
        server.run(stranger);
        let before: Vec<u8> = server.query(&["DUMP", KEY]);
        let error = run(&locks, || panic!("the body ran")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::KeyInUse, "{stranger:?}: {error}");
        assert_eq!(server.query::<Vec<u8>>(&["DUMP", KEY]), before);
        server.run(&["DEL", KEY]);
    }
}
