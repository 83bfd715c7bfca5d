//! Holders that are real processes, which race, stall and die.

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use fnlock::{Error, ErrorKind, Locks, Status, distributed_lock};
use fnlock_tests::{
    LONG, Role, SHORT, Server, Worker, begin, block_on, eventually, fails_with, in_time, read_line,
    until_waiters,
};
use redis::Commands;

use crate::client;

#[test]
fn four_processes_lose_updates_without_the_attribute_and_none_with_it() {
    fn increment(redis: &mut redis::Connection, counter: &str) {
        let read: Option<u32> = redis.get(counter).unwrap();
        redis
            .set::<_, _, ()>(counter, read.unwrap_or(0) + 1)
            .unwrap();
    }

    #[distributed_lock(key = "lock:<counter>", wait = "forever")]
    fn increment_locked(redis: &mut redis::Connection, counter: &str) -> Result<(), Error> {
        increment(redis, counter);
        Ok(())
    }

    let counter = Role::new("counter", |args| {
        client(&args[0]).install().unwrap();
        let mut redis = redis::Client::open(args[0].as_str())
            .unwrap()
            .get_connection()
            .unwrap();
        println!("ready");
        let counter = read_line();
        for done in 0..2500 {
            // A sign of life, so that a slow machine is not taken for a hang.
            if done % 100 == 0 {
                println!("{done}");
            }
            match counter.as_str() {
                "locked" => increment_locked(&mut redis, &counter).unwrap(),
                _ => increment(&mut redis, &counter),
            }
        }
    });

    let server = Server::start();
    let count = |name| {
        let workers = [(); 4].map(|()| counter.spawn(&[&server.url()]));
        workers.iter().for_each(|worker| worker.expect("ready"));
        workers.iter().for_each(|worker| worker.send(name));
        let _ = workers.map(Worker::finish);
        server.query::<u32>(&["GET", name])
    };
    assert!(count("unlocked") < 10_000);
    assert_eq!(count("locked"), 10_000);
}

#[test]
fn a_process_may_exit_as_soon_as_its_call_returns() {
    let caller = Role::new("caller", |args| {
        block_on(
            client(&args[0])
                .lock("order")
                .ttl(LONG)
                .run(async |_| println!("ran")),
        )
        .unwrap();
        std::process::exit(0);
    });
    let server = Server::start();
    let proxy = fnlock_tests::Proxy::start(&server);
    proxy.delay(Duration::from_millis(20));
    assert_eq!(caller.spawn(&[&proxy.url()]).finish(), ["ran"]);
    assert_eq!(server.keys(), [""; 0]);
}

#[test]
fn a_holder_stopped_past_its_ttl_is_not_polled_again() {
    let holder = Role::new("holder", |args| {
        let (mut polls, mut call) = (0, None);
        let body = poll_fn(|_| {
            polls += 1;
            Poll::<()>::Pending
        });
        let entered = std::cell::Cell::new(false);
        block_on(async {
            let call = call.insert(Box::pin(client(&args[0]).lock("order").ttl(SHORT).run(
                async |_| {
                    entered.set(true);
                    body.await;
                },
            )));
            poll_fn(|context| {
                assert!(call.as_mut().poll(context).is_pending());
                if entered.get() {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            })
            .await;
            println!("holding");
            // The line is there on waking, so this poll races the engine's own timer.
            read_line();
            fails_with(call.await, ErrorKind::Lost);
        });
        drop(call);
        println!("polled {polls}");
    });

    let server = Server::start();
    let mut holder = holder.spawn(&[&server.url()]);
    holder.expect("holding");
    holder.pause();
    let rival = client(server.url())
        .lock("order")
        .wait(LONG)
        .blocking()
        .unwrap();
    holder.send("go on");
    holder.resume();
    assert_eq!(holder.finish(), ["polled 1"]);
    rival.release_blocking().unwrap();
}

/// Holds or waits for `order`, as `[url, kind]` say, until it is killed.
fn holder() -> Role {
    Role::new("holder", |args| {
        let request = client(&args[0]).lock("order").ttl(SHORT).wait(LONG);
        let request = match args[1].as_str() {
            "permit" => request.permits(2),
            "reader" => request.shared(),
            _ => request,
        };
        let _guard = request.blocking().unwrap();
        println!("holding");
        read_line();
    })
}

#[tokio::test]
async fn a_waiter_gets_a_killed_holders_key_when_it_expires() {
    let holder = holder();
    let server = Server::start();
    let mut holder = holder.spawn(&[&server.url(), "exclusive"]);
    holder.expect("holding");
    let locks = client(server.url());
    let status = locks.inspect("order").await.unwrap();
    assert!(
        matches!(&status, Status::Held { holders, .. } if holders[0].pid == holder.pid()),
        "{status:?}"
    );

    let waiter = begin(locks.lock("order").wait(LONG));
    until_waiters(&locks, "order", 1).await;
    holder.kill();
    let (killed, time_left) = (Instant::now(), server.query::<u64>(&["PTTL", "order"]));
    let _guard = in_time(waiter).await.unwrap();
    assert!(killed.elapsed() + Duration::from_millis(2) >= Duration::from_millis(time_left));
}

#[tokio::test]
async fn a_dead_holders_permit_expires_while_a_live_one_is_renewed() {
    let holder = holder();
    let server = Server::start();
    let permit = || client(server.url()).lock("order").permits(2).ttl(SHORT);
    let live = permit().await.unwrap();
    let mut dead = holder.spawn(&[&server.url(), "permit"]);
    dead.expect("holding");
    fails_with(permit().await, ErrorKind::Busy);
    dead.kill();

    let _next = in_time(permit().wait(LONG).into_future()).await.unwrap();
    fails_with(permit().await, ErrorKind::Busy);
    live.release().await.unwrap();
}

#[tokio::test]
async fn a_dead_reader_expires_although_a_live_one_had_a_longer_ttl() {
    let holder = holder();
    let server = Server::start();
    let live = client(server.url())
        .lock("order")
        .shared()
        .ttl(LONG)
        .await
        .unwrap();
    let mut dead = holder.spawn(&[&server.url(), "reader"]);
    dead.expect("holding");
    live.release().await.unwrap();
    let writer = client(server.url());
    fails_with(writer.lock("order").await, ErrorKind::Busy);
    dead.kill();
    let _guard = in_time(writer.lock("order").wait(LONG).into_future())
        .await
        .unwrap();
}

#[tokio::test]
async fn dead_and_timed_out_waiters_delay_a_newcomer_once_not_each() {
    const DEAD: usize = 12;
    let holder = holder();
    let server = Server::start();
    let locks = client(server.url());
    let guard = locks.lock("order").await.unwrap();
    let impatient = client(server.url());
    let waits = (0..100).map(|_| {
        impatient
            .lock("order")
            .wait(Duration::from_millis(50))
            .into_future()
    });
    for wait in futures_util::future::join_all(waits).await {
        fails_with(wait, ErrorKind::Busy);
    }
    let waiters = [(); DEAD].map(|()| holder.spawn(&[&server.url(), "exclusive"]));
    until_waiters(&locks, "order", DEAD).await;
    drop(waiters);

    guard.release().await.unwrap();
    let started = Instant::now();
    let _guard = in_time(client(server.url()).lock("order").wait(LONG).into_future())
        .await
        .unwrap();
    // A second for each would be twice this.
    assert!(
        started.elapsed() < Duration::from_secs(DEAD as u64 / 2),
        "{:?}",
        started.elapsed()
    );
}

#[test]
fn three_cron_replicas_run_each_tick_once_even_if_the_winner_exits_or_crashes() {
    const TTL: Duration = Duration::from_secs(1);

    #[distributed_lock(key = "report", ttl = TTL, min_hold = "10m", locks = locks)]
    fn report(locks: &Locks, ending: &str) -> Result<(), Error> {
        println!("ran");
        match ending {
            "exit" => std::process::exit(0),
            "crash" => drop(read_line()),
            _ => {}
        }
        Ok(())
    }

    let replica = Role::new("replica", |args| {
        match report(&client(&args[0]), &args[1]) {
            Ok(()) => println!("returned"),
            Err(error) => println!("{:?}", error.kind()),
        }
    });

    let server = Server::start();
    for ending in ["return", "exit", "crash"] {
        let fire = || replica.spawn(&[&server.url(), ending]);
        let together = [fire(), fire()];
        let mut outcomes = together.each_ref().map(Worker::line);
        outcomes.sort();
        assert_eq!(outcomes, ["Busy", "ran"], "{ending}");
        if ending != "crash" {
            let _ = together.map(Worker::finish);
        } else {
            drop(together);
        }

        std::thread::sleep(TTL + TTL / 10);
        assert_eq!(fire().finish(), ["Busy"], "{ending}");

        // The next tick, without the ten minutes.
        assert!(server.query::<u64>(&["TTL", "report"]) <= 610);
        server.run(&["PEXPIRE", "report", "1"]);
        eventually("the key expires", || server.keys().is_empty());
    }
}
