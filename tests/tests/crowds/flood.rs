//! More calls at once than Redis can answer.

use std::task::{Context, Waker};

use fnlock::{ErrorKind, Locks};
use fnlock_tests::{LONG, PATIENCE, Proxy, SHORT, Server, block_on, fails_with, in_time};
use futures_util::future::join_all;

/// How many calls may wait to be sent to one node.
const LIMIT: usize = 131_072;

#[test]
fn calls_past_the_limit_are_refused_without_waiting_for_their_time_limit() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = Locks::builder(proxy.url())
        .timeout(LONG)
        .connect_blocking()
        .unwrap();
    proxy.silence();
    // Some are in flight, and those do not count.
    let start = |number| {
        let mut call = Box::pin(locks.lock(format!("order:{number}")).into_future());
        let poll = call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        (call, poll.is_ready())
    };
    let mut calls: Vec<_> = (0..LIMIT + 5_000).map(start).collect();
    assert!(calls[..LIMIT - 100].iter().all(|(_, ended)| !ended));

    let one_more =
        block_on(async { tokio::time::timeout(PATIENCE / 3, locks.lock("one more")).await });
    fails_with(
        one_more.expect("it is refused at once"),
        ErrorKind::Unavailable,
    );

    calls.clear();
    proxy.restore();
    fnlock_tests::eventually("the backlog has room again", || {
        locks.lock("later").run_blocking(|_| ()).is_ok()
    });
}

#[test]
fn a_flood_of_calls_does_not_cost_a_held_lock() {
    let server = Server::start();
    let locks = Locks::builder(server.url()).connect_blocking().unwrap();
    let held = locks.lock("held").ttl(SHORT).blocking().unwrap();
    let call = |number| locks.lock(format!("order:{number}")).run(|_| async {});
    let results = block_on(in_time(join_all((0..50_000).map(call))));
    assert!(results.iter().any(Result::is_ok));
    for error in results.into_iter().filter_map(Result::err) {
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    }
    assert!(held.is_held());
    held.release_blocking().unwrap();
}
