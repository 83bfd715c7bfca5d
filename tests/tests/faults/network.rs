//! Connections that are cut, silent or slow at the worst moment.

use std::cell::Cell;
use std::future::pending;
use std::time::{Duration, Instant};

use fnlock::{ErrorKind, LockRequest, Locks};
use fnlock_tests::{
    Fault, LONG, Proxy, SHORT, Server, begin, eventually, eventually_async, fails_with, in_time,
};
use futures_util::future::join_all;

use crate::client;

/// Far more than any of the library's limits, and far less than the tests' patience.
const STALL: Duration = Duration::from_secs(15);

/// The ways to hold the key `order` alone, which are stored differently.
const KINDS: [fn(&Locks) -> LockRequest; 3] = [
    |locks| locks.lock("order"),
    |locks| locks.lock("order").permits(2),
    |locks| locks.lock("order").shared(),
];

/// A client behind a proxy, whose scripts the server already knows.
async fn proxied() -> (Server, Proxy, Locks) {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = client(proxy.url());
    for kind in KINDS {
        kind(&locks).run(async |_| ()).await.unwrap();
    }
    (server, proxy, locks)
}

#[tokio::test]
async fn a_call_dropped_before_its_grant_arrives_frees_the_key() {
    let (server, proxy, locks) = proxied().await;
    for kind in KINDS {
        let trap = proxy.trap("order", Fault::HoldReply);
        let call = begin(kind(&locks).ttl(LONG).run(async |_| panic!("the body ran")));
        trap.wait();
        assert_eq!(server.keys(), ["order"]);
        drop(call);
        proxy.restore();
        eventually("the key is freed", || server.keys().is_empty());
    }
}

#[tokio::test]
async fn a_cut_after_the_acquire_runs_the_body_once_and_one_release_frees_the_key() {
    let (server, proxy, locks) = proxied().await;
    for kind in KINDS {
        let trap = proxy.trap("order", Fault::Cut);
        let runs = Cell::new(0);
        kind(&locks)
            .ttl(LONG)
            .run(async |_| runs.set(runs.get() + 1))
            .await
            .unwrap();
        assert!(trap.is_sprung());
        assert_eq!((runs.get(), server.keys()), (1, vec![]));
    }
}

#[tokio::test]
async fn a_token_found_on_a_late_retry_is_not_trusted_past_its_keys_expiry() {
    let (server, proxy, locks) = proxied().await;
    let trap = proxy.trap("order", Fault::CutAndRefuse);
    let call = begin(locks.lock("order").ttl(SHORT * 3).wait(LONG));
    trap.wait();
    tokio::time::sleep(SHORT).await;
    proxy.restore();
    let guard = in_time(call).await.unwrap();
    proxy.silence();
    eventually("the key expires", || server.get("order").is_none());
    assert!(!guard.is_held());
}

#[tokio::test]
async fn a_grant_that_arrives_after_its_key_expired_is_not_trusted() {
    let (server, proxy, locks) = proxied().await;
    let trap = proxy.trap("order", Fault::HoldReply);
    let call = begin(
        locks
            .lock("order")
            .ttl(SHORT / 4)
            .run(async |_| panic!("two holders")),
    );
    trap.wait();
    let rival = client(server.url()).lock("order").wait(LONG).await.unwrap();
    proxy.restore();
    assert!(
        in_time(call)
            .await
            .is_err_and(|error| error.is_retryable() && !error.body_finished())
    );
    rival.release().await.unwrap();
}

#[tokio::test]
async fn a_cut_after_the_release_is_success() {
    let (server, proxy, locks) = proxied().await;
    for kind in KINDS {
        let trap = kind(&locks)
            .ttl(LONG)
            .run(async |_| proxy.trap("order", Fault::Cut))
            .await
            .unwrap();
        assert!(trap.is_sprung());
        assert_eq!(server.keys(), [""; 0]);
    }
}

#[tokio::test]
async fn a_release_that_fails_is_success_and_is_retried() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = Locks::builder(proxy.url()).build().unwrap();
    locks
        .lock("order")
        .ttl(LONG)
        .wait(LONG)
        .run(async |_| proxy.refuse())
        .await
        .unwrap();
    assert_eq!(server.keys(), ["order"]);
    proxy.restore();
    eventually("the release is retried", || server.keys().is_empty());
}

#[tokio::test]
async fn an_acquire_delivered_after_its_release_only_orphans_the_key_for_one_ttl() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = Locks::builder(proxy.url()).build().unwrap();
    let trap = proxy.trap("order", Fault::HoldRequest);
    locks
        .lock("order")
        .ttl(SHORT)
        .wait(LONG)
        .run(async |_| assert!(trap.is_sprung()))
        .await
        .unwrap();

    let mut monitor = server.monitor();
    proxy.restore();
    eventually("the stale request arrives", || {
        monitor.requests().iter().any(|it| it.name == "SET")
    });
    eventually("the orphan is gone", || server.keys().is_empty());
}

#[tokio::test]
async fn silence_during_a_hold_stops_the_body_before_the_key_expires() {
    let (server, proxy, locks) = proxied().await;
    let call = locks.lock("order").ttl(SHORT).run(async |lease| {
        proxy.silence();
        loop {
            // A poll may begin just before the deadline and then stall, so the lease has the last word.
            assert!(
                server.get("order").is_some() || !lease.is_held(),
                "the body outlived its key"
            );
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    });
    let outcome: Result<(), _> = in_time(call).await;
    assert!(!fails_with(outcome, ErrorKind::Lost).body_finished());
}

#[tokio::test]
async fn a_hold_survives_cuts_and_a_half_open_connection() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = Locks::builder(proxy.url()).build().unwrap();
    let ttl = SHORT * 3;
    let call = locks.lock("order").ttl(ttl).wait(LONG).run(async |_| {
        let made = proxy.connections_made();
        proxy.cut();
        eventually_async("it reconnects", async || proxy.connections_made() > made).await;
        proxy.silence_open();
        tokio::time::sleep(ttl).await;
    });
    in_time(call).await.unwrap();
}

#[tokio::test]
async fn a_stopped_or_silent_server_gives_unavailable_in_time_and_calls_work_when_it_is_back() {
    let server = Server::start();
    let locks = Locks::builder(server.url()).build().unwrap();
    let outages: [[fn(&Server); 2]; 2] = [
        [Server::stop, Server::restart],
        [Server::pause, Server::resume],
    ];
    for [begin_outage, end_outage] in outages {
        locks
            .lock("before")
            .wait(LONG)
            .run(async |_| ())
            .await
            .unwrap();
        begin_outage(&server);
        let started = Instant::now();
        let call = locks
            .lock("order")
            .run(async |_| panic!("the body ran without the lock"));
        let (call, inspected) = tokio::join!(call, locks.inspect("order"));
        assert!(fails_with(call, ErrorKind::Unavailable).is_retryable());
        fails_with(inspected, ErrorKind::Unavailable);
        assert!(started.elapsed() < STALL);
        end_outage(&server);
        eventually("calls work again", || {
            locks.lock("after").run_blocking(|_| ()).is_ok()
        });
    }
}

#[tokio::test]
async fn a_call_with_a_longer_wait_outlasts_an_outage() {
    let server = Server::start();
    let locks = Locks::builder(server.url())
        .timeout(SHORT / 2)
        .build()
        .unwrap();
    server.stop();
    let call = begin(locks.lock("order").wait(LONG));
    fails_with(locks.lock("other").await, ErrorKind::Unavailable);
    server.restart();
    let _guard = in_time(call).await.unwrap();
}

#[tokio::test]
async fn shutdown_ends_although_the_server_is_silent() {
    let server = Server::start();
    let locks = Locks::builder(server.url()).build().unwrap();
    let guard = locks.lock("order").ttl(LONG).wait(LONG).await.unwrap();
    server.pause();
    drop(guard);
    let started = Instant::now();
    in_time(locks.shutdown_within(Duration::from_secs(1))).await;
    assert!(started.elapsed() < STALL);
}

#[tokio::test]
async fn overload_gives_errors_in_time_and_costs_no_holder_its_lock() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = Locks::builder(proxy.url()).build().unwrap();
    let holder = locks.lock("held").ttl(SHORT * 3).wait(LONG).await.unwrap();
    let _blocked = begin(
        locks
            .lock("held")
            .wait(LONG)
            .run(async |_| pending::<()>().await),
    );

    // More calls than a link this slow can carry within their time limit.
    proxy.delay(Duration::from_millis(300));
    let started = Instant::now();
    let flood = (0..30_000).map(|n| {
        locks
            .lock(format!("flood:{n}"))
            .ttl(SHORT * 3)
            .run(async |_| ())
    });
    let errors: Vec<_> = join_all(flood)
        .await
        .into_iter()
        .filter_map(Result::err)
        .collect();
    assert!(started.elapsed() < STALL * 2);
    assert!(
        !errors.is_empty(),
        "the flood was too small to overload the link"
    );
    assert_eq!(
        errors
            .iter()
            .find(|error| !error.is_retryable())
            .map(ToString::to_string),
        None
    );

    proxy.restore();
    holder.release().await.unwrap();
    eventually("no key is left", || {
        !server.keys().iter().any(|key| key.starts_with("flood:"))
    });
}
