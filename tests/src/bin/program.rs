//! Programs that fork or return from `main`, which a test binary cannot: `program NAME URL`.

use std::thread::sleep;
use std::time::Duration;

use fnlock::Locks;
use fnlock_tests::{LONG, PATIENCE, begin, block_on, read_line};
use fork::Fork;
use redis::Commands;
use uuid::Uuid;

fn main() {
    let [_, name, url] = &std::env::args().collect::<Vec<_>>()[..] else {
        panic!("usage: program NAME URL")
    };
    let connect = || {
        let builder = Locks::builder(url).timeout(PATIENCE / 3);
        builder.connect_blocking().unwrap()
    };
    match name.as_str() {
        "fork-workers" => {
            let _ = Uuid::new_v4();
            in_children(4, |number| block_on(contend(number, &connect(), url)));
        }
        "fork-uuids" => {
            let _ = Uuid::new_v4();
            in_children(4, |_| println!("{}", Uuid::new_v4()));
        }
        "fork-use" => {
            let locks = connect();
            in_children(1, |_| {
                let plain = locks.lock("order").run_blocking(|_| ());
                let asynchronous = block_on(locks.lock("order").run(|_| async {}));
                for error in [plain.unwrap_err(), asynchronous.unwrap_err()] {
                    println!("{:?}: {error}", error.kind());
                }
            });
            locks.lock("order").run_blocking(|_| ()).unwrap();
        }
        "fork-drop" => {
            let mut guard = Some(connect().lock("order").ttl(LONG).blocking().unwrap());
            in_children(1, |_| drop(guard.take()));
            guard.unwrap().release_blocking().unwrap();
        }
        "drop-guard" => drop(connect().lock("order").ttl(LONG).blocking().unwrap()),
        "cancel-call" => {
            let locks = connect();
            let call = begin(
                locks
                    .lock("order")
                    .ttl(LONG)
                    .run(|_| std::future::pending::<()>()),
            );
            // The test answers once the key is there.
            read_line();
            drop(call);
        }
        "leave-body-running" => {
            let lock = connect().lock("order").ttl(LONG);
            std::thread::spawn(|| lock.run_blocking(|_| sleep(LONG)));
            read_line();
        }
        _ => panic!("there is no program {name}"),
    }
}

/// Forks `count` children that do `work` and exit, and requires that they succeed.
fn in_children(count: u32, mut work: impl FnMut(u32)) {
    let start = |number| match fork::fork().unwrap() {
        Fork::Parent(child) => child,
        Fork::Child => {
            // Nobody else would end a child that hangs.
            std::thread::spawn(|| {
                sleep(PATIENCE / 2);
                eprintln!("the child hangs");
                std::process::abort();
            });
            work(number);
            std::process::exit(0)
        }
    };
    for child in (0..count).map(start).collect::<Vec<_>>() {
        assert_eq!(fork::waitpid(child).unwrap(), 0, "a child failed");
    }
}

/// Three tasks on one key. Each body prints the worker, how many are inside, and the lock's token.
async fn contend(worker: u32, locks: &Locks, url: &str) {
    let task = async || {
        let (server, _options) = url.split_once('?').unwrap();
        let mut redis = redis::Client::open(server)
            .unwrap()
            .get_connection()
            .unwrap();
        for _ in 0..20 {
            let redis = &mut redis;
            let body = move |_| async move {
                let inside: u32 = redis.incr("inside", 1).unwrap();
                let value: Option<String> = redis.get("order").unwrap();
                let value = value.unwrap_or_default();
                println!(
                    "{worker} {inside} {}",
                    value.split(':').nth(2).unwrap_or("none")
                );
                tokio::time::sleep(Duration::from_millis(2)).await;
                let _: u32 = redis.decr("inside", 1).unwrap();
            };
            if let Err(error) = locks.lock("order").wait(LONG).run(body).await {
                println!("{worker} failed {:?}", error.kind());
            }
        }
    };
    tokio::join!(task(), task(), task());
}
