//! The `axum` and `actix-web` features, and the `http_service` example over real HTTP.

mod actix_handlers;
mod axum_handlers;
mod client;
mod detach;
mod errors;
mod hang_ups;
#[expect(dead_code, reason = "the test has its own `main`")]
#[path = "../../../examples/http_service.rs"]
mod http_service;
mod idempotency_key;
mod shutdown;
mod site;
mod two_servers;
