//! Short forms that the tests here share.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use fnlock::{Error, ErrorKind, Locks};
use fnlock_tests::{Sentinel, Server, fails_with};

/// The default `restart_grace`.
pub const GRACE: Duration = Duration::from_secs(2);

/// A new client, which shares nothing with any other, as another process would.
pub fn client(url: impl AsRef<str>) -> Locks {
    Locks::builder(url).build().unwrap()
}

/// A key that no other call has, so that a release which was lost is in nobody's way.
fn new_key(stem: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{stem}:{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Makes one call, on a key that starts with `stem`.
pub fn try_call(locks: &Locks, stem: &str) -> Result<(), Error> {
    locks.lock(new_key(stem)).run_blocking(|_| ())
}

/// Calls until one succeeds, which must be within `limit`.
#[track_caller]
pub fn granted_within(limit: Duration, locks: &Locks, stem: &str) {
    let started = Instant::now();
    while let Err(error) = try_call(locks, stem) {
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
        assert!(started.elapsed() < limit, "still refused: {error}");
    }
}

/// Requires a grant from a healthy primary, with room for a busy machine.
#[track_caller]
pub fn assert_granted(locks: &Locks, stem: &str) {
    granted_within(Duration::from_secs(12), locks, stem);
}

#[track_caller]
pub fn assert_unavailable(locks: &Locks, stem: &str) {
    fails_with(locks.lock(new_key(stem)).blocking(), ErrorKind::Unavailable);
}

/// Requires that `connect` gives `Config`, with `fix` in its message.
#[track_caller]
pub fn assert_refused(url: &str, fix: &str) {
    let error = fails_with(Locks::builder(url).connect_blocking(), ErrorKind::Config);
    assert!(error.to_string().contains(fix), "{error}");
}

/// Sentinels that give up on a server after one second.
pub fn watch(servers: Vec<Server>) -> Sentinel {
    Sentinel::watching(servers, Server::builder(), Duration::from_secs(1))
}

/// An idempotent call whose body adds to `runs`.
pub fn charge(locks: &Locks, runs: &AtomicU32) -> Result<(), Error> {
    let body = |_| Ok(runs.fetch_add(1, Ordering::SeqCst));
    let request = locks.idempotent("payment").name("charge").ttl(2 * GRACE);
    request.wait(3 * GRACE).run_blocking(body).map(drop)
}
