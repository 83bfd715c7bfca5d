//! Running a body under a lease.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::task::Poll;

use super::nesting::{self, Frame};
use super::{Caller, Guard, Lease, LockRequest, OnLost};
use crate::clock::Time;
use crate::engine::Loss;
use crate::{Error, observe};

/// How a body is to be run.
#[derive(Clone, Copy)]
pub(crate) struct Manner {
    on_lost: OnLost,
    reentrant: bool,
    for_record: bool,
}

pub(crate) enum Ran<T> {
    Returned(T),
    /// Caught, so that the release is awaited even if the panic goes on to end the process.
    Panicked(Box<dyn Any + Send>),
    Cancelled(Error),
}

impl<T> Ran<T> {
    /// Lets a panic go on.
    pub(crate) fn into_value(self) -> Result<T, Error> {
        match self {
            Self::Returned(value) => Ok(value),
            Self::Panicked(panic) => resume_unwind(panic),
            Self::Cancelled(error) => Err(error),
        }
    }
}

impl LockRequest {
    pub(crate) fn manner(&self, caller: Caller) -> Manner {
        Manner {
            on_lost: self.on_lost,
            reentrant: self.reentrant || caller == Caller::Async,
            for_record: self.terms.for_record,
        }
    }
}

impl Guard {
    /// The body, with all that it owns, is dropped before this returns or is itself dropped.
    ///
    /// It comes as a closure so that its future is made in place, and stored once.
    pub(crate) async fn run<F: Future>(
        &mut self,
        manner: Manner,
        body: impl FnOnce(Lease) -> F,
    ) -> Ran<F::Output> {
        let lease = &self.lease;
        let span = observe::holding(self.meter.template, lease.key());
        let Manner {
            on_lost,
            reentrant,
            for_record,
        } = manner;
        let mut frame = Some(Frame {
            lease: lease.clone(),
            reentrant,
            for_record,
        });
        let mut body = pin!(async move { body(lease.clone()).await });
        let mut lost = pin!(lease.lost());
        let is_nested = lease.tickets.iter().any(|ticket| ticket.outer.is_some());
        let cancelled = || {
            let error = lease
                .check()
                .err()
                .unwrap_or_else(|| lease.error(Loss::Released));
            Poll::Ready(Ran::Cancelled(error))
        };
        let (mut started, mut good_until) = (false, Time::ZERO);
        poll_fn(|cx| {
            // The clock is read before every poll: after a pause, the timer may not have fired yet.
            // A lock of many keys is gone through only when its earliest deadline has passed.
            if !started || on_lost == OnLost::Cancel {
                let now = Time::now();
                let ended = started && lost.as_mut().poll(cx).is_ready();
                if now >= good_until {
                    good_until = lease.good_until();
                }
                if ended
                    || (now >= good_until && !lease.is_held())
                    || (is_nested && nesting::has_escaped(lease))
                {
                    return cancelled();
                }
            }
            let is_first_poll = !std::mem::replace(&mut started, true);
            let _entered = span.enter();
            let poll = || nesting::within(&mut frame, || body.as_mut().poll(cx));
            match catch_unwind(AssertUnwindSafe(poll)) {
                Ok(Poll::Ready(value)) => Poll::Ready(Ran::Returned(value)),
                Err(panic) => Poll::Ready(Ran::Panicked(panic)),
                // A body that never waits does not pay for watching.
                Ok(Poll::Pending)
                    if is_first_poll
                        && on_lost == OnLost::Cancel
                        && lost.as_mut().poll(cx).is_ready() =>
                {
                    cancelled()
                }
                Ok(Poll::Pending) => Poll::Pending,
            }
        })
        .await
    }
}
