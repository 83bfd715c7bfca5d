//! The ways in which an attribute runs a body: polled, called, or where it is written.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tracing::span::EnteredSpan;

use super::{Lease, Running};
use crate::engine::CloseAction;

/// The lock that a body is to run under, unless its optional key is absent.
pub struct MaybeRunning<'a>(pub(crate) Option<&'a mut Running>);

impl<'a> From<&'a mut Running> for MaybeRunning<'a> {
    fn from(running: &'a mut Running) -> Self {
        Self(Some(running))
    }
}

impl<'a> MaybeRunning<'a> {
    /// See [`Running::lease`].
    pub fn lease(&self) -> Option<Lease> {
        self.0.as_deref().map(Running::lease)
    }

    /// Polls a body that the caller has pinned. It gives its value unless it panicked or was
    /// cancelled, and must be dropped before the lock is given up.
    pub fn drive<F: Future>(self, body: Pin<&'a mut F>) -> Drive<'a, F> {
        Drive(self.0, body)
    }

    /// Runs a plain body, and gives its value unless it panicked or could not start.
    pub fn call<T>(self, body: impl FnOnce() -> T) -> Option<T> {
        let Some(running) = self.0 else {
            return Some(body());
        };
        let (mut body, mut value) = (Some(body), None);
        _ = running.poll(&mut Context::from_waker(Waker::noop()), &mut |_, _| {
            value = body.take().map(|body| body());
            Poll::Ready(())
        });
        value
    }

    /// For a plain body that stays where it is written. `None` if it must not start.
    pub fn enter(mut self) -> Option<Entered<'a>> {
        let span = match &mut self.0 {
            Some(running) => Some(running.enter()?),
            None => None,
        };
        Some(Entered {
            running: self.0,
            _span: span,
        })
    }
}

/// A body under its lock. The compiler goes through every type around a body to prove it `Send`,
/// for each annotated function in a chain of calls, and gives up at a fixed depth. So this is a
/// struct, and not an `async fn`.
pub struct Drive<'a, F>(Option<&'a mut Running>, Pin<&'a mut F>);

impl<F: Future> Future for Drive<'_, F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let Self(running, body) = self.get_mut();
        let Some(running) = running else {
            return body.as_mut().poll(cx).map(Some);
        };
        let mut value = None;
        let ended = running.poll(cx, &mut |cx, _| {
            body.as_mut()
                .poll(cx)
                .map(|returned| value = Some(returned))
        });
        ended.map(|()| value)
    }
}

/// A plain body that is running. It is dropped only if the body panics, or leaves its function with
/// an error; it then awaits the release, since nothing after the body will.
pub struct Entered<'a> {
    running: Option<&'a mut Running>,
    _span: Option<EnteredSpan>,
}

impl Entered<'_> {
    /// The body has given its value.
    pub fn leave(mut self) {
        if let Some(running) = self.running.take() {
            running.leave();
        }
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        if let Some(running) = self.running.take() {
            running.leave();
            // The body's own failure wins over the loss of the lock.
            _ = crate::engine::block_on(running.finish(CloseAction::Release));
        }
    }
}
