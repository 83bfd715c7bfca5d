//! What fnlock tells `tracing` and `metrics`.

mod logs;
#[cfg(feature = "metrics")]
mod meters;

use fnlock::{Error, Locks, distributed_lock, idempotent};

#[distributed_lock(key = "order:<id>", locks = locks)]
fn ship(locks: &Locks, id: &str, body: impl FnOnce()) -> Result<(), Error> {
    body();
    Ok(())
}

#[idempotent(key = "charge:<id>", locks = locks)]
fn charge(locks: &Locks, id: &str) -> Result<u32, Error> {
    Ok(7)
}
