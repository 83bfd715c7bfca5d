//! Eviction, a full server, and what stays in Redis.

use std::time::Duration;

use fnlock::{ErrorKind, Locks};
use fnlock_tests::{PATIENCE, Server, eventually, eventually_async};
use tokio::task::JoinSet;

use crate::support::{assert_kind, await_renewal, client, cycle, refusal};

fn server_with(limit: &str, policy: &str) -> Server {
    let settings = format!("maxmemory {limit}\nmaxmemory-policy {policy}");
    Server::builder().config(settings).start()
}

#[tokio::test]
async fn a_server_that_evicts_is_refused_with_both_fixes() {
    for policy in ["volatile-lru", "volatile-ttl", "allkeys-lfu"] {
        let server = server_with("64mb", policy);
        let at_connect = Locks::connect(server.url()).await.unwrap_err();
        for error in [at_connect, refusal(&client(server.url()), "order").await] {
            assert_kind(&error, ErrorKind::Config);
            for word in [policy, "noeviction", "allow_eviction"] {
                assert!(error.to_string().contains(word), "{error}");
            }
        }
        assert_eq!(server.keys(), [""; 0]);
    }
}

#[tokio::test]
async fn eviction_can_be_accepted_on_the_builder_or_in_the_url() {
    let server = server_with("64mb", "volatile-lru");
    let by_builder = Locks::builder(server.url()).allow_eviction(true);
    let first = cycle(&by_builder.connect().await.unwrap(), "order").await;
    let by_url = client(server.url() + "&allow_eviction=true");
    assert!(cycle(&by_url, "order").await > first);
}

#[tokio::test]
async fn a_server_is_refused_only_while_it_has_both_a_limit_and_an_evicting_policy() {
    let server = server_with("0", "allkeys-lru");
    let locks = client(server.url());
    cycle(&locks, "order").await;

    server.run(&["CONFIG", "SET", "maxmemory", "64mb"]);
    eventually_async("the new limit is noticed", async || {
        let result = locks.lock("order").run(|_| async {}).await;
        result.is_err_and(|error| error.kind() == ErrorKind::Config)
    })
    .await;

    server.run(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
    eventually_async("the fix is noticed", async || {
        locks.lock("order").await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_full_server_grants_nothing_but_held_locks_renew_and_release() {
    let server = server_with("64mb", "noeviction");
    let locks = client(server.url());
    let hold = |key| locks.lock(key).ttl(Duration::from_secs(3)).wait(PATIENCE);
    let guards = [
        hold("plain").await.unwrap(),
        hold("reader").shared().await.unwrap(),
        hold("permit").permits(2).await.unwrap(),
    ];

    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_kind(&refusal(&locks, "new").await, ErrorKind::Unavailable);
    for guard in guards {
        let key = guard.key().to_owned();
        await_renewal(&server, &key);
        guard.release().await.unwrap();
        assert!(!server.keys().contains(&key));
    }

    server.run(&["CONFIG", "SET", "maxmemory", "0"]);
    cycle(&locks, "new").await;
}

/// `FNLOCK_MANY_KEYS=1000000` makes it a million.
#[tokio::test(flavor = "multi_thread")]
async fn nothing_stays_in_redis_after_locking_and_fencing_many_distinct_keys() {
    const TASKS: usize = 100;
    let keys = std::env::var("FNLOCK_MANY_KEYS").map_or(Ok(10_000), |text| text.parse());
    let keys: usize = keys.expect("FNLOCK_MANY_KEYS is a whole number");
    let server = Server::start();
    let locks = client(server.url());

    let mut tasks = JoinSet::new();
    for task in 0..TASKS {
        let locks = locks.clone();
        tasks.spawn(async move {
            for n in (task..keys).step_by(TASKS) {
                cycle(&locks, &format!("order:{n}")).await;
            }
        });
    }
    tasks.join_all().await;
    assert!(
        server.query::<u64>(&["DBSIZE"]) > 0,
        "fences leave counters for a while"
    );
    eventually("Redis is empty", || server.query::<u64>(&["DBSIZE"]) == 0);
}
