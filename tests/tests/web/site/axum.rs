//! The service on axum.

use std::net::TcpListener;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::routing::{any, post};
use fnlock::distributed_lock;
use fnlock::web::{DetachLayer, IdempotencyLayer};
use tokio::sync::oneshot;

use super::{Output, OutputBody, Setting, Shop};

pub(super) fn serve(
    listener: TcpListener,
    shop: Arc<Shop>,
    setting: Setting,
    stopped: oneshot::Receiver<()>,
) {
    let (locks, watcher) = (shop.locks.clone(), shop.clone());
    let layer = IdempotencyLayer::new(locks.clone(), |request: &Parts| {
        header(&request.headers, "Account").to_owned()
    });
    let keyed = Router::new().route("/{*rest}", any(plain));
    let keyed = keyed.layer(setting.apply(layer));
    let router = Router::new()
        .nest("/a", keyed.clone())
        .nest("/b", keyed)
        .route("/deep", post(deep).layer(DetachLayer::new(locks.clone())))
        .route(
            "/unlocked",
            post(plain).layer(DetachLayer::new(locks.clone())),
        )
        .route("/locked", post(locked))
        .layer(from_fn(move |request: Request, next: Next| {
            watcher.watch(next.run(request))
        }))
        .with_state(shop);
    fnlock_tests::block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        let server = axum::serve(listener, router);
        let stopped = async { _ = stopped.await };
        server.with_graceful_shutdown(stopped).await.unwrap();
        locks.shutdown().await;
    });
}

async fn plain(State(shop): State<Arc<Shop>>, headers: HeaderMap, body: Bytes) -> Response {
    respond(shop.work(header(&headers, "Plan"), &body).await)
}

async fn deep(
    State(shop): State<Arc<Shop>>,
    headers: HeaderMap,
) -> Result<Response, fnlock::Error> {
    shop.refund(header(&headers, "Plan")).await.map(respond)
}

#[distributed_lock(key = "refund", locks = shop.locks)]
async fn locked(State(shop): State<Arc<Shop>>, headers: HeaderMap) -> Response {
    respond(shop.work(header(&headers, "Plan"), b"").await)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers
        .get(name)
        .map_or("", |value| value.to_str().unwrap())
}

fn respond(output: Output) -> Response {
    let mut response = Response::builder().status(output.status);
    for (name, value) in output.headers {
        response = response.header(name, value);
    }
    let body = match output.body {
        OutputBody::Whole(bytes) => Body::from(bytes),
        OutputBody::Stream(chunks) => Body::from_stream(chunks),
    };
    response.body(body).unwrap()
}
