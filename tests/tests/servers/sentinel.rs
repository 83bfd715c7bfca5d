//! Failovers under Sentinel.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fnlock::{ErrorKind, Locks};
use fnlock_tests::{PATIENCE, Sentinel, Server, eventually, in_time};
use tokio::task::block_in_place;

use crate::support::{assert_kind, client, cycle, heir, refusal, take};
use crate::traffic::Traffic;

#[tokio::test(flavor = "multi_thread")]
async fn locks_waiters_and_records_carry_on_when_the_primary_dies() {
    let sentinel = Sentinel::start();
    let traffic = Traffic::begin(&sentinel.url()).await;
    sentinel.primary().stop();
    traffic.assert_carried_on(sentinel.primary()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn locks_waiters_and_records_carry_on_when_the_primary_freezes() {
    let sentinel = Sentinel::start();
    let traffic = Traffic::begin(&sentinel.url()).await;
    sentinel.primary().pause();
    traffic.assert_carried_on(sentinel.primary()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn locks_waiters_and_records_carry_on_when_the_primary_is_demoted_with_our_sockets_open() {
    let sentinel = Sentinel::steady();
    let traffic = Traffic::begin(&sentinel.url()).await;
    let old = sentinel.primary();
    let new = sentinel.failover();
    // A sentinel would close the old primary's connections as it did this.
    old.run(&["REPLICAOF", "127.0.0.1", &new.port().to_string()]);
    traffic.assert_carried_on(new).await;
}

/// The old primary goes on for seconds, and so does the replica that was not promoted.
#[tokio::test(flavor = "multi_thread")]
async fn a_planned_failover_loses_no_grant_that_only_the_other_replica_confirmed() {
    let sentinel = Sentinel::steady();
    let locks = client(sentinel.url());
    let mut guards = vec![take(&locks, "first").await];
    let moved = Arc::new(AtomicBool::new(false));
    let taker = tokio::spawn({
        let moved = moved.clone();
        async move {
            while !moved.load(Ordering::SeqCst) {
                guards.push(take(&locks, &guards.len().to_string()).await);
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            guards
        }
    });

    let new = block_in_place(|| sentinel.failover());
    moved.store(true, Ordering::SeqCst);
    let guards = in_time(taker).await.unwrap();
    let lost = guards.iter().filter(|guard| new.get(guard.key()).is_none());
    assert_eq!(lost.count(), 0, "of {}", guards.len());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_starts_while_a_replica_is_being_promoted_waits_for_the_new_primary() {
    let sentinel = Sentinel::steady();
    let leader = &sentinel.sentinels()[0];
    let chosen = heir(&sentinel, leader);
    leader.run(&[
        "SENTINEL",
        "SET",
        Sentinel::NAME,
        "failover-timeout",
        "60000",
    ]);
    chosen.pause();
    leader.run(&["SENTINEL", "FAILOVER", Sentinel::NAME]);
    eventually("the order to take over is sent", || {
        let state: HashMap<String, String> = leader.query(&["SENTINEL", "MASTER", Sentinel::NAME]);
        state
            .get("failover-state")
            .is_some_and(|it| it == "wait_promotion")
    });

    let locks = client(sentinel.url());
    assert_kind(&refusal(&locks, "order").await, ErrorKind::Unavailable);
    chosen.resume();
    let _guard = take(&locks, "order").await;
    assert!(chosen.is_primary() && chosen.get("order").is_some());
}

#[tokio::test]
async fn one_of_two_replicas_can_go_without_a_call_failing() {
    let sentinel = Sentinel::steady();
    let locks = Locks::builder(sentinel.url()).timeout(Duration::from_secs(10));
    let locks = locks.build().unwrap();
    let guard = take(&locks, "held").await;

    for leave in [Server::pause, Server::stop] {
        leave(sentinel.replicas()[0]);
        for _ in 0..200 {
            locks.lock("order").run(|_| async {}).await.unwrap();
        }
    }
    guard.release().await.unwrap();
}

#[tokio::test]
async fn the_last_server_left_serves_alone_once_promoted() {
    let sentinel = Sentinel::start();
    let locks = client(sentinel.url());
    sentinel.replicas()[0].stop();
    let guard = take(&locks, "held").await;

    sentinel.primary().stop();
    assert!(sentinel.primary().get("held").is_some());
    cycle(&locks, "next").await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn one_live_sentinel_is_enough_and_each_side_has_its_own_password() {
    let servers = Server::builder().password("for-data");
    let sentinels = Server::builder().password("for-sentinels");
    let sentinel = Sentinel::start_with(servers, sentinels, PATIENCE);
    let url = |password: &str| {
        let query = format!("?restart_grace=0s&sentinel_password={password}");
        sentinel.url_with(&query).replace("://", "://:for-data@")
    };
    let patient = Locks::builder(url("mistaken")).timeout(Duration::from_secs(30));
    let error = patient.connect().await.unwrap_err();
    assert_kind(&error, ErrorKind::Config);
    assert!(!format!("{error} {error:?}").contains("mistaken"));

    sentinel.sentinels()[0].stop();
    sentinel.sentinels()[1].pause();
    cycle(&client(url("for-sentinels")), "order").await;
}
