//! Running a body under a lease.
//!
//! Nothing here is generic over the body, so an annotated function adds little to a build.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tracing::Span;

use super::nesting::{self, Frame};
use super::{Caller, Guard, Lease, LockRequest, OnLost};
use crate::clock::Time;
use crate::engine::{CloseAction, Loss};
use crate::{Error, observe};

/// A held lock whose body is yet to end. Declare the body after it, so that the body and all that
/// it owns are dropped before the lock is released.
pub(crate) struct Running {
    guard: Guard,
    on_lost: OnLost,
    span: Span,
    frame: Option<Frame>,
    /// Made when the body first waits.
    lost: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    good_until: Time,
    is_nested: bool,
    started: bool,
    interruption: Option<Interruption>,
}

/// How a body ended, other than by returning.
enum Interruption {
    /// Caught, so that the release is awaited even if the panic goes on to end the process.
    Panicked(Box<dyn Any + Send>),
    Cancelled(Error),
}

impl Running {
    pub(crate) fn new(guard: Guard, request: &LockRequest, caller: Caller) -> Self {
        let frame = Frame {
            locks: guard.locks.identity(),
            handles: guard.handles.clone(),
            reentrant: request.reentrant || caller == Caller::Async,
            for_record: request.terms.for_record,
        };
        Self {
            on_lost: request.on_lost,
            span: observe::holding(request.template, guard.key()),
            frame: Some(frame),
            lost: None,
            good_until: Time::ZERO,
            is_nested: guard.handles.iter().any(|handle| handle.outer.is_some()),
            started: false,
            interruption: None,
            guard,
        }
    }

    /// Runs the body, and gives its value unless it panicked or was cancelled.
    ///
    /// The body comes as a closure so that its future is made in place, and stored once. Most
    /// bodies want no lease, so it is only lent.
    pub(crate) async fn run<F: Future>(
        &mut self,
        body: impl FnOnce(&Lease) -> F,
    ) -> Option<F::Output> {
        let mut body = Some(body);
        let mut future = pin!(None);
        poll_fn(|cx| {
            let mut value = None;
            let ended = self.poll(cx, &mut |cx, lease| {
                if let Some(body) = body.take() {
                    future.set(Some(body(lease)));
                }
                if let Some(future) = future.as_mut().as_pin_mut() {
                    value = Some(ready!(future.poll(cx)));
                }
                future.set(None);
                Poll::Ready(())
            });
            ended.map(|()| value)
        })
        .await
    }

    fn poll(
        &mut self,
        cx: &mut Context,
        body: &mut dyn FnMut(&mut Context, &Lease) -> Poll<()>,
    ) -> Poll<()> {
        if (!self.started || self.on_lost == OnLost::Cancel) && self.has_ended(cx) {
            return self.cancel();
        }
        self.started = true;
        let entered = self.span.enter();
        let polled = catch_unwind(AssertUnwindSafe(|| {
            nesting::within(&mut self.frame, || body(cx, &self.guard.lease))
        }));
        drop(entered);
        match polled {
            Ok(Poll::Pending) if self.on_lost == OnLost::Cancel && self.lost.is_none() => {
                let lease = self.guard.lease.clone();
                self.lost = Some(Box::pin(async move { lease.lost().await }));
                if self.has_ended(cx) {
                    self.cancel()
                } else {
                    Poll::Pending
                }
            }
            Ok(polled) => polled,
            Err(panic) => {
                self.interruption = Some(Interruption::Panicked(panic));
                Poll::Ready(())
            }
        }
    }

    /// Reads the clock each time: after a pause, the timer may not have fired yet. The keys are
    /// gone through only when the earliest deadline has passed, since there may be thousands.
    fn has_ended(&mut self, cx: &mut Context) -> bool {
        let lease = &self.guard.lease;
        let now = Time::now();
        if now >= self.good_until {
            self.good_until = lease.good_until();
        }
        (now >= self.good_until && !lease.is_held())
            || self
                .lost
                .as_mut()
                .is_some_and(|lost| lost.as_mut().poll(cx).is_ready())
            || (self.is_nested && nesting::has_escaped(lease))
    }

    fn cancel(&mut self) -> Poll<()> {
        let lease = &self.guard.lease;
        let error = lease
            .check()
            .err()
            .unwrap_or_else(|| Error::from(Loss::Released).with_key(lease.key()));
        self.interruption = Some(Interruption::Cancelled(error));
        Poll::Ready(())
    }

    /// Whether the body was dropped half-way, so that what it had sent may still be running.
    pub(crate) fn was_cut_short(&self) -> bool {
        self.started && matches!(self.interruption, Some(Interruption::Cancelled(_)))
    }

    /// Gives the lock up, and then lets a panic go on. Fails if the lock ended before the body did.
    pub(crate) async fn finish(&mut self, action: CloseAction) -> Result<(), Error> {
        let closed = self.guard.close(action).await;
        match self.interruption.take() {
            None => closed.map_err(Error::after_body),
            Some(Interruption::Cancelled(error)) => Err(error),
            Some(Interruption::Panicked(panic)) => resume_unwind(panic),
        }
    }
}

/// What the caller gets: the body's own failure wins over the loss of the lock.
pub(crate) fn conclude<T>(
    value: Option<T>,
    finished: Result<(), Error>,
    failed: impl FnOnce(&T) -> bool,
) -> Result<T, Error> {
    match (value, finished) {
        (Some(value), Ok(())) => Ok(value),
        (Some(value), Err(_)) if failed(&value) => Ok(value),
        (_, finished) => Err(finished.err().unwrap_or_else(|| Loss::Released.into())),
    }
}
