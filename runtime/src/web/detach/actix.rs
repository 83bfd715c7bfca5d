//! [`DetachLayer`] as actix-web middleware.

use std::future::{Ready, ready};
use std::task::{Context, Poll};

use actix_web::dev::{Service, ServiceRequest, Transform};

use super::{DetachLayer, DetachService};
use crate::detach::{Detach, spawn_local};

impl<S: Service<ServiceRequest, Future: 'static>> Transform<S, ServiceRequest> for DetachLayer {
    type Response = S::Response;
    type Error = S::Error;
    type Transform = DetachService<S>;
    type InitError = ();
    type Future = Ready<Result<DetachService<S>, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        ready(Ok(self.around(inner)))
    }
}

impl<S: Service<ServiceRequest, Future: 'static>> Service<ServiceRequest> for DetachService<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = Detach<S::Future>;

    fn poll_ready(&self, cx: &mut Context) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&self, request: ServiceRequest) -> Self::Future {
        Detach::new(
            Some(self.locks.in_flight()),
            Box::pin(self.inner.call(request)),
            spawn_local,
        )
    }
}
