//! Locks and waiting on one real server, with faulty networks, dying processes and other clients.

mod classic;
mod connecting;
mod defaults;
mod exit;
mod foreign_code;
mod forks;
mod harness;
mod host;
mod messages;
mod network;
mod outage;
mod paused_clock;
mod processes;
mod runtimes;
mod simulated;
mod verdicts;
mod waiters;
mod wire;

use fnlock::Locks;
use fnlock_tests::PATIENCE;

/// A connected client for a test that is not about time limits, which must pass on a machine that stalls.
fn client(url: impl AsRef<str>) -> Locks {
    Locks::builder(url.as_ref())
        .timeout(PATIENCE / 3)
        .connect_blocking()
        .unwrap()
}
