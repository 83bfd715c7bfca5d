//! The `axum-idempotent` crate on Redis, with the session layers that it needs.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum_idempotent::{IdempotentLayer, IdempotentOptions};
use fred10::prelude::{Builder, ClientLike, Config};
use ruts::store::redis::RedisStore;
use ruts::{CookieOptions, Id, SessionLayer};
use tower_cookies::CookieManagerLayer;

pub const AXUM_IDEMPOTENT: &str = "axum-idempotent";
pub const REPLAYED: &str = "idempotency-replayed";

/// The same as fnlock's default.
const WINDOW_SECONDS: u32 = 24 * 3600;

/// Its client, `fred`, pipelines commands from concurrent tasks on one connection.
pub async fn around(router: Router, url: &str) -> Result<Router> {
    let client = Builder::from_config(Config::from_url(url)?)
        .with_connection_config(|connection| connection.tcp.nodelay = Some(true))
        .build()?;
    client.init().await?;
    let store = Arc::new(RedisStore::new(Arc::new(client)).await?);
    let options = IdempotentOptions::new(WINDOW_SECONDS.into());
    let cookie = CookieOptions::build().name("session");
    Ok(router
        .layer(IdempotentLayer::<RedisStore<fred10::clients::Client>>::new(
            options.use_idempotency_key_header(None, true),
        ))
        .layer(SessionLayer::new(store).with_cookie_options(cookie.max_age(WINDOW_SECONDS.into())))
        .layer(CookieManagerLayer::new()))
}

/// A `Cookie` header. Without a session the crate keeps nothing.
pub fn new_session() -> String {
    format!("session={}", Id::default())
}
