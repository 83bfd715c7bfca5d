//! A healthy server gives `Busy` and a silent one `Unavailable`, whatever else the process is doing.

use std::time::{Duration, Instant};

use fnlock::{ErrorKind, Locks};
use fnlock_tests::{
    Fault, LONG, Proxy, Server, begin, eventually, eventually_async, fails_with, in_time,
    until_waiters, wait_for,
};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::client;

const TIMEOUT: Duration = Duration::from_secs(6);

fn client_with_timeout(proxy: &Proxy) -> Locks {
    let builder = Locks::builder(proxy.url()).timeout(TIMEOUT);
    builder.connect_blocking().unwrap()
}

#[tokio::test]
async fn a_crowd_without_wait_all_get_busy_over_a_slow_link() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let _guard = client(server.url()).lock("order").ttl(LONG).await.unwrap();
    let locks = client(proxy.url());
    proxy.delay(Duration::from_millis(5));
    // At a round trip each, these would take longer than the time limit.
    for call in join_all((0..5000).map(|_| locks.lock("order").into_future())).await {
        fails_with(call, ErrorKind::Busy);
    }
}

#[tokio::test]
async fn waits_as_long_as_the_timeout_end_with_busy_on_a_hot_key() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = client_with_timeout(&proxy);
    // The key spends most of its time between holders, so most waits end with a request in flight.
    proxy.delay(Duration::from_millis(30));
    let call = async |number| {
        sleep(Duration::from_millis(number)).await;
        let request = locks.lock("order").wait(TIMEOUT);
        request.run(|_| sleep(Duration::from_millis(3))).await
    };
    let mut calls = join_all((0..400).map(call)).await;
    calls.retain(Result::is_err);
    assert!(!calls.is_empty());
    for call in calls {
        fails_with(call, ErrorKind::Busy);
    }
}

/// A waiter that named a closed channel would sleep through its turn, and a short wait would end
/// with `Busy` for a free key.
#[tokio::test]
async fn the_first_waiter_after_a_quiet_spell_does_not_count_on_the_closed_subscription() {
    let server = Server::start();
    let (holder, waiter) = (client(server.url()), client(server.url()));
    let channel = || server.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]).pop();
    let hand_over = async || {
        let guard = holder.lock("order").ttl(LONG).await.unwrap();
        let call = begin(waiter.lock("order").wait(LONG));
        until_waiters(&holder, "order", 1).await;
        let channel = wait_for("the waiter subscribes", channel);
        guard.release().await.unwrap();
        in_time(call).await.unwrap().release().await.unwrap();
        channel
    };
    let closed = hand_over().await;
    eventually("the subscription closes", || channel().is_none());

    let mut monitor = server.monitor();
    assert_ne!(hand_over().await, closed);
    let mut commands = monitor.commands();
    commands.retain(|command| command.args.contains(&closed));
    assert!(commands.is_empty(), "{commands:#?}");
}

#[tokio::test]
async fn silence_after_the_first_of_several_keys_costs_one_timeout_not_two() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = client_with_timeout(&proxy);
    let trap = proxy.trap("key:2", Fault::HoldRequest);
    let call = locks.lock_all(["key:1", "key:2"]).ttl(LONG);
    let call = tokio::spawn(call.into_future());
    eventually_async("the second key is asked for", async || trap.is_sprung()).await;
    proxy.silence();
    let silent_since = Instant::now();
    assert_eq!(server.keys(), ["key:1"]);

    fails_with(in_time(call).await.unwrap(), ErrorKind::Unavailable);
    let waited = silent_since.elapsed();
    assert!(waited < TIMEOUT * 7 / 4, "{waited:?}");
    proxy.restore();
    eventually("the first key is given back", || {
        server.get("key:1").is_none()
    });
}
