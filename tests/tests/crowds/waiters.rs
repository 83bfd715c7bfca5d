//! Many clients that wait for one key.

use std::time::{Duration, Instant};

use fnlock::{Guard, Locks};
use fnlock_tests::{LONG, Proxy, Server, begin, block_on, in_time, until_waiters};
use futures_util::future::try_join_all;

use crate::bystander::unharmed;
use crate::client;

const CROWD: usize = 100;

fn clients(url: &str, count: usize) -> Vec<Locks> {
    (0..count).map(|_| client(url)).collect()
}

/// Queues every client behind a holder, and gives the guard and a future that ends when all are through.
async fn queue_up(holder: &Locks, crowd: &[Locks]) -> (Guard, impl Future<Output = ()>) {
    let guard = holder.lock("hot").ttl(LONG).await.unwrap();
    let call = |locks: &Locks| begin(locks.lock("hot").wait(LONG).run(|_| async {}));
    let calls: Vec<_> = crowd.iter().map(call).collect();
    until_waiters(holder, "hot", crowd.len()).await;
    (guard, async {
        drop(in_time(try_join_all(calls)).await.unwrap())
    })
}

/// The commands and the bytes that a script passes to Redis, on average, while a crowd goes through.
fn cost_of_a_script(waiters: usize) -> [usize; 2] {
    let server = Server::start();
    let (holder, crowd) = (client(server.url()), clients(&server.url(), waiters));
    block_on(async {
        let (guard, all_through) = queue_up(&holder, &crowd).await;
        let mut monitor = server.monitor();
        guard.release().await.unwrap();
        all_through.await;
        let (requests, inner): (Vec<_>, Vec<_>) = monitor
            .commands()
            .into_iter()
            .partition(|it| it.is_request());
        let scripts = requests
            .iter()
            .filter(|it| it.name.starts_with("EVAL"))
            .count();
        let bytes: usize = inner.iter().flat_map(|it| &it.args).map(String::len).sum();
        [inner.len(), bytes].map(|total| total.div_ceil(scripts))
    })
}

#[test]
fn a_script_does_no_more_work_for_a_long_queue_than_for_a_short_one() {
    let (few, many) = (cost_of_a_script(10), cost_of_a_script(CROWD));
    assert!(
        many[0] <= 2 * few[0] && many[1] <= 2 * few[1],
        "{few:?} became {many:?}"
    );
}

#[test]
fn a_crowd_asks_about_once_a_second_each_reconnects_nobody_and_harms_no_bystander() {
    let server = Server::start();
    let holder = client(server.url());
    let proxy = Proxy::start(&server);
    let crowd = clients(&proxy.url(), CROWD);
    let scripts = || server.calls_of("eval") + server.calls_of("evalsha");
    block_on(async {
        let (guard, all_through) = queue_up(&holder, &crowd).await;
        // The first requests, and those that follow each subscription, are over by then.
        tokio::time::sleep(Duration::from_secs(2)).await;
        let (started, before) = (Instant::now(), scripts());
        tokio::time::sleep(Duration::from_secs(5)).await;
        let each_second =
            (scripts() - before) as f64 / CROWD as f64 / started.elapsed().as_secs_f64();
        assert!(
            each_second < 1.6,
            "each asks {each_second:.2} times a second"
        );

        unharmed(&holder, || {
            guard.release_blocking().unwrap();
            block_on(all_through);
        });
    });
    // One for requests and one for pub/sub.
    assert!(
        proxy.connections_made() <= 2 * CROWD,
        "{}",
        proxy.connections_made()
    );
}

#[test]
fn dead_waiters_cost_a_moment_in_all_and_not_each() {
    const DEAD: usize = 30;
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let (holder, dead, alive) = (
        client(server.url()),
        clients(&proxy.url(), DEAD),
        client(server.url()),
    );
    block_on(async {
        let (guard, _never) = queue_up(&holder, &dead).await;
        let last = begin(alive.lock("hot").wait(LONG));
        until_waiters(&holder, "hot", DEAD + 1).await;
        // Their subscriptions stay open, as when a host loses power.
        proxy.silence();
        let started = Instant::now();
        guard.release().await.unwrap();
        drop(in_time(last).await.unwrap());
        assert!(
            started.elapsed() < Duration::from_secs(6),
            "{:?}",
            started.elapsed()
        );
        proxy.restore();
    });
}

#[test]
fn dead_waiters_leave_the_queue_while_the_key_is_still_held() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let (holder, dead, alive) = (
        client(server.url()),
        clients(&proxy.url(), 10),
        client(server.url()),
    );
    block_on(async {
        let (_guard, _never) = queue_up(&holder, &dead).await;
        let _last = begin(alive.lock("hot").wait(LONG));
        until_waiters(&holder, "hot", 11).await;
        proxy.silence();
        until_waiters(&holder, "hot", 1).await;
        proxy.restore();
    });
}
