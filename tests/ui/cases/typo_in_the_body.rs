//! A typo in the body gives one error, at the typo, and none in the callers.

use fnlock::{distributed_lock, idempotent};

type Done = Result<(), fnlock::Error>;

#[distributed_lock(key = "order:<id>")]
async fn in_a_name(id: u64) -> Done {
    let total = id + 1;
    println!("{}", totl);
    Ok(())
}

#[idempotent(key = "order:<id>")]
async fn in_a_type(id: u64) -> Result<u64, fnlock::Error> {
    Ok(id == 1)
}

async fn caller() -> Done {
    in_a_name(in_a_type(1).await?).await
}

fn main() {
    drop(caller());
}
