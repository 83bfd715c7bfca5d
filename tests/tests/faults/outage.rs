//! What a caller waits for while Redis is out of reach, and what it does not.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use fnlock::{Error, ErrorKind, Lease, Locks, idempotent};
use fnlock_tests::{LONG, Proxy, Server, begin, eventually, fails_with, in_time};
use futures_util::future::join_all;

use crate::client;

const TIMEOUT: Duration = Duration::from_secs(1);
/// Far below the default `wait` of `#[idempotent]`, and below twenty times `TIMEOUT`.
const SOON: Duration = Duration::from_secs(8);

#[idempotent(key = "payment:<id>", locks = locks)]
async fn pay(locks: &Locks, id: u32) -> Result<u32, Error> {
    Ok(id)
}

fn impatient(url: String) -> Locks {
    Locks::builder(url).timeout(TIMEOUT).build().unwrap()
}

async fn assert_duplicates_give_up_soon(locks: &Locks) {
    for duplicates in [1, 20] {
        let started = Instant::now();
        for result in in_time(join_all((0..duplicates).map(|_| pay(locks, 1)))).await {
            fails_with(result, ErrorKind::Unavailable);
        }
        assert!(
            started.elapsed() < SOON,
            "{duplicates} took {:?}",
            started.elapsed()
        );
    }
}

#[tokio::test]
async fn with_redis_down_an_idempotent_call_and_its_duplicates_give_up_after_the_timeout() {
    let server = Server::start();
    server.stop();
    assert_duplicates_give_up_soon(&impatient(server.url())).await;
}

#[tokio::test]
async fn with_redis_silent_an_idempotent_call_and_its_duplicates_give_up_after_the_timeout() {
    let server = Server::start();
    server.pause();
    assert_duplicates_give_up_soon(&impatient(server.url())).await;
}

#[tokio::test]
async fn an_idempotent_call_still_waits_out_a_crashed_run() {
    let server = Server::start();
    let crashed = "fnlock1:L:0123456789abcdef0123456789abcdef:1735689600000:4242:web-1";
    server.run(&["SET", "payment:1", crashed, "PX", "6000"]);
    let locks = Locks::builder(server.url()).build().unwrap();
    assert_eq!(in_time(pay(&locks, 1)).await.unwrap(), 1);
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

#[test]
fn lost_wakes_when_the_guard_is_dropped_even_if_redis_is_silent() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = client(proxy.url());
    let guard = locks.lock("order").ttl(LONG).blocking().unwrap();
    let lease = Lease::clone(&guard);
    let woken = Arc::<Woken>::default();
    let waker = Waker::from(woken.clone());
    let mut lost = begin(lease.lost());
    let mut poll = || lost.as_mut().poll(&mut Context::from_waker(&waker));
    assert!(poll().is_pending());

    proxy.silence();
    let dropped = Instant::now();
    drop(guard);
    eventually("the lease's watcher is woken", || {
        woken.0.load(Ordering::SeqCst)
    });
    assert!(poll().is_ready());
    // An attempt to release lasts over six seconds with this client's time limit.
    assert!(
        dropped.elapsed() < Duration::from_secs(3),
        "{:?}",
        dropped.elapsed()
    );
}
