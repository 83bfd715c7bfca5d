//! Options that make no sense together, or on this kind of function.

use fnlock::{distributed_lock, idempotent};

type Done = Result<(), fnlock::Error>;

#[distributed_lock(key = "k", shared, permits = 2)]
fn shared_permits() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", shared, min_hold = "1s")]
fn shared_min_hold() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", min_hold = "2s", max_hold = "1s")]
fn min_over_max() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", reentrant)]
async fn reentrant_async() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", on_lost = "finish")]
fn on_lost_plain() -> Done {
    Ok(())
}

#[idempotent(key = "k", replay = false, on_replay = |value| value)]
fn nothing_to_replay() -> Done {
    Ok(())
}

fn main() {}
