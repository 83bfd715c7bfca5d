//! Running a body under a lease.
//!
//! Little here is generic over the body, so an annotated function adds little to a build.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tracing::Span;
use tracing::span::EnteredSpan;

use super::nesting::{self, Frame};
use super::{Caller, Guard, Lease, LockRequest, OnLost};
use crate::clock::Time;
use crate::engine::{CloseAction, Loss};
use crate::shutdown::InFlight;
use crate::{Error, observe};

/// A call that has its lock, or the reason why not. Run the body if [`running`](Self::running)
/// allows, then `finish`.
pub struct LockCall(Result<Running, Error>);

impl LockCall {
    pub(crate) async fn start(request: Result<LockRequest, Error>, caller: Caller) -> Self {
        Self(match &request {
            Ok(request) => {
                (request.guard(caller).await).map(|guard| Running::new(guard, request, caller))
            }
            Err(error) => Err(error.clone()),
        })
    }

    /// The lock to run the body under, if it is to run.
    pub fn running(&mut self) -> Option<&mut Running> {
        self.0.as_mut().ok()
    }

    /// Releases the lock, and gives what the caller gets.
    pub async fn finish<T>(
        &mut self,
        value: Option<T>,
        failed: impl FnOnce(&T) -> bool,
    ) -> Result<T, Error> {
        let finished = match &mut self.0 {
            Ok(running) => running.finish(CloseAction::Release).await,
            Err(error) => Err(error.clone()),
        };
        conclude(value, finished, failed)
    }
}

/// A held lock whose body is yet to end. Declare the body after it, so that the body and all that
/// it owns are dropped before the lock is released.
pub struct Running {
    guard: Guard,
    /// From when on a loss cancels the body.
    cancel_from: Time,
    span: Span,
    frame: Option<Frame>,
    /// Made when the body first waits.
    lost: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    good_until: Time,
    is_nested: bool,
    started: bool,
    interruption: Option<Interruption>,
    /// After the guard, so that `shutdown` sees the body until it can see the release.
    _in_flight: InFlight,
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
            cancel_from: cancel_from(request),
            span: observe::holding(request.template, guard.key()),
            frame: Some(frame),
            lost: None,
            good_until: Time::ZERO,
            is_nested: guard.handles.iter().any(|handle| handle.outer.is_some()),
            started: false,
            interruption: None,
            _in_flight: guard.locks.in_flight(),
            guard,
        }
    }

    /// The body's view of its lock.
    pub fn lease(&self) -> Lease {
        self.guard.lease.clone()
    }

    /// Starts a plain body that nothing here can wrap, unless the lock has ended. Then `leave`.
    pub(super) fn enter(&mut self) -> Option<EnteredSpan> {
        if self.has_ended(&mut Context::from_waker(Waker::noop())) {
            _ = self.cancel();
            return None;
        }
        self.started = true;
        nesting::push(&mut self.frame);
        Some(self.span.clone().entered())
    }

    pub(super) fn leave(&mut self) {
        nesting::pop(&mut self.frame);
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

    pub(super) fn poll(
        &mut self,
        cx: &mut Context,
        body: &mut dyn FnMut(&mut Context, &Lease) -> Poll<()>,
    ) -> Poll<()> {
        let may_cancel = self.cancel_from != Time::NEVER;
        if (!self.started || may_cancel) && self.has_ended(cx) {
            return self.cancel();
        }
        self.started = true;
        let entered = self.span.enter();
        let polled = catch_unwind(AssertUnwindSafe(|| {
            nesting::within(&mut self.frame, || body(cx, &self.guard.lease))
        }));
        drop(entered);
        match polled {
            Ok(Poll::Pending) if may_cancel && self.lost.is_none() => {
                self.lost = Some(Box::pin(lost_from(self.lease(), self.cancel_from)));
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
        let loss_counts = !self.started || now >= self.cancel_from;
        (loss_counts && now >= self.good_until && !lease.is_held())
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

    /// How a run that leaves no record gives its key up. If the body was dropped half-way, what it
    /// had sent may still be running.
    pub(crate) fn unrecorded(&self) -> CloseAction {
        match self.interruption {
            Some(Interruption::Cancelled(_)) if self.started => CloseAction::Abandon,
            _ => CloseAction::Release,
        }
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

/// Cancelling an idempotent run would only have its retry repeat what it has done so far, so by
/// default a loss counts there only once `max_hold` is up.
fn cancel_from(request: &LockRequest) -> Time {
    let max_hold = request.terms.max_hold;
    match request.on_lost {
        None if request.terms.for_record && max_hold != Duration::MAX => {
            // Early enough to take in the loss that `max_hold` itself causes. That comes a margin
            // before the key expires, and counts from before the request was sent.
            let early = max_hold / 50 + (max_hold / 5).min(Duration::from_millis(20));
            Time::now() + (max_hold - early)
        }
        None if request.terms.for_record => Time::NEVER,
        Some(OnLost::Finish) => Time::NEVER,
        None | Some(OnLost::Cancel) => Time::ZERO,
    }
}

/// Waits until the lease is lost, and at least until `earliest`.
async fn lost_from(lease: Lease, earliest: Time) {
    lease.lost().await;
    let left = earliest - Time::now();
    if !left.is_zero() {
        lease.locks.engine().sleep(left).await;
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
