//! What waiting costs, and how it copes when wake-ups do not arrive.

use std::time::{Duration, Instant};

use fnlock::Locks;
use fnlock_tests::{LONG, Proxy, Role, SHORT, Server, begin, eventually, in_time, until_waiters};
use futures_util::future::try_join_all;

use crate::client;

fn channels(server: &Server) -> Vec<String> {
    server.query(&["PUBSUB", "CHANNELS"])
}

/// The waiter's channel, once its place in the queue names it.
fn channel_in_queue(server: &Server) -> String {
    fnlock_tests::wait_for("the queue names the waiter's channel", || {
        let channel = channels(server).pop()?;
        let names_it = |key: &String| {
            let fields: Vec<Vec<u8>> = server.try_query(&["HVALS", key]).unwrap_or_default();
            String::from_utf8_lossy(&fields.concat()).contains(&channel)
        };
        server.keys().iter().any(names_it).then_some(channel)
    })
}

/// Queues `waiter` behind `holder`, runs `meanwhile`, releases, and sees the waiter get the key.
async fn hand_over(holder: &Locks, waiter: &Locks, meanwhile: impl FnOnce()) {
    let guard = holder.lock("order").ttl(LONG).await.unwrap();
    let call = begin(waiter.lock("order").wait(LONG));
    until_waiters(holder, "order", 1).await;
    meanwhile();
    guard.release().await.unwrap();
    in_time(call).await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_release_wakes_the_waiter_on_its_channel() {
    let server = Server::start();
    let mut monitor = server.monitor();
    let mut channel = String::new();
    hand_over(&client(server.url()), &client(server.url()), || {
        channel = channel_in_queue(&server);
    })
    .await;
    let commands = monitor.commands();
    assert!(
        commands
            .iter()
            .any(|it| it.name == "PUBLISH" && it.args[0] == channel),
        "{commands:?}"
    );
}

#[tokio::test]
async fn a_lost_wake_up_does_not_strand_the_waiter() {
    let server = Server::start();
    hand_over(&client(server.url()), &client(server.url()), || {
        channel_in_queue(&server);
        server.run(&["ACL", "SETUSER", "default", "-publish"]);
    })
    .await;
}

#[tokio::test]
async fn a_subscription_that_hangs_does_not_strand_the_waiter() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let (holder, waiter) = (client(server.url()), client(proxy.url()));
    let trap = proxy.trap("SUBSCRIBE", fnlock_tests::Fault::HoldReply);
    hand_over(&holder, &waiter, || trap.wait()).await;
}

#[tokio::test]
async fn a_waiter_whose_connections_are_cut_still_gets_the_key() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    hand_over(&client(server.url()), &client(proxy.url()), || proxy.cut()).await;
}

#[tokio::test]
async fn a_waiter_whose_queue_is_deleted_still_gets_the_key() {
    let server = Server::start();
    hand_over(&client(server.url()), &client(server.url()), || {
        for helper in server.keys().iter().filter(|key| *key != "order") {
            server.run(&["DEL", helper]);
        }
    })
    .await;
}

#[tokio::test]
async fn a_user_without_channels_can_wait_and_be_waited_for() {
    let server = Server::builder()
        .config("user mute on >secret ~* resetchannels +@all")
        .start();
    let mute = || client(server.url().replace("://", "://mute:secret@"));
    hand_over(&mute(), &mute(), || assert_eq!(channels(&server), [""; 0])).await;
    hand_over(&mute(), &client(server.url()), || ()).await;
    hand_over(&client(server.url()), &mute(), || ()).await;
}

#[tokio::test]
async fn waiting_on_2000_keys_takes_one_subscription_and_leaves_nothing() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let (holder, waiter) = (client(server.url()), client(proxy.url()));
    let keys: Vec<String> = (0..2000).map(|n| format!("key:{n}")).collect();
    let guard = holder.lock_all(&keys).ttl(LONG).await.unwrap();
    let idle = proxy.connections();

    let mut calls: Vec<_> = keys
        .iter()
        .map(|key| begin(waiter.lock(key).ttl(LONG).wait(LONG).run(async |_| ())))
        .collect();
    until_waiters(&holder, &keys[1999], 1).await;
    eventually("the waiter subscribes", || channels(&server).len() == 1);
    assert!(
        proxy.connections() <= idle + 2,
        "{} connections",
        proxy.connections()
    );

    calls.truncate(1000);
    guard.release().await.unwrap();
    in_time(try_join_all(calls)).await.unwrap();
    eventually("no key is left", || server.keys().is_empty());
    eventually("the subscription ends", || {
        channels(&server).is_empty() && proxy.connections() <= idle
    });
}

#[test]
fn a_hundred_waiters_cost_almost_no_commands_and_almost_no_cpu() {
    let waiters = Role::new("waiters", |args| {
        let cpu_time = || {
            let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
            Duration::try_from(time).unwrap()
        };
        let locks = client(&args[0]);
        let _calls: Vec<_> = (0..100)
            .map(|_| begin(locks.lock("order").wait(LONG)))
            .collect();
        fnlock_tests::read_line();
        let before = cpu_time();
        std::thread::sleep(SHORT * 5 / 2);
        println!("{}", (cpu_time() - before).as_millis());
    });

    let server = Server::start();
    let holder = client(server.url());
    let _guard = holder.lock("order").ttl(LONG).blocking().unwrap();
    let waiters = waiters.spawn(&[&server.url()]);
    fnlock_tests::block_on(until_waiters(&holder, "order", 1));

    let (mut monitor, started) = (server.monitor(), Instant::now());
    waiters.send("measure");
    let cpu_millis: u64 = waiters.line().parse().unwrap();
    let requests = monitor.requests().len() as f64;
    assert!(
        requests / started.elapsed().as_secs_f64() < 10.0,
        "{requests} requests"
    );
    assert!(cpu_millis < 250, "{cpu_millis} ms of CPU");
}
