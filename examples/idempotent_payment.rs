//! A payment that is safe to retry: the client sends a key with it, and the card is charged once.
//!
//! `cargo run --example idempotent_payment`

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use anyhow::bail;
use fnlock::{ErrorKind, idempotent};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Serialize, Deserialize)]
struct Receipt {
    number: u64,
    cents: u64,
}

/// Stands in for the card network.
#[derive(Default)]
struct Gateway {
    down: AtomicBool,
    charges: AtomicU64,
}

/// The customer is in the key, so that nobody can get another's receipt by sending their request id.
#[idempotent(key = "payment:<customer>:<request_id>", fingerprint = cents, name = "pay")]
async fn pay(
    gateway: &Gateway,
    customer: u64,
    request_id: Uuid,
    cents: u64,
) -> anyhow::Result<Receipt> {
    if gateway.down.load(Relaxed) {
        bail!("the gateway is down");
    }
    let number = gateway.charges.fetch_add(1, Relaxed) + 1;
    Ok(Receipt { number, cents })
}

fn show(what: &str, result: anyhow::Result<Receipt>) {
    match result {
        Ok(Receipt { number, cents }) => println!("{what}: receipt {number} for {cents} cents"),
        Err(error) => match error.downcast_ref().map(fnlock::Error::kind) {
            Some(ErrorKind::Mismatch) => println!("{what}: refused ({error})"),
            _ => println!("{what}: failed ({error})"),
        },
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    fnlock_examples::install_locks()?;
    let gateway = Gateway::default();
    let customer = 42;

    let request = Uuid::new_v4();
    show(
        "first request",
        pay(&gateway, customer, request, 1999).await,
    );
    show(
        "the same again",
        pay(&gateway, customer, request, 1999).await,
    );
    show("another amount", pay(&gateway, customer, request, 5).await);

    let request = Uuid::new_v4();
    gateway.down.store(true, Relaxed);
    show(
        "second request",
        pay(&gateway, customer, request, 500).await,
    );
    gateway.down.store(false, Relaxed);
    show("its retry", pay(&gateway, customer, request, 500).await);

    println!("charges made: {}", gateway.charges.load(Relaxed));
    Ok(())
}
