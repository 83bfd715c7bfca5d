//! Records on one real server: other processes, faulty networks, stored formats, and the examples.

mod consumers;
mod examples;
mod first_release;
mod formats;
mod network;
mod processes;

use fnlock::{Locks, Status};

/// A client that is patient with a slow machine.
fn client(url: &str) -> Locks {
    let builder = Locks::builder(url).timeout(fnlock_tests::PATIENCE);
    builder.connect_blocking().unwrap()
}

fn is_done(locks: &Locks, key: &str) -> bool {
    matches!(locks.inspect_blocking(key), Ok(Status::Done { .. }))
}
