//! The expansions add no warning, from rustc or from clippy at its strictest.
#![deny(warnings, unused, clippy::pedantic, clippy::nursery)]
#![deny(
    unused_qualifications,
    unused_results,
    trivial_casts,
    let_underscore_drop
)]
#![deny(
    clippy::panic,
    clippy::unwrap_used,
    clippy::unreachable,
    clippy::shadow_unrelated
)]
#![deny(
    clippy::let_underscore_must_use,
    clippy::allow_attributes_without_reason
)]
// An `#[allow]` in an expansion would be an error under these.
#![forbid(
    unreachable_code,
    unused_braces,
    unused_labels,
    unused_mut,
    clippy::diverging_sub_expression,
    clippy::used_underscore_binding
)]

use std::time::Duration;

use fnlock::{Error, Locks, distributed_lock, idempotent};

struct Till {
    locks: Locks,
    name: String,
}

impl Till {
    #[distributed_lock(key = "<self.name>:<id>", locks = self.locks, ttl = ttl, lease = lease)]
    async fn open(
        &self,
        id: u8,
        ttl: Duration,
        _unused: String,
        _: Vec<u8>,
    ) -> Result<bool, Error> {
        const ALWAYS: bool = true;
        tokio::task::yield_now().await;
        Ok(lease.is_held() == ALWAYS)
    }

    #[idempotent(key = "<id>", locks = &self.locks, fingerprint = &note, on_replay = |n| n + 1)]
    async fn count(&self, id: u8, note: String) -> Result<usize, Error> {
        Ok(note.len())
    }
}

#[rustfmt::skip]
#[distributed_lock(key = "one-line", or_else = |_| 0)]
fn one_line(n: u8) -> u8 { n }

#[distributed_lock(keys = ["unit"], or_else = drop, min_hold = "1h")]
async fn unit(runs: &mut u8) {
    *runs += 1;
}

#[distributed_lock(key = "diverging", permits = 2)]
fn diverging(mut n: u8) -> Result<u8, Error> {
    loop {
        n += 1;
        if n > 3 {
            return Ok(n);
        }
    }
}

#[distributed_lock(key = "leader", or_else = |_| std::process::abort())]
#[expect(dead_code, reason = "it only has to compile")]
async fn lead() -> std::convert::Infallible {
    std::future::pending().await
}

#[track_caller]
#[idempotent(key = "tracking:<id?>")]
fn tracking(id: Option<u8>, mut n: u8, _unused: String) -> Result<u8, Error> {
    n += id.unwrap_or_default();
    Ok(n)
}

#[test]
fn functions_under_strict_lints_compile_and_run() -> Result<(), Error> {
    fnlock_tests::block_on(call_each())
}

async fn call_each() -> Result<(), Error> {
    let till = Till {
        locks: Locks::memory(),
        name: "till".to_owned(),
    };
    assert!(
        till.open(1, Duration::from_secs(30), String::new(), Vec::new())
            .await?
    );
    assert_eq!(till.count(1, "ab".to_owned()).await?, 2);
    assert_eq!(tracking(None, 1, String::new())?, 1);
    let mut runs = 0;
    till.locks.scope(unit(&mut runs)).await;
    let values = till.locks.scope_blocking(|| (one_line(1), diverging(0)));
    assert_eq!((runs, values.0, values.1?), (1, 1, 4));
    Ok(())
}
