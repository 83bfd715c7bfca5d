//! Failovers under Sentinel.

use std::time::Duration;

use fnlock::{ErrorKind, Locks};
use fnlock_tests::{PATIENCE, Sentinel, Server};

use crate::support::{assert_kind, client, cycle, take};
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
