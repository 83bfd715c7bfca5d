//! Options that are unknown, repeated or given the wrong value.

use fnlock::{distributed_lock, idempotent};

type Done = Result<(), fnlock::Error>;

#[distributed_lock(key = "k", window = "1h")]
fn of_the_other_attribute() -> Done {
    Ok(())
}

#[idempotent(key = "k", timeout = "1s")]
fn unknown() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", ttl = "1s", ttl = "2s")]
fn twice() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", ttl)]
fn no_value() -> Done {
    Ok(())
}

#[distributed_lock(key = "k" ttl = "1s")]
fn no_comma() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", ttl = 30)]
fn number() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", ttl = "30")]
fn no_unit() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", ttl = "30x")]
fn unknown_unit() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", wait = "soon")]
fn no_number() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", wait = "99999999999999999999s")]
fn overflow() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", ttl = "5M")]
fn months() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", ttl = "forever")]
fn forever() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", ttl = "99ms")]
fn short_ttl() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", max_hold = "0s")]
fn short_max_hold() -> Done {
    Ok(())
}

#[idempotent(key = "k", window = "0s")]
fn short_window() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", ttl = seconds)]
fn not_a_duration(seconds: u64) -> Done {
    Ok(())
}

#[distributed_lock(key = "k", permits = 0)]
fn no_permits() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", shared = "yes")]
fn not_a_flag() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", on_lost = "ignore")]
async fn unknown_on_lost() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", lease = "lease")]
fn quoted_lease() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", lease = id)]
fn lease_hides_a_parameter(id: u64) -> Done {
    Ok(())
}

#[idempotent(key = "k", fingerprint = "<amount>")]
fn quoted_expression(amount: u64) -> Done {
    Ok(())
}

#[distributed_lock(key = "k", crate = 1)]
fn not_a_path() -> Done {
    Ok(())
}

#[distributed_lock(key = "k", locks = "memory://")]
fn url_for_locks() -> Done {
    Ok(())
}

#[idempotent(key = "k", record_err = true)]
fn every_error() -> Done {
    Ok(())
}

fn main() {}
