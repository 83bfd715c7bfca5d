//! An axum service whose payments are safe to retry, through hang-ups and deploys.
//!
//! ```text
//! cargo run -p fnlock-examples --example http_service --features axum -- 127.0.0.1:3000
//! curl -i localhost:3000/payments -H 'Authorization: Bearer ada' -H 'Idempotency-Key: a1' \
//!     --json '{"invoice": 7, "cents": 500}'
//! curl -i -X POST localhost:3000/orders/7/ship -H 'Authorization: Bearer ada'
//! ```
//!
//! With `REDIS_URL` set, copies on other ports act as one service.

use std::pin::Pin;
use std::time::Duration;

use axum::extract::{Path, Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::map_request;
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Extension, Json, Router};
use fnlock::web::IdempotencyLayer;
use fnlock::{Locks, distributed_lock};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

/// What the handlers share.
#[derive(Clone)]
pub struct App {
    pub locks: Locks,
    /// Stands in for the slow call to a carrier or a bank, which must not be made twice.
    pub call_provider: fn(String) -> Pin<Box<dyn Future<Output = ()> + Send>>,
}

fn router(app: App) -> Router {
    let idempotency = IdempotencyLayer::new(app.locks.clone(), |request: &Parts| {
        let account = request.extensions.get::<Account>();
        account.expect("`authenticate` runs first").0.clone()
    });
    Router::new()
        .route("/payments", post(pay).layer(idempotency.require_key()))
        .route("/orders/{id}/ship", post(ship))
        .layer(map_request(authenticate))
        .with_state(app)
}

#[derive(Clone)]
struct Account(String);

/// Takes the token for the account's name. A real service verifies it.
async fn authenticate(mut request: Request) -> Result<Request, StatusCode> {
    let header = request
        .headers()
        .get(AUTHORIZATION)
        .map(HeaderValue::to_str);
    let token = header.and_then(|header| header.ok()?.strip_prefix("Bearer "));
    let account = Account(token.ok_or(StatusCode::UNAUTHORIZED)?.to_owned());
    request.extensions_mut().insert(account);
    Ok(request)
}

#[derive(Deserialize)]
struct Payment {
    invoice: u64,
    cents: u64,
}

#[derive(Serialize)]
struct Receipt {
    id: String,
    cents: u64,
}

/// An ordinary handler. The layer runs it once for each key, and replays its response.
async fn pay(
    State(app): State<App>,
    Extension(Account(account)): Extension<Account>,
    Json(Payment { invoice, cents }): Json<Payment>,
) -> impl IntoResponse {
    (app.call_provider)(format!(
        "charging {account} {cents} cents for invoice {invoice}"
    ))
    .await;
    let id = uuid::Uuid::new_v4().to_string();
    (StatusCode::CREATED, Json(Receipt { id, cents }))
}

/// A second request for an order that is being shipped gets 409, even if the first has hung up.
#[distributed_lock(key = "order:<id>", locks = app.locks)]
async fn ship(State(app): State<App>, Path(id): Path<u64>) -> impl IntoResponse {
    (app.call_provider)(format!("shipping order {id}")).await;
    format!("Order {id} is on its way.\n")
}

/// Serves until it is told to stop, and then finishes what it has begun.
pub async fn serve(app: App, address: &str) -> std::io::Result<()> {
    let (locks, stop) = (app.locks.clone(), stop_signal()?);
    let listener = TcpListener::bind(address).await?;
    println!("Listening on http://{}", listener.local_addr()?);
    // axum waits for the clients that are still connected, and fnlock for the work of the others.
    axum::serve(listener, router(app))
        .with_graceful_shutdown(stop)
        .await?;
    locks.shutdown().await;
    Ok(())
}

/// SIGTERM, which a deploy sends, or Ctrl-C.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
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
    Ok(serve(app, address.as_deref().unwrap_or("127.0.0.1:3000")).await?)
}
