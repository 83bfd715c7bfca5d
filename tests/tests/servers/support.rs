//! Short forms that the tests here share.

use std::collections::HashMap;
use std::time::Duration;

use fnlock::{Error, ErrorKind, Guard, Locks, Status};
use fnlock_tests::{Cluster, PATIENCE, Sentinel, Server, eventually, eventually_async, in_time};
use tokio::task::JoinHandle;

/// A `ttl` that no test outlasts.
pub const LONG: Duration = Duration::from_secs(300);

/// A new client, which shares nothing with any other but the server.
pub fn client(url: impl AsRef<str>) -> Locks {
    Locks::builder(url.as_ref()).build().unwrap()
}

/// Takes `key`, waiting out other holders and outages.
pub async fn take(locks: &Locks, key: &str) -> Guard {
    locks.lock(key).ttl(LONG).wait(PATIENCE).await.unwrap()
}

/// Takes `key`, fences, and gives it back.
pub async fn cycle(locks: &Locks, key: &str) -> u64 {
    let guard = take(locks, key).await;
    let fence = guard.fence().await.unwrap();
    guard.release().await.unwrap();
    fence
}

/// Has `rival` queue for a key that `holder` has. The task ends with the rival's fence.
pub async fn queue_up(holder: &Locks, rival: &Locks, key: &'static str) -> JoinHandle<u64> {
    let rival = rival.clone();
    let waiter = tokio::spawn(async move { cycle(&rival, key).await });
    eventually_async("the waiter is queued", async || {
        matches!(
            holder.inspect(key).await,
            Ok(Status::Held { waiters: 1.., .. })
        )
    })
    .await;
    waiter
}

/// One client waits for a key that another holds, and gets it.
pub async fn hand_over(holder: &Locks, rival: &Locks) {
    let guard = take(holder, "order").await;
    let waiter = queue_up(holder, rival, "order").await;
    // Long enough for the waiter to have subscribed and asked again.
    tokio::time::sleep(Duration::from_millis(500)).await;
    guard.release().await.unwrap();
    in_time(waiter).await.unwrap();
}

/// The error that a call for `key` gives, having checked that its body did not run.
pub async fn refusal(locks: &Locks, key: &str) -> Error {
    let call = locks.lock(key).ttl(LONG);
    let body = |_| async { panic!("the body ran for {key}") };
    in_time(call.run(body)).await.map(|_: ()| ()).unwrap_err()
}

#[track_caller]
pub fn assert_kind(error: &Error, kind: ErrorKind) {
    assert_eq!(error.kind(), kind, "{error}");
}

/// Waits until the expiry of `key` on `server` moves later.
pub fn await_renewal(server: &Server, key: &str) {
    let mut least = i64::MAX;
    eventually("the lock is renewed", || {
        let left: i64 = server.query(&["PTTL", key]);
        assert!(left > 0, "{key} is gone");
        least = least.min(left);
        left > least
    });
}

/// A primary that does not serve `key`.
pub fn another_primary<'a>(cluster: &'a Cluster, key: &str) -> &'a Server {
    let owner = cluster.primary_of(key).port();
    let mut primaries = cluster.primaries().into_iter();
    primaries.find(|primary| primary.port() != owner).unwrap()
}

/// Leaves `leader` one replica to promote, and returns that replica.
pub fn heir<'a>(sentinel: &'a Sentinel, leader: &Server) -> &'a Server {
    let [chosen, other] = sentinel.replicas()[..] else {
        panic!("there are two replicas")
    };
    other.run(&["CONFIG", "SET", "replica-priority", "0"]);
    eventually("the leader has one replica to choose", || {
        let replicas: Vec<HashMap<String, String>> =
            leader.query(&["SENTINEL", "REPLICAS", Sentinel::NAME]);
        replicas.iter().any(|it| it["slave-priority"] == "0")
    });
    chosen
}
