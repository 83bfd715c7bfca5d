//! Promotions that a client sees only in part.

use std::time::Duration;

use fnlock_tests::{NO_GRACE, Sentinel, Server, eventually};

use crate::support::{LONG, assert_kind, client, cycle, heir, refusal, take};

/// Has `leader` promote `heir`, and checks that a lock taken just afterwards has one holder.
async fn assert_failover_loses_nothing(
    sentinel: &Sentinel,
    leader: &Server,
    heir: &Server,
    locks: &fnlock::Locks,
) {
    leader.run(&["SENTINEL", "FAILOVER", Sentinel::NAME]);
    eventually("the replica is promoted", || heir.is_primary());
    let guard = take(locks, "order").await;

    let rival = client(sentinel.url());
    eventually("the sentinels name the new primary", || {
        sentinel.primary().port() == heir.port()
    });
    let second = rival.lock("order").ttl(LONG).await;
    assert!(
        heir.get("order").is_some() && second.is_err(),
        "the grant was thrown away: the first holder is {guard:?}, and the second {second:?}"
    );
}

#[tokio::test]
async fn a_planned_failover_to_a_replica_that_has_just_stalled_loses_no_grant() {
    let sentinel = Sentinel::steady();
    let leader = &sentinel.sentinels()[0];
    let heir = heir(&sentinel, leader);
    let locks = client(sentinel.url());
    cycle(&locks, "first").await;

    heir.pause();
    assert_kind(
        &refusal(&locks, "during").await,
        fnlock::ErrorKind::Unavailable,
    );
    heir.resume();

    assert_failover_loses_nothing(&sentinel, leader, heir, &locks).await;
}

#[tokio::test]
async fn a_planned_failover_led_by_a_sentinel_outside_the_url_loses_no_grant() {
    let sentinel = Sentinel::steady();
    let [leader, second, third] = sentinel.sentinels() else {
        panic!("there are three sentinels")
    };
    let heir = heir(&sentinel, leader);
    let (second, third, name) = (second.address(), third.address(), Sentinel::NAME);
    let locks = client(format!(
        "redis-sentinel://{second},{third}/0{NO_GRACE}#{name}"
    ));
    cycle(&locks, "first").await;

    assert_failover_loses_nothing(&sentinel, leader, heir, &locks).await;
}

#[tokio::test]
async fn a_planned_failover_that_the_client_sees_whole_loses_no_grant() {
    let sentinel = Sentinel::steady();
    let leader = &sentinel.sentinels()[0];
    let heir = heir(&sentinel, leader);
    let locks = client(sentinel.url());
    cycle(&locks, "first").await;

    assert_failover_loses_nothing(&sentinel, leader, heir, &locks).await;
}

#[tokio::test]
async fn a_promoted_replica_still_serves_alone_once_its_statistics_are_reset() {
    let sentinel = Sentinel::start();
    let locks = client(sentinel.url());
    sentinel.replicas()[0].stop();
    cycle(&locks, "before").await;
    sentinel.primary().stop();
    let promoted = sentinel.primary();
    cycle(&locks, "after").await;

    promoted.run(&["CONFIG", "RESETSTAT"]);
    // Longer than the time between two looks at `INFO`.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    locks.lock("order").run(|_| async {}).await.unwrap();
}
