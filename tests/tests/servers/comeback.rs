//! The grace and the replica requirement on a primary that has a past.

use std::time::{Duration, Instant};

use fnlock::{ErrorKind, Locks};
use fnlock_tests::{
    Proxy, Sentinel, Server, ServerBuilder, begin, eventually, eventually_async, in_time,
};

use crate::support::{LONG, assert_kind, client, cycle, refusal, take};

/// `Server::restart` removes a snapshot only if it has the usual name.
fn keeping_its_snapshot() -> ServerBuilder {
    Server::builder().config("dbfilename kept.rdb")
}

/// From Redis 7 on, such a primary starts a new replication history, as a promoted replica does.
#[tokio::test]
async fn a_primary_restarted_from_its_snapshot_still_needs_its_replica() {
    let primary = keeping_its_snapshot().start();
    let replica = primary.add_replica();
    let locks = client(primary.url());
    cycle(&locks, "order").await;

    eventually("the replica's snapshot is done", || {
        primary.count("rdb_bgsave_in_progress") == 0
    });
    primary.run(&["SET", "saved", "yes"]);
    primary.run(&["SAVE"]);
    replica.stop();
    primary.restart();
    assert!(primary.get("saved").is_some());
    assert_kind(&refusal(&locks, "order").await, ErrorKind::Unavailable);

    replica.restart();
    cycle(&locks, "order").await;
}

#[tokio::test]
async fn a_primary_that_lost_its_replicas_grants_only_while_most_sentinels_vouch_for_it() {
    let sentinel = Sentinel::steady();
    let (primary, replicas) = (sentinel.primary(), sentinel.replicas());
    replicas.iter().for_each(|replica| replica.stop());
    eventually("the primary is alone", || {
        primary.count("connected_slaves") == 0
    });
    let majority = &sentinel.sentinels()[1..];
    majority.iter().for_each(Server::pause);
    let locks = client(sentinel.url());
    assert_kind(&refusal(&locks, "order").await, ErrorKind::Unavailable);

    majority.iter().for_each(Server::resume);
    cycle(&locks, "order").await;
}

#[tokio::test]
async fn the_grace_runs_from_the_end_of_a_slow_load() {
    let (keys, each, grace) = (16, Duration::from_millis(250), Duration::from_secs(2));
    let server = keeping_its_snapshot()
        .config(format!("key-load-delay {}", each.as_micros()))
        .config("rdbcompression no")
        .start();
    // A server that is loading answers its clients after every 2 MiB.
    for key in 0..keys {
        server.run(&["SETRANGE", &key.to_string(), "2097152", "x"]);
    }
    server.run(&["SAVE"]);
    server.stop();

    let locks = Locks::builder(server.bare_url()).restart_grace(grace);
    let call = begin(locks.timeout(LONG).build().unwrap().lock("order"));
    let before_restart = Instant::now();
    server.restart();
    let _guard = in_time(call).await.unwrap();
    let waited = before_restart.elapsed();
    assert!(waited >= each * keys + grace, "{waited:?}");
}

/// A client that hears no more from the one sentinel in its URL, once the proxy refuses.
fn client_behind_proxy(sentinel: &Sentinel) -> (Locks, Proxy) {
    let proxy = Proxy::start(&sentinel.sentinels()[0]);
    let (port, name) = (proxy.port(), Sentinel::NAME);
    let url = format!("redis-sentinel://127.0.0.1:{port}/0?restart_grace=4s#{name}");
    (client(url), proxy)
}

#[tokio::test]
async fn a_replaced_primary_that_comes_back_empty_costs_no_lock() {
    let sentinel = Sentinel::start();
    let (locks, proxy) = client_behind_proxy(&sentinel);
    let guard = take(&locks, "order").await;
    proxy.refuse();

    let old = sentinel.primary();
    old.stop();
    let new = sentinel.primary();
    old.restart();
    let ended = tokio::time::timeout(Duration::from_secs(1), guard.lost()).await;
    assert!(ended.is_err(), "the lock was given up");
    guard.release().await.unwrap();
    eventually("the key is free", || new.get("order").is_none());
}

#[tokio::test]
async fn a_holder_learns_of_a_restart_within_the_grace_though_no_sentinel_answers() {
    let sentinel = Sentinel::steady();
    let (locks, _proxy) = client_behind_proxy(&sentinel);
    let (guard, primary) = (take(&locks, "order").await, sentinel.primary());
    sentinel.sentinels().iter().for_each(Server::pause);

    primary.stop();
    let stopped = Instant::now();
    primary.restart();
    in_time(guard.lost()).await;
    assert!(stopped.elapsed() < Duration::from_secs(4));
}

#[tokio::test]
async fn a_long_grace_keeps_no_operator_from_a_restarted_primary() {
    let sentinel = Sentinel::steady();
    let (locks, primary) = (
        client(sentinel.url_with("?restart_grace=5m")),
        sentinel.primary(),
    );
    locks.inspect("order").await.unwrap();
    let _waiter = begin(locks.lock("order").wait(LONG));

    primary.restart();
    for _ in 0..10 {
        eventually_async("the operator is answered", async || {
            locks.inspect("order").await.is_ok()
        })
        .await;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
