//! What is sent to Redis, and what is stored there.

use std::time::Duration;

use fnlock::{Error, ErrorKind, Locks, distributed_lock};
use fnlock_tests::{Command, LONG, Monitor, SHORT, Server, eventually, fails_with, in_time};
use futures_util::future::try_join_all;

use crate::client;

/// The requests but for the periodic health checks, which are on no call's path.
fn work(monitor: &mut Monitor) -> Vec<Command> {
    let mut requests = monitor.requests();
    requests.retain(|request| !["PING", "INFO"].contains(&request.name.as_str()));
    requests
}

#[tokio::test]
async fn an_uncontended_call_is_one_set_and_one_script() {
    #[distributed_lock(key = "order:<id>", ttl = "10m", wait = wait, locks = locks)]
    async fn pay(locks: &Locks, id: u64, wait: Duration) -> Result<(), Error> {
        Ok(())
    }

    let server = Server::start();
    let locks = client(server.url() + "&prefix=shop:");
    pay(&locks, 1, Duration::ZERO).await.unwrap();

    let mut monitor = server.monitor();
    let mut tokens = Vec::new();
    for wait in [Duration::ZERO, LONG] {
        pay(&locks, 42, wait).await.unwrap();
        let requests = work(&mut monitor);
        let [set, script] = &requests[..] else {
            panic!("{requests:#?}")
        };
        let token = set.args[1].clone();
        assert_eq!(set.name, "SET");
        assert_eq!(set.args, ["shop:order:42", &token, "NX", "PX", "600000"]);
        assert_eq!(script.name, "EVALSHA");
        let uuid = token.split(':').nth(2).unwrap();
        assert!(
            uuid.len() == 32 && script.args.iter().any(|arg| arg.contains(uuid)),
            "{script:?}"
        );
        assert_eq!(server.keys(), [""; 0]);
        tokens.push(token);
    }
    assert_ne!(tokens[0], tokens[1]);
}

#[tokio::test]
async fn a_refused_caller_does_not_extend_the_holders_expiry() {
    let server = Server::start();
    let _holder = client(server.url()).lock("order").ttl(LONG).await.unwrap();
    let token = server.get("order");
    let rival = client(server.url());
    for wait in [Duration::ZERO, Duration::from_millis(50)] {
        fails_with(
            rival.lock("order").ttl(LONG * 10).wait(wait).await,
            ErrorKind::Busy,
        );
    }
    assert_eq!(
        server.get("order").as_deref().map(str::trim_end),
        token.as_deref()
    );
    assert!(server.query::<u128>(&["PTTL", "order"]) <= LONG.as_millis());
}

#[tokio::test]
async fn an_expired_holder_leaves_the_next_ones_value_and_expiry_alone() {
    let server = Server::start();
    let (a, b) = (client(server.url()), client(server.url()));
    // With the short ttl a renewal finds the rival; with the long one the release does.
    for (key, ttl) in [("renewed", SHORT), ("released", LONG)] {
        let stale = a.lock(key).ttl(ttl).await.unwrap();
        server.run(&["PEXPIRE", key, "0"]);
        let _next = b.lock(key).ttl(LONG * 10).await.unwrap();
        let token = server.get(key);
        if ttl == SHORT {
            in_time(stale.lost()).await;
        }
        fails_with(stale.release().await, ErrorKind::Lost);
        assert_eq!(server.get(key), token);
        assert!(server.query::<u128>(&["PTTL", key]) > (LONG * 9).as_millis());
    }
}

#[tokio::test]
async fn a_body_that_blocks_the_only_thread_for_three_ttls_keeps_its_lock() {
    #[distributed_lock(key = "report", ttl = SHORT, locks = client(server.url()))]
    async fn report(server: &Server) -> Result<(), Error> {
        let token = server.get("report").unwrap();
        std::thread::sleep(SHORT * 3);
        assert_eq!(server.get("report"), Some(token));
        Ok(())
    }

    report(&Server::start()).await.unwrap();
}

#[tokio::test]
async fn renewal_and_release_survive_a_script_flush() {
    let server = Server::start();
    let guard = client(server.url()).lock("order").ttl(SHORT).await.unwrap();
    let mut monitor = server.monitor();
    for _ in 0..2 {
        eventually("the lock is renewed", || {
            monitor.commands().iter().any(|it| it.name == "PEXPIRE")
        });
        server.run(&["SCRIPT", "FLUSH"]);
    }
    guard.release().await.unwrap();
    assert_eq!(server.keys(), [""; 0]);

    let locks = client(server.url());
    locks.lock("order").run(async |_| ()).await.unwrap();
    locks
        .lock("order")
        .run(async |_| server.run(&["SCRIPT", "FLUSH"]))
        .await
        .unwrap();
    assert_eq!(server.keys(), [""; 0]);
}

#[tokio::test]
async fn the_users_own_data_gives_key_in_use_and_is_untouched() {
    let server = Server::start();
    server.run(&["HSET", "hash", "name", "Ada"]);
    server.run(&["HSET", "expiring hash", "name", "Ada"]);
    server.run(&["EXPIRE", "expiring hash", "600"]);
    server.run(&["RPUSH", "list", "first"]);
    server.run(&["SET", "string", "kept for good"]);
    let keys = server.keys();
    let snapshot = || {
        keys.iter()
            .map(|key| server.query(&["DUMP", key]))
            .collect::<Vec<Vec<u8>>>()
    };
    let before = snapshot();

    let locks = client(server.url());
    for key in &keys {
        let lock = || locks.lock(key);
        for request in [
            lock(),
            lock().wait(LONG),
            lock().permits(2),
            lock().shared(),
            locks.lock_all(["free", key]),
        ] {
            let error = fails_with(in_time(request.into_future()).await, ErrorKind::KeyInUse);
            assert_eq!(error.key(), Some(key.as_str()));
        }
        fails_with(locks.force_release(key).await, ErrorKind::KeyInUse);
    }
    assert_eq!((server.keys(), snapshot()), (keys.clone(), before));
    assert_eq!(server.query::<i64>(&["PTTL", "string"]), -1);
}

#[tokio::test]
async fn one_bad_key_does_not_spoil_its_batch() {
    let server = Server::start();
    let locks = client(server.url());
    let guards = (0..100).map(|n| locks.lock(format!("key:{n}")).ttl(SHORT).into_future());
    let mut guards = try_join_all(guards).await.unwrap();
    redis::pipe()
        .atomic()
        .del("key:50")
        .rpush("key:50", "data")
        .exec(&mut server.connection())
        .unwrap();

    let replaced = guards.remove(50);
    in_time(replaced.lost()).await;
    let (replaced, others) = tokio::join!(
        replaced.release(),
        try_join_all(guards.into_iter().map(|it| it.release()))
    );
    fails_with(replaced, ErrorKind::Lost);
    others.unwrap();
    assert_eq!(server.keys(), ["key:50"]);
}
