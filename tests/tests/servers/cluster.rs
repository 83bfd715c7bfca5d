//! Failovers, moving slots and odd keys on a Cluster.

use std::time::{Duration, Instant};

use fnlock::{ErrorKind, Locks};
use fnlock_tests::{Cluster, PATIENCE, Server, in_time};

use crate::support::{
    LONG, another_primary, assert_kind, await_renewal, client, cycle, queue_up, refusal, take,
};
use crate::traffic::{LOCK, Traffic};

#[tokio::test(flavor = "multi_thread")]
async fn locks_waiters_and_records_carry_on_when_a_primary_dies() {
    let cluster = Cluster::start();
    let traffic = Traffic::begin(&cluster.url()).await;
    cluster.primary_of(LOCK).stop();
    traffic.assert_carried_on(cluster.primary_of(LOCK)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_planned_failover_loses_nothing_and_is_followed_by_the_grace() {
    let cluster = Cluster::steady();
    let traffic = Traffic::begin(&cluster.bare_url()).await;
    let before_failover = Instant::now();
    let new = cluster.failover(cluster.primary_of(LOCK));
    cycle(&traffic.first, "{shop}:after").await;
    assert!(before_failover.elapsed() >= Duration::from_secs(2));
    traffic.assert_carried_on(new).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn locks_waiters_and_records_carry_on_when_their_slot_moves() {
    let cluster = Cluster::steady();
    let traffic = Traffic::begin(&cluster.url()).await;
    let to = another_primary(&cluster, LOCK);
    cluster.migrate(LOCK, to);
    traffic.assert_carried_on(to).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn locks_waiters_and_records_carry_on_in_a_slot_left_half_moved() {
    let cluster = Cluster::steady();
    let traffic = Traffic::begin(&cluster.url()).await;
    let locks = traffic.first.clone();
    let hold = |key| locks.lock(key).ttl(Duration::from_secs(3)).wait(PATIENCE);
    let (stays, goes) = (hold("{shop}:stays").await, hold("{shop}:goes").await);

    let (from, to) = (cluster.primary_of(LOCK), another_primary(&cluster, LOCK));
    let migration = cluster.begin_migration(LOCK, to);
    for key in [LOCK, "{shop}:goes", "{shop}:running"] {
        migration.move_key(key);
    }
    for _ in 0..4 {
        await_renewal(from, "{shop}:stays");
    }
    for guard in [stays.unwrap(), goes.unwrap()] {
        assert_kind(
            &refusal(&traffic.second, guard.key()).await,
            ErrorKind::Busy,
        );
        guard.release().await.unwrap();
    }
    traffic.assert_carried_on_unseen().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_or_dead_node_does_not_hold_up_keys_on_the_others() {
    let cluster = Cluster::steady();
    // The first in the URL, and so the first that a new client asks.
    let (broken, sound) = (&cluster.nodes()[0], &cluster.nodes()[1]);
    let (stuck_key, key) = (cluster.key_on(broken, "a"), cluster.key_on(sound, "b"));
    // A call that shared a queue with the stuck ones would have to wait as long as they do.
    let patient = Locks::builder(cluster.url()).timeout(LONG).build().unwrap();
    cycle(&patient, &stuck_key).await;

    for fault in [Server::pause, Server::stop] {
        fault(broken);
        let stuck = tokio::spawn(patient.lock(&stuck_key).wait(LONG).into_future());
        for _ in 0..20 {
            in_time(cycle(&patient, &key)).await;
        }
        assert!(!stuck.is_finished());
        stuck.abort();

        let newcomer = client(cluster.url());
        cycle(&newcomer, &key).await;
        assert_kind(
            &refusal(&newcomer, &stuck_key).await,
            ErrorKind::Unavailable,
        );
    }
}

#[tokio::test]
async fn a_plain_url_to_any_cluster_node_reaches_every_slot() {
    let cluster = Cluster::steady();
    let primaries = cluster.primaries();
    for node in [primaries[0], cluster.partner_of(primaries[0])] {
        let locks = Locks::connect(node.url()).await.unwrap();
        let keys: Vec<_> = primaries.iter().map(|it| cluster.key_on(it, "k")).collect();
        let guard = locks.lock_all(&keys).wait(PATIENCE).await.unwrap();
        for (primary, key) in primaries.iter().zip(&keys) {
            assert!(primary.get(key).is_some());
        }
        guard.release().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_with_odd_braces_lock_queue_and_fence_in_their_own_slot() {
    let cluster = Cluster::steady();
    let keys = [
        "plain", "{tag}", "a{b}c{d}", "{}", "{}x{y}", "{", "a{b", "}", "a}b{", "{{a}}", "é{ü",
    ];
    for prefix in ["", "{app}:", "app{:"] {
        let connect = || {
            Locks::builder(cluster.url())
                .prefix(prefix)
                .build()
                .unwrap()
        };
        let (holder, rival) = (connect(), connect());
        for key in keys {
            let guard = take(&holder, key).await;
            let fence = guard.fence().await.unwrap();
            let waiter = queue_up(&holder, &rival, key).await;

            let stored = format!("{prefix}{key}");
            let slot = cluster.slot(&stored).to_string();
            let owner = cluster.primary_of(&stored);
            let mut in_slot: Vec<String> = owner.query(&["CLUSTER", "GETKEYSINSLOT", &slot, "99"]);
            in_slot.retain(|name| name.starts_with(&stored));
            assert!(
                in_slot.contains(&stored) && in_slot.len() >= 3,
                "{in_slot:?}"
            );

            guard.release().await.unwrap();
            assert!(in_time(waiter).await.unwrap() > fence, "{stored}");
        }
    }
}
