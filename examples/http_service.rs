//! An axum service with a locked route and an `Idempotency-Key` route.
//!
//! ```text
//! cargo run -p fnlock-examples --example http_service --features axum -- 127.0.0.1:3000
//! curl -i -X POST localhost:3000/orders/7/ship
//! curl -i localhost:3000/accounts/1/payments -H 'Idempotency-Key: a1' --json '{"cents": 500}'
//! ```
//!
//! With `REDIS_URL` set, copies on other ports act as one service.

use std::pin::Pin;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Json, Router};
use fnlock::{Locks, distributed_lock, idempotent};
use serde::{Deserialize, Serialize};

/// What the handlers share.
#[derive(Clone)]
pub struct App {
    pub locks: Locks,
    /// Stands in for the slow call to a carrier or a bank, which must not be made twice.
    pub call_provider: fn(String) -> Pin<Box<dyn Future<Output = ()> + Send>>,
}

pub fn router(app: App) -> Router {
    Router::new()
        .route("/orders/{id}/ship", post(ship))
        .route("/accounts/{account}/payments", post(pay))
        .with_state(app)
}

/// A second request for an order that is being shipped gets 409 and `Retry-After`.
#[distributed_lock(key = "order:<id>", locks = app.locks)]
async fn ship(State(app): State<App>, Path(id): Path<u64>) -> impl IntoResponse {
    (app.call_provider)(format!("shipping order {id}")).await;
    format!("Order {id} is on its way.\n")
}

#[derive(Serialize, Deserialize)]
struct Payment {
    cents: u64,
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    id: String,
    cents: u64,
    /// True only in a duplicate's copy. It goes into a header, so both get the same body.
    #[serde(skip)]
    replayed: bool,
}

async fn pay(
    State(app): State<App>,
    Path(account): Path<u64>,
    headers: HeaderMap,
    Json(payment): Json<Payment>,
) -> axum::response::Result<impl IntoResponse> {
    let key = headers
        .get("Idempotency-Key")
        .and_then(|key| key.to_str().ok());
    let key = key.ok_or((StatusCode::BAD_REQUEST, "Send an Idempotency-Key header."))?;

    // axum drops a handler when its client disconnects. A spawned task runs to its end, so the
    // client's retry finds the receipt.
    let charging = tokio::spawn(charge(app, account, key.to_owned(), payment));
    let receipt = charging
        .await
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)??;

    let replayed = [("Idempotent-Replayed", receipt.replayed.to_string())];
    Ok((StatusCode::CREATED, replayed, Json(receipt)))
}

/// The account is part of the key, so that one client cannot read another's receipt.
#[idempotent(
    key = "payment:<account>:<key>",
    name = "charge",
    fingerprint = payment,
    on_replay = |receipt| Receipt { replayed: true, ..receipt },
    locks = app.locks,
)]
async fn charge(
    app: App,
    account: u64,
    key: String,
    payment: Payment,
) -> Result<Receipt, fnlock::Error> {
    let cents = payment.cents;
    (app.call_provider)(format!("charging account {account} {cents} cents")).await;
    Ok(Receipt {
        id: uuid::Uuid::new_v4().to_string(),
        cents,
        replayed: false,
    })
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    fnlock_examples::install_locks()?;
    let app = App {
        locks: Locks::current()?,
        call_provider: |request| {
            println!("{request}");
            Box::pin(tokio::time::sleep(Duration::from_secs(2)))
        },
    };

    let address = std::env::args().nth(1);
    let listener =
        tokio::net::TcpListener::bind(address.as_deref().unwrap_or("127.0.0.1:3000")).await?;
    println!("Listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, router(app)).await?)
}
