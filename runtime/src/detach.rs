//! A future that is polled in place, and goes on to its end on the runtime if it is dropped.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use tokio::runtime::Handle;
use tracing::Span;

use crate::shutdown::InFlight;
use crate::{Locks, current, engine, lock, observe};

/// Until it is dropped it is part of its caller's task, so it costs no spawn and sees that task's
/// locals. [`Locks::shutdown`] waits for it either way.
#[must_use = "futures do nothing unless they are awaited"]
pub struct Detach<F: Future + ?Sized> {
    /// `None` once it has ended.
    work: Option<Work<F>>,
    /// Without one, the work counts as started when it is first polled.
    started: Option<Started>,
    /// How many locked bodies it is a part of.
    outer_bodies: usize,
    spawn: Spawn<F>,
}

/// Hands dropped work to the runtime.
pub(crate) type Spawn<F> = fn(Orphan<F>);

struct Work<F: ?Sized> {
    future: Pin<Box<F>>,
    /// Noted at the first poll, since whoever drops the work may have left them by then.
    surroundings: Option<Surroundings>,
    _in_flight: Option<InFlight>,
}

struct Surroundings {
    span: Span,
    scope: Option<Locks>,
    runtime: Option<Handle>,
}

/// Set by work that has passed the point up to which it may be cancelled.
#[derive(Clone, Default)]
pub(crate) struct Started(Arc<AtomicBool>);

impl<F: Future + ?Sized> Detach<F> {
    pub(crate) fn new(in_flight: Option<InFlight>, future: Pin<Box<F>>, spawn: Spawn<F>) -> Self {
        let work = Work {
            future,
            surroundings: None,
            _in_flight: in_flight,
        };
        Self {
            work: Some(work),
            started: None,
            outer_bodies: 0,
            spawn,
        }
    }

    /// If it is called from a locked body, the work is cancelled along with that body, whose lock
    /// it would otherwise outlive.
    pub(crate) fn within_outer_locks(mut self) -> Self {
        self.outer_bodies = lock::enclosing_bodies(None);
        self
    }

    /// A drop before `started` is set cancels the work.
    #[cfg(any(feature = "axum", feature = "actix-web"))]
    pub(crate) fn once(mut self, started: Started) -> Self {
        self.started = Some(started);
        self
    }
}

impl Started {
    #[cfg(any(feature = "axum", feature = "actix-web"))]
    pub(crate) fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl<F: Future + ?Sized> Future for Detach<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<F::Output> {
        // Taken out, so that work that panics is dropped here and not spawned.
        let Some(mut work) = self.work.take() else {
            return Poll::Pending;
        };
        let polled = work.future.as_mut().poll(cx);
        if polled.is_pending() {
            work.surroundings.get_or_insert_with(|| Surroundings {
                span: Span::current(),
                scope: current::scoped(),
                runtime: Handle::try_current().ok(),
            });
            self.work = Some(work);
        }
        polled
    }
}

impl<F: Future + ?Sized> Drop for Detach<F> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take()
            && work.surroundings.is_some()
            && self.started.as_ref().is_none_or(Started::is_set)
            // A body is on the stack only while it is polled, and not while it is dropped.
            && lock::enclosing_bodies(None) >= self.outer_bodies
        {
            (self.spawn)(Orphan {
                work,
                has_ended: false,
            });
        }
    }
}

impl<F: Future + ?Sized> fmt::Debug for Detach<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Detach").finish_non_exhaustive()
    }
}

/// Work that its caller has dropped half-way.
pub(crate) struct Orphan<F: ?Sized> {
    work: Work<F>,
    has_ended: bool,
}

impl<F: Future + ?Sized> Future for Orphan<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<()> {
        let Self { work, has_ended } = self.get_mut();
        let surroundings = work.surroundings.as_ref();
        let _entered = surroundings.map(|surroundings| surroundings.span.enter());
        // A panic is an end too.
        *has_ended = true;
        let mut poll = || work.future.as_mut().poll(cx).map(drop);
        let polled = match surroundings.and_then(|surroundings| surroundings.scope.as_ref()) {
            Some(locks) => locks.scope_blocking(poll),
            None => poll(),
        };
        *has_ended = polled.is_ready();
        polled
    }
}

impl<F: ?Sized> Drop for Orphan<F> {
    fn drop(&mut self) {
        if !self.has_ended {
            observe::cut_short();
        }
    }
}

/// For work that can move to another thread.
pub(crate) fn spawn<F: Future + Send + ?Sized + 'static>(orphan: Orphan<F>) {
    // Under actix the work may start local tasks, which a task of the bare runtime cannot.
    #[cfg(feature = "actix-web")]
    if let Some(system) = actix_web::rt::System::try_current() {
        system.arbiter().spawn(orphan);
        return;
    }
    let surroundings = orphan.work.surroundings.as_ref();
    match surroundings.and_then(|surroundings| surroundings.runtime.clone()) {
        Some(runtime) => _ = runtime.spawn(orphan),
        // It has got this far without tokio, so any thread will do.
        None => {
            let thread = std::thread::Builder::new().name("fnlock-detached".into());
            _ = thread.spawn(|| engine::block_on(orphan));
        }
    }
}

/// For work that must stay on its thread, as actix's does.
#[cfg(feature = "actix-web")]
pub(crate) fn spawn_local<F: Future + ?Sized + 'static>(orphan: Orphan<F>) {
    if Handle::try_current().is_ok() {
        // Only by a panic does tokio say that a thread takes no local tasks.
        let spawn = std::panic::AssertUnwindSafe(|| tokio::task::spawn_local(orphan));
        _ = std::panic::catch_unwind(spawn);
    }
}
