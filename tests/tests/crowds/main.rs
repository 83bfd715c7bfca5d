//! No crowd and no large value hurts the other callers, and neither does a client of format 1.
//!
//! Costs are counted in commands, bytes and connections. The benchmark times the same situations.

mod bystander;
mod flood;
mod format1;
mod holders;
mod large_values;
mod pollers;
mod rolling_deploy;
mod waiters;

use fnlock::Locks;
use fnlock_tests::PATIENCE;

/// A connected client for a test that is not about time limits.
fn client(url: impl AsRef<str>) -> Locks {
    let builder = Locks::builder(url).timeout(PATIENCE / 3);
    builder.connect_blocking().unwrap()
}
