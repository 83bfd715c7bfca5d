//! Many holders of one key: permits and readers.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use fnlock::{ErrorKind, LockRequest, Locks};
use fnlock_tests::{LONG, Server, block_on, fails_with, in_time};
use futures_util::future::try_join_all;

use crate::bystander::unharmed;
use crate::client;

/// Runs `work`, which may read all of a key's holders a few times a second, but not for each call.
fn assert_seldom_reads_all_holders(server: &Server, work: impl FnOnce()) {
    let whole_reads = || {
        ["hgetall", "hkeys", "hvals"]
            .map(|it| server.calls_of(it))
            .iter()
            .sum::<u64>()
    };
    let (started, before) = (Instant::now(), whole_reads());
    work();
    let (reads, time) = (whole_reads() - before, started.elapsed());
    assert!(
        reads <= 5 * (time.as_secs() + 1),
        "{reads} times in {time:?}"
    );
}

/// Requires that a refusal costs as few commands behind 2,000 holders as behind 20.
fn assert_refusals_are_cheap(
    holder: fn(LockRequest, u32) -> LockRequest,
    latecomer: fn(LockRequest, u32) -> LockRequest,
) {
    let [few, many] = [20, 2_000].map(|holders| {
        let server = Server::start();
        let (locks, rival) = (client(server.url()), client(server.url()));
        let take = |_| holder(locks.lock("pool").ttl(LONG), holders).into_future();
        let _guards = block_on(try_join_all((0..holders).map(take))).unwrap();
        let refusals = || {
            for _ in 0..200 {
                fails_with(
                    latecomer(rival.lock("pool"), holders).blocking(),
                    ErrorKind::Busy,
                );
            }
        };
        let before = server.calls_of("");
        match holders {
            20 => refusals(),
            _ => assert_seldom_reads_all_holders(&server, refusals),
        }
        server.calls_of("") - before
    });
    assert!(many <= 2 * few, "{few} commands became {many}");
}

#[test]
fn a_refusal_by_a_full_semaphore_does_not_read_its_holders() {
    assert_refusals_are_cheap(LockRequest::permits, LockRequest::permits);
}

#[test]
fn a_writers_refusal_does_not_read_the_readers() {
    assert_refusals_are_cheap(|lock, _| lock.shared(), |lock, _| lock);
}

#[test]
fn a_crowded_semaphore_keeps_its_limit_and_harms_no_bystander() {
    const PERMITS: u32 = 150;
    let server = Server::start();
    let clients = [(); 4].map(|()| client(server.url()));
    let (inside, most) = (&AtomicU32::new(0), &AtomicU32::new(0));
    let task = async |locks: &Locks| {
        for _ in 0..3 {
            let body = |_| async {
                most.fetch_max(inside.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
                tokio::time::sleep(Duration::from_millis(100)).await;
                inside.fetch_sub(1, Ordering::SeqCst);
            };
            locks
                .lock("pool")
                .permits(PERMITS)
                .wait(LONG)
                .run(body)
                .await?;
        }
        Ok::<_, fnlock::Error>(())
    };
    let bystander = client(server.url());
    assert_seldom_reads_all_holders(&server, || {
        unharmed(&bystander, || {
            let tasks = clients
                .iter()
                .flat_map(|locks| (0..PERMITS).map(|_| task(locks)));
            block_on(in_time(try_join_all(tasks))).unwrap();
        });
    });
    assert!(
        (2..=PERMITS).contains(&most.load(Ordering::SeqCst)),
        "{most:?}"
    );
}
