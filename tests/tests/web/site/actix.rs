//! The service on actix-web.

use std::net::TcpListener;
use std::sync::Arc;

use actix_web::dev::{Service, ServiceRequest};
use actix_web::http::StatusCode;
use actix_web::rt::{System, spawn};
use actix_web::web::{Bytes, Data, resource, scope, to};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer};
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
    let locks = shop.locks.clone();
    let app = move || {
        let layer = IdempotencyLayer::new(shop.locks.clone(), |request: &ServiceRequest| {
            header(request.request(), "Account").to_owned()
        });
        let (layer, watcher) = (setting.apply(layer), shop.clone());
        let keyed = |path| scope(path).route("/{rest}", to(plain)).wrap(layer.clone());
        let detach = DetachLayer::new(shop.locks.clone());
        App::new()
            .app_data(Data::from(shop.clone()))
            .service(keyed("/a"))
            .service(keyed("/b"))
            .service(resource("/deep").to(deep).wrap(detach.clone()))
            .service(resource("/unlocked").to(plain).wrap(detach))
            .service(resource("/locked").to(locked))
            .wrap_fn(move |request, inner| watcher.watch(inner.call(request)))
    };
    System::new().block_on(async {
        let server = HttpServer::new(app).workers(1).disable_signals();
        let server = server.listen(listener).unwrap().run();
        let handle = server.handle();
        spawn(async move {
            _ = stopped.await;
            handle.pause().await;
            locks.shutdown().await;
            handle.stop(true).await;
        });
        server.await.unwrap();
    });
}

async fn plain(shop: Data<Shop>, request: HttpRequest, body: Bytes) -> HttpResponse {
    respond(shop.work(header(&request, "Plan"), &body).await)
}

async fn deep(shop: Data<Shop>, request: HttpRequest) -> actix_web::Result<HttpResponse> {
    Ok(respond(shop.refund(header(&request, "Plan")).await?))
}

#[distributed_lock(key = "refund", locks = shop.locks)]
async fn locked(shop: Data<Shop>, request: HttpRequest) -> HttpResponse {
    respond(shop.work(header(&request, "Plan"), b"").await)
}

fn header<'a>(request: &'a HttpRequest, name: &str) -> &'a str {
    let value = request.headers().get(name);
    value.map_or("", |value| value.to_str().unwrap())
}

fn respond(output: Output) -> HttpResponse {
    let mut response = HttpResponse::build(StatusCode::from_u16(output.status).unwrap());
    for header in output.headers {
        response.append_header(header);
    }
    match output.body {
        OutputBody::Whole(bytes) => response.body(bytes),
        OutputBody::Stream(chunks) => response.streaming(chunks),
    }
}
