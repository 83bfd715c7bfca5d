//! The `axum` and `actix-web` features, and the `http_service` example over real HTTP.

mod actix_handlers;
mod axum_handlers;
mod errors;
#[expect(dead_code, reason = "the test has its own `main`")]
#[path = "../../../examples/http_service.rs"]
mod http_service;
mod two_servers;
