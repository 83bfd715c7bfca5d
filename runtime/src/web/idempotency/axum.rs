//! [`IdempotencyLayer`] as a tower layer.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::{Body, HttpBody};
use axum::extract::{OriginalUri, Request};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::future::{Either, MapOk};
use futures_util::{StreamExt, TryFutureExt};
use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{HeaderName, HeaderValue, StatusCode};
use http_body::Frame;
use http_body_util::{BodyStream, StreamBody};
use tower_layer::Layer;
use tower_service::Service;

use super::exchange::{self, Exchange, Head};
use super::message::Message;
use super::{IdempotencyLayer, IdempotencyService, body, key};
use crate::detach::{Detach, spawn};

type Answer = Result<Response, Infallible>;
type Keyed = dyn Future<Output = Answer> + Send;

impl<S> Layer<S> for IdempotencyLayer<Parts> {
    type Service = IdempotencyService<Parts, S>;

    fn layer(&self, inner: S) -> Self::Service {
        let layer = self.clone();
        IdempotencyService { layer, inner }
    }
}

/// The inner service cannot fail, since only a status says whether its outcome is final.
impl<S> Service<Request> for IdempotencyService<Parts, S>
where
    S: Service<Request, Error = Infallible> + Clone + Send + 'static,
    S::Response: IntoResponse,
    S::Future: Send,
{
    type Response = Response;
    type Error = Infallible;
    type Future =
        Either<Detach<Keyed>, Either<MapOk<S::Future, fn(S::Response) -> Response>, Ready<Answer>>>;

    fn poll_ready(&mut self, cx: &mut Context) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let (parts, body) = request.into_parts();
        let IdempotencyLayer { settings, account } = &self.layer;
        let mut exchange = match Exchange::open(settings, head(&parts), || account(&parts)) {
            Ok(Some(exchange)) => exchange,
            Ok(None) => {
                let passed = self.inner.call(Request::from_parts(parts, body));
                return Either::Right(Either::Left(passed.map_ok(IntoResponse::into_response)));
            }
            Err(problem) => {
                return Either::Right(Either::Right(ready(Ok(respond(problem.into())))));
            }
        };
        // This one is ready, and its clone may not be.
        let clone = self.inner.clone();
        let mut inner = mem::replace(&mut self.inner, clone);
        let started = exchange.started.clone();
        let keyed: Pin<Box<Keyed>> = Box::pin(async move {
            let body = match exchange.read_body(body.into_data_stream()).await {
                Ok(body) => body,
                Err(message) => return Ok(respond(message)),
            };
            let handler = async move {
                let Ok(response) = inner.call(Request::from_parts(parts, body.into())).await;
                response.into_response()
            };
            Ok(exchange.run(handler).await.unwrap_or_else(respond))
        });
        Either::Left(Detach::new(Some(settings.locks.in_flight()), keyed, spawn).once(started))
    }
}

fn head(parts: &Parts) -> Head<'_, impl Iterator<Item = &[u8]>> {
    let original = parts.extensions.get::<OriginalUri>();
    let uri = original.map_or(&parts.uri, |original| &original.0);
    let keys = parts.headers.get_all(key::HEADER).into_iter();
    Head {
        method: parts.method.as_str(),
        path: uri.path(),
        query: uri.query(),
        keys: keys.map(HeaderValue::as_bytes),
        content_length: parts.headers.get(CONTENT_LENGTH).map(HeaderValue::as_bytes),
    }
}

fn respond(message: Message) -> Response {
    let mut response = Response::new(message.body.unwrap_or_default().into());
    *response.status_mut() =
        StatusCode::from_u16(message.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    for (name, value) in message.headers {
        if let Ok(name) = HeaderName::from_bytes(&name)
            && let Ok(value) = HeaderValue::from_maybe_shared(value)
        {
            _ = response.headers_mut().try_append(name, value);
        }
    }
    response
}

impl exchange::Response for Response {
    fn head(&self) -> Message {
        let headers = self.headers().iter();
        let headers = headers.map(|(name, value)| (name.as_str(), value.as_bytes()));
        Message::head(self.status().as_u16(), headers)
    }

    async fn copy_body(&mut self, limit: usize) -> Option<Bytes> {
        if self.body().size_hint().lower() > limit as u64 {
            return None;
        }
        // Trailers interrupt the data as an error does.
        let mut chunks = BodyStream::new(mem::take(self.body_mut())).map(|frame| match frame {
            Ok(frame) => frame.into_data().map_err(Ok),
            Err(error) => Err(Err(error)),
        });
        match body::read(&mut chunks, limit).await {
            Ok(whole) => {
                *self.body_mut() = whole.clone().into();
                Some(whole)
            }
            Err(partial) => {
                let chunks = partial.followed_by(chunks);
                let frames = chunks.map(|chunk| chunk.map(Frame::data).or_else(|other| other));
                *self.body_mut() = Body::new(StreamBody::new(frames));
                None
            }
        }
    }
}
