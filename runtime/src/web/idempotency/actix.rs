//! [`IdempotencyLayer`] as actix-web middleware.

use std::future::{Ready, ready};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use actix_web::body::{BodySize, BodyStream, BoxBody, MessageBody, SizedStream};
use actix_web::dev::{Service, ServiceRequest, ServiceResponse, Transform};
use actix_web::error::InternalError;
use actix_web::http::StatusCode;
use actix_web::http::header::{CONTENT_LENGTH, HeaderName, HeaderValue};
use actix_web::{Error, HttpMessage, HttpRequest, HttpResponse};
use bytes::Bytes;
use futures_util::future::Either;
use futures_util::{TryFutureExt, stream};

use super::exchange::{self, Exchange, Head};
use super::message::Message;
use super::{IdempotencyLayer, IdempotencyService, body, key};
use crate::detach::{Detach, spawn_local};

type Answering = dyn Future<Output = Result<ServiceResponse, Error>>;

impl<S, B> Transform<S, ServiceRequest> for IdempotencyLayer<ServiceRequest>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Transform = IdempotencyService<ServiceRequest, Rc<S>>;
    type InitError = ();
    type Future = Ready<Result<Self::Transform, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        let (layer, inner) = (self.clone(), Rc::new(inner));
        ready(Ok(IdempotencyService { layer, inner }))
    }
}

impl<S, B> Service<ServiceRequest> for IdempotencyService<ServiceRequest, Rc<S>>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Future = Either<Detach<Answering>, Pin<Box<Answering>>>;

    fn poll_ready(&self, cx: &mut Context) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&self, request: ServiceRequest) -> Self::Future {
        let IdempotencyLayer { settings, account } = &self.layer;
        match Exchange::open(settings, head(&request), || account(&request)) {
            Ok(Some(exchange)) => {
                let started = exchange.started.clone();
                let keyed: Pin<Box<Answering>> =
                    Box::pin(answer(exchange, request, self.inner.clone()));
                Either::Left(
                    Detach::new(Some(settings.locks.in_flight()), keyed, spawn_local).once(started),
                )
            }
            Ok(None) => {
                let passed = self.inner.call(request);
                Either::Right(Box::pin(
                    passed.map_ok(ServiceResponse::map_into_boxed_body),
                ))
            }
            Err(problem) => {
                let response = request.into_response(respond(problem.into()));
                Either::Right(Box::pin(ready(Ok(response))))
            }
        }
    }
}

async fn answer<B: MessageBody + 'static>(
    mut exchange: Exchange,
    mut request: ServiceRequest,
    inner: impl Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error>,
) -> Result<ServiceResponse, Error> {
    match exchange.read_body(request.take_payload()).await {
        Ok(body) => request.set_payload(body.into()),
        Err(message) => return Ok(request.into_response(respond(message))),
    }
    // The router panics on a request that has a clone, so the handler takes the only one.
    let mut unhandled = Some(request);
    let handler = async {
        let Some(request) = unhandled.take() else {
            return std::future::pending().await;
        };
        match inner.call(request).await {
            Ok(response) => {
                let (request, response) = response.map_into_boxed_body().into_parts();
                Handled(response, Ok(request))
            }
            Err(error) => Handled(error.error_response(), Err(error)),
        }
    };
    match (exchange.run(handler).await, unhandled) {
        (Ok(Handled(response, Ok(request))), _) => Ok(ServiceResponse::new(request, response)),
        (Ok(Handled(response, Err(error))), _) => {
            Err(InternalError::from_response(error, response).into())
        }
        (Err(message), Some(request)) => Ok(request.into_response(respond(message))),
        (Err(message), None) => {
            Err(InternalError::from_response("the handler was cancelled", respond(message)).into())
        }
    }
}

fn head(request: &ServiceRequest) -> Head<'_, impl Iterator<Item = &[u8]>> {
    let headers = request.headers();
    Head {
        method: request.method().as_str(),
        path: request.uri().path(),
        query: request.uri().query(),
        keys: headers.get_all(key::HEADER).map(HeaderValue::as_bytes),
        content_length: headers.get(CONTENT_LENGTH).map(HeaderValue::as_bytes),
    }
}

fn respond(message: Message) -> HttpResponse {
    let status = StatusCode::from_u16(message.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let mut response = HttpResponse::with_body(status, message.body.unwrap_or_default().boxed());
    for (name, value) in message.headers {
        if let Ok(name) = HeaderName::from_bytes(&name)
            && let Ok(value) = HeaderValue::from_maybe_shared(value)
        {
            response.headers_mut().append(name, value);
        }
    }
    response
}

/// A response, with its request or else the error of inner middleware that it stands for.
struct Handled(HttpResponse, Result<HttpRequest, Error>);

impl exchange::Response for Handled {
    fn head(&self) -> Message {
        let headers = self.0.headers().iter();
        let headers = headers.map(|(name, value)| (name.as_str(), value.as_bytes()));
        Message::head(self.0.status().as_u16(), headers)
    }

    async fn copy_body(&mut self, limit: usize) -> Option<Bytes> {
        let size = self.0.body().size();
        match size {
            BodySize::None => return Some(Bytes::new()),
            BodySize::Sized(size) if size > limit as u64 => return None,
            _ => {}
        }
        let response = std::mem::replace(&mut self.0, HttpResponse::new(StatusCode::OK));
        let (head, mut body) = response.into_parts();
        let mut chunks = stream::poll_fn(move |cx| Pin::new(&mut body).poll_next(cx));
        let (copy, body) = match (body::read(&mut chunks, limit).await, size) {
            (Ok(whole), _) => (Some(whole.clone()), BoxBody::new(whole)),
            (Err(partial), BodySize::Sized(size)) => (
                None,
                SizedStream::new(size, partial.followed_by(chunks)).boxed(),
            ),
            (Err(partial), _) => (None, BodyStream::new(partial.followed_by(chunks)).boxed()),
        };
        self.0 = head.set_body(body);
        copy
    }
}
