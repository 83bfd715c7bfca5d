//! A server that restarts without its data.

use std::time::{Duration, Instant};

use fnlock::{ErrorKind, Locks};
use fnlock_tests::{Proxy, Server, in_time};

use crate::support::{assert_kind, client, cycle, take};

#[tokio::test]
async fn a_fresh_server_grants_nothing_during_the_grace_and_calls_wait_it_out() {
    let before_start = Instant::now();
    let server = Server::start();
    let longer = Duration::from_secs(4);
    let by_builder = Locks::builder(server.bare_url()).restart_grace(longer);
    let granted_after = async |locks: Locks, key| {
        let _guard = locks
            .lock(key)
            .await
            .expect("a call without `wait` waits out the grace");
        before_start.elapsed()
    };
    let (default, by_url, by_builder) = tokio::join!(
        granted_after(client(server.bare_url()), "a"),
        granted_after(client(server.bare_url() + "?restart_grace=4s"), "b"),
        granted_after(by_builder.build().unwrap(), "c"),
    );
    assert!(default >= Duration::from_secs(2), "{default:?}");
    assert!(
        by_url.min(by_builder) >= longer,
        "{by_url:?}, {by_builder:?}"
    );
}

#[tokio::test]
async fn a_holder_learns_of_a_restart_before_anyone_is_granted() {
    let server = Server::start();
    let (holder, rival) = (client(server.url()), client(server.bare_url()));
    let mut guards = Vec::new();
    for n in 0..20 {
        guards.push(take(&holder, &format!("order:{n}")).await);
    }

    server.restart();
    let _new = take(&rival, "order:0").await;
    assert!(guards.iter().all(|guard| !guard.is_held()));
    for guard in guards {
        assert_kind(&guard.release().await.unwrap_err(), ErrorKind::Lost);
    }
    assert!(
        server.get("order:0").is_some(),
        "the rival's lock is untouched"
    );
}

#[tokio::test]
async fn a_client_that_was_already_connected_keeps_the_grace_after_a_restart() {
    let server = Server::start();
    let locks = client(server.bare_url());
    cycle(&locks, "order").await;

    let before_restart = Instant::now();
    server.restart();
    let _guard = take(&locks, "order").await;
    assert!(before_restart.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn fences_rise_after_the_server_loses_its_data() {
    let server = Server::start();
    let mut fences = vec![cycle(&client(server.url()), "order").await];
    server.run(&["FLUSHALL"]);
    fences.push(cycle(&client(server.url()), "order").await);
    server.restart();
    fences.push(cycle(&client(server.url()), "order").await);
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
}

#[tokio::test]
async fn a_holder_cut_off_during_a_restart_has_the_lower_fence_and_gets_no_new_one() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let holder = client(proxy.url());
    let (fenced, unfenced) = (take(&holder, "a").await, take(&holder, "b").await);
    let old_fence = fenced.fence().await.unwrap();

    proxy.silence();
    server.restart();
    assert!(cycle(&client(server.url()), "a").await > old_fence);
    proxy.restore();

    in_time(fenced.lost()).await;
    assert_kind(&unfenced.fence().await.unwrap_err(), ErrorKind::Lost);
}
