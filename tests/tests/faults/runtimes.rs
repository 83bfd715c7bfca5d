//! Nothing depends on a caller's runtime, which may be blocked, shut down, or without I/O.

use std::sync::mpsc;
use std::thread;

use fnlock::{Error, ErrorKind, Locks};
use fnlock_tests::{
    Fault, LONG, PATIENCE, Proxy, SHORT, Server, block_on, eventually, eventually_async,
    fails_with, in_time,
};
use tokio::runtime::{Builder, Runtime};

use crate::client;

/// A runtime that runs only inside `block_on`, and that has made calls already.
fn used_runtime(locks: &Locks) -> Runtime {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(make_calls(locks));
    runtime
}

async fn make_calls(locks: &Locks) {
    for _ in 0..100 {
        locks.lock("other").run(|_| async {}).await.unwrap();
    }
}

/// Runs `runtime` until a request with `needle` has been applied, and holds its reply back.
fn stop_in_flight(runtime: &Runtime, proxy: &Proxy, needle: &str) {
    let trap = proxy.trap(needle, Fault::HoldReply);
    runtime.block_on(eventually_async("the request is sent", async || {
        trap.is_sprung()
    }));
}

#[test]
fn a_runtime_blocked_with_a_request_in_flight_delays_no_other_caller_and_no_renewal() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = client(proxy.url());
    let runtime = used_runtime(&locks);
    let held = runtime
        .block_on(locks.lock("held").ttl(SHORT).into_future())
        .unwrap();
    let call = runtime.spawn(locks.lock("in-flight").ttl(SHORT).into_future());
    stop_in_flight(&runtime, &proxy, "in-flight");
    proxy.restore();

    block_on(in_time(make_calls(&locks)));
    locks.lock("plain").run_blocking(|_| ()).unwrap();
    thread::sleep(2 * SHORT);
    assert!(held.is_held());

    let guard = runtime.block_on(in_time(call)).unwrap().unwrap();
    assert!(guard.is_held());
    fails_with(
        client(server.url()).lock("in-flight").blocking(),
        ErrorKind::Busy,
    );
}

#[test]
fn a_runtime_shut_down_with_an_acquire_in_flight_leaves_no_key() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = client(proxy.url());
    let runtime = used_runtime(&locks);
    runtime.spawn(locks.lock("in-flight").ttl(LONG).into_future());
    stop_in_flight(&runtime, &proxy, "in-flight");
    assert!(server.get("in-flight").is_some());
    drop(runtime);
    proxy.restore();

    eventually("the key is released", || server.get("in-flight").is_none());
    block_on(in_time(make_calls(&locks)));
}

#[test]
fn a_runtime_shut_down_with_a_record_in_flight_still_leaves_the_record() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = client(proxy.url());
    let runtime = used_runtime(&locks);
    let trap = proxy.trap("the receipt", Fault::HoldRequest);
    let pay = async |locks: Locks, receipt: &str| {
        let body = |_| async { Ok::<_, Error>(receipt.to_owned()) };
        locks.idempotent("payment").name("pay").run(body).await
    };
    runtime.spawn(pay(locks.clone(), "the receipt"));
    runtime.block_on(eventually_async("the record is sent", async || {
        trap.is_sprung()
    }));
    drop(runtime);
    proxy.cut();

    let again = block_on(in_time(pay(client(server.url()), "a second charge")));
    assert_eq!(again.unwrap().into_inner(), "the receipt");
}

#[test]
fn a_runtime_without_io_or_timers_can_lock_wait_renew_and_time_out() {
    let (sender, finished) = mpsc::channel();
    thread::spawn(move || {
        let server = Server::start();
        let (locks, rival) = (client(server.url()), client(server.url()));
        Builder::new_current_thread()
            .build()
            .unwrap()
            .block_on(async {
                make_calls(&locks).await;
                let held = locks.lock("held").ttl(SHORT).await.unwrap();
                fails_with(rival.lock("held").wait(2 * SHORT).await, ErrorKind::Busy);
                held.release().await.unwrap();

                server.pause();
                let locks = Locks::builder(server.url()).build().unwrap();
                fails_with(locks.lock("order").await, ErrorKind::Unavailable);
            });
        sender.send(())
    });
    finished.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn a_body_that_blocks_one_worker_keeps_its_lock_while_other_callers_go_on() {
    let server = Server::start();
    let locks = client(server.url());
    let runtime = Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .unwrap();
    let (leave, may_leave) = mpsc::channel();
    let (enter, entered) = mpsc::channel();
    let blocked = locks.clone();
    let blocked = runtime.spawn(async move {
        make_calls(&blocked).await;
        let body = move |_| async move {
            enter.send(()).unwrap();
            may_leave.recv_timeout(PATIENCE)
        };
        blocked.lock("held").ttl(SHORT).run(body).await
    });
    entered.recv_timeout(PATIENCE).unwrap();

    let started = std::time::Instant::now();
    while started.elapsed() < 2 * SHORT {
        let locks = locks.clone();
        let others = runtime.spawn(async move { make_calls(&locks).await });
        block_on(in_time(others)).unwrap();
        thread::sleep(SHORT / 20);
    }
    leave.send(()).unwrap();
    block_on(blocked).unwrap().unwrap().unwrap();
}

#[test]
fn connections_do_not_pile_up_over_many_short_lived_runtimes_and_threads() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = client(proxy.url());
    for _ in 0..100 {
        let locks = locks.clone();
        let caller = thread::spawn(move || {
            block_on(locks.lock("order").run(|_| async {}))?;
            locks.lock("order").run_blocking(|_| ())
        });
        caller.join().unwrap().unwrap();
    }
    assert!(
        proxy.connections_made() <= 3,
        "{}",
        proxy.connections_made()
    );
    drop(locks);
    eventually("the connections close", || proxy.connections() == 0);
}

#[test]
fn the_connections_of_runtimes_that_were_busy_close_with_them() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = client(proxy.url());
    (0..30).for_each(|_| drop(used_runtime(&locks)));
    eventually("only the client's own connections are left", || {
        proxy.connections() <= 3
    });
    block_on(in_time(make_calls(&locks)));
}
