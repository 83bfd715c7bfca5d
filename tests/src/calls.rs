//! Durations and checks that tests of lock calls share.

use std::time::Duration;

use fnlock::{Error, ErrorKind, Locks, Status};

use crate::eventually_async;

/// A `ttl` or `wait` that outlasts any test, so that a key which comes free was released.
pub const LONG: Duration = Duration::from_secs(600);

/// A `ttl` that a test can wait out, and that a busy machine can still renew in time.
pub const SHORT: Duration = Duration::from_secs(2);

/// The error of a call that must have failed with `kind`.
#[track_caller]
pub fn fails_with<T>(result: Result<T, Error>, kind: ErrorKind) -> Error {
    let Err(error) = result else {
        panic!("expected {kind:?}, but the call succeeded")
    };
    assert_eq!(error.kind(), kind, "{error}");
    error
}

/// Waits until `key` is held, with exactly `count` waiters in its queue.
pub async fn until_waiters(locks: &Locks, key: &str, count: usize) {
    let queued = async || matches!(locks.inspect(key).await, Ok(Status::Held { waiters, .. }) if waiters == count);
    eventually_async(&format!("{key} has {count} waiters"), queued).await;
}
