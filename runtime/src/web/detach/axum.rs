//! [`DetachLayer`] as a tower layer.

use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use super::{DetachLayer, DetachService};
use crate::detach::{Detach, spawn};

impl<S> Layer<S> for DetachLayer {
    type Service = DetachService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        self.around(inner)
    }
}

impl<S: Service<R, Future: Send + 'static>, R> Service<R> for DetachService<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = Detach<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: R) -> Self::Future {
        Detach::new(
            Some(self.locks.in_flight()),
            Box::pin(self.inner.call(request)),
            spawn,
        )
    }
}
