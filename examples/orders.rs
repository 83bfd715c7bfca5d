//! Three callers race to pay each of three orders: one runs for each order, the others get `Busy`.
//!
//! `cargo run --example orders`. With `REDIS_URL` set, start two copies: they exclude each other too.

use std::time::Duration;

use fnlock::{ErrorKind, distributed_lock};
use tokio::task::JoinSet;

#[distributed_lock(key = "order:<id>", ttl = "20s")]
async fn pay(id: u64) -> Result<(), fnlock::Error> {
    println!("order {id}: charging the card");
    tokio::time::sleep(Duration::from_secs(2)).await;
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    fnlock_examples::install_locks()?;

    let mut calls = JoinSet::new();
    for id in [1, 2, 3].repeat(3) {
        calls.spawn(async move { (id, pay(id).await) });
    }
    while let Some(call) = calls.join_next().await {
        match call? {
            (id, Ok(())) => println!("order {id}: paid"),
            (id, Err(error)) if error.kind() == ErrorKind::Busy => println!("order {id}: Busy"),
            (_, Err(error)) => return Err(error.into()),
        }
    }
    Ok(())
}
