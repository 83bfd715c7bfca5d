//! Results that take long to send, or that the server will not take or give.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use fnlock::{Error, ErrorKind, Locks, Outcome};
use fnlock_tests::{LONG, Proxy, SHORT, Server, block_on, eventually, in_time};
use futures_util::future::try_join_all;
use redis::Commands;

use crate::bystander::unharmed;
use crate::client;

const SIZE: usize = 1_000_000;
const MEGABIT: u32 = 1_000_000;

async fn report(locks: &Locks, number: usize, size: usize) -> Result<Outcome<String>, Error> {
    let request = locks.idempotent(format!("report:{number}")).name("report");
    request
        .ttl(SHORT)
        .run(|_| async { Ok("r".repeat(size)) })
        .await
}

/// With twice the default time limit, for a busy machine. The links are slower to match.
fn over_a_link(server: &Server, bits_per_second: u32) -> (Proxy, Locks) {
    let proxy = Proxy::start(server);
    proxy.limit(bits_per_second);
    let locks = Locks::builder(proxy.url()).timeout(Duration::from_secs(5));
    (proxy, locks.connect_blocking().unwrap())
}

/// Waits for every record. A key that came free on the way would let a duplicate run.
fn assert_taken_until_recorded(server: &Server, count: usize) {
    let (mut redis, mut seen) = (server.connection(), vec![false; count]);
    eventually("the records are stored", || {
        let mut stored = 0;
        for (number, seen) in seen.iter_mut().enumerate() {
            let length: usize = redis.strlen(format!("report:{number}")).unwrap();
            assert!(length > 0 || !*seen, "a lock ran out during its upload");
            *seen = length > 0;
            stored += usize::from(length > SIZE);
        }
        stored == count
    });
}

/// Each is sent once, and nobody else can run it meanwhile.
fn assert_uploads_harm_nobody(count: usize, bits_per_second: u32) {
    let server = Server::start();
    let (proxy, locks) = over_a_link(&server, bits_per_second);
    unharmed(&locks, || {
        std::thread::scope(|scope| {
            scope.spawn(|| assert_taken_until_recorded(&server, count));
            let calls = (0..count).map(|number| report(&locks, number, SIZE));
            block_on(in_time(try_join_all(calls))).unwrap();
        });
    });
    locks.shutdown_blocking();
    let sent = proxy.bytes_sent();
    assert!(sent < count * SIZE + SIZE / 2, "{sent} bytes were sent");
    let replay = block_on(report(&client(server.url()), count - 1, 0)).unwrap();
    assert_eq!(replay.into_inner().len(), SIZE);
}

#[test]
fn one_large_result_on_a_slow_link_is_sent_once_and_harms_no_bystander() {
    assert_uploads_harm_nobody(1, 3 * MEGABIT);
}

#[test]
fn many_large_results_at_once_are_each_sent_once_and_harm_no_bystander() {
    assert_uploads_harm_nobody(30, 50 * MEGABIT);
}

/// The server's memory shows how many replies it has had to hold at once.
fn assert_replays_harm_nobody(records: usize, replays: usize) {
    let server = Server::start();
    let direct = client(server.url());
    for number in 0..records {
        block_on(report(&direct, number, SIZE)).unwrap();
    }
    let peak_before = server.count("used_memory_peak");

    let (_proxy, locks) = over_a_link(&server, 100 * MEGABIT);
    let replay = async |number| {
        let outcome = report(&locks, number % records, 0).await?;
        assert!(matches!(outcome, Outcome::Replayed(text) if text.len() == SIZE));
        Ok::<_, Error>(())
    };
    unharmed(&locks, || {
        block_on(in_time(try_join_all((0..replays).map(replay)))).unwrap()
    });
    let growth = server.count("used_memory_peak") - peak_before;
    assert!(
        growth < 20 * SIZE as u64,
        "the server took {growth} more bytes"
    );
}

#[test]
fn many_replays_of_one_large_result_neither_fill_the_servers_memory_nor_harm_a_bystander() {
    assert_replays_harm_nobody(1, 500);
}

#[test]
fn replays_of_many_large_results_neither_fill_the_servers_memory_nor_harm_a_bystander() {
    assert_replays_harm_nobody(50, 50);
}

/// The first call and its duplicate may each fail, but they end, and a success is not repeated.
fn assert_only_that_call_suffers(limit: &str) {
    let server = Server::builder().config(limit).start();
    let proxy = Proxy::start(&server);
    let locks = Locks::builder(proxy.url()).timeout(Duration::from_secs(5));
    let locks = locks.max_result_size(20 * SIZE).connect_blocking().unwrap();
    let runs = AtomicU32::new(0);
    let call = || {
        let body = |_| {
            runs.fetch_add(1, Ordering::SeqCst);
            Ok::<_, Error>("r".repeat(8 * SIZE))
        };
        let request = locks.idempotent("report").name("report").ttl(LONG);
        request.wait(SHORT).run_blocking(body).map(drop)
    };
    unharmed(&locks, || {
        let (first, duplicate) = (call(), call());
        assert!(first.is_err() || runs.load(Ordering::SeqCst) == 1);
        if first.is_ok() {
            let kind = duplicate.err().map(|error| error.kind());
            assert_ne!(kind, Some(ErrorKind::Busy), "the run was never recorded");
        }
    });
    // Nothing goes on trying for ever.
    eventually("the client falls quiet", || {
        let before = proxy.connections_made();
        std::thread::sleep(SHORT);
        proxy.connections_made() == before
    });
}

#[test]
fn a_result_past_the_servers_limit_on_one_value_harms_no_other_call() {
    assert_only_that_call_suffers("proto-max-bulk-len 1mb");
}

#[test]
fn a_result_past_the_servers_limit_on_requests_harms_no_other_call() {
    assert_only_that_call_suffers("client-query-buffer-limit 1mb");
}

#[test]
fn a_record_past_the_servers_limit_on_replies_harms_no_other_call() {
    assert_only_that_call_suffers("client-output-buffer-limit normal 1mb 0 0");
}
