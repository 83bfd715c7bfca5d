//! Mistakes in `key` and `keys`.

use fnlock::{distributed_lock, idempotent};

type Done = Result<(), fnlock::Error>;

#[distributed_lock]
fn missing() -> Done {
    Ok(())
}

#[distributed_lock("order:<id>")]
fn unnamed(id: u64) -> Done {
    Ok(())
}

#[distributed_lock(key = format!("order:{id}"))]
fn not_a_literal(id: u64) -> Done {
    Ok(())
}

#[distributed_lock(key = [])]
fn empty_array() -> Done {
    Ok(())
}

#[distributed_lock(key = "a", keys = ["b"])]
fn both() -> Done {
    Ok(())
}

#[distributed_lock(keys = ["account:<id>"])]
fn templates_in_keys(id: u64) -> Done {
    Ok(())
}

#[idempotent(key = ["a", "b"])]
fn several_records() -> Done {
    Ok(())
}

fn main() {}
