//! The layer under which every request runs to its end.

#[cfg(feature = "actix-web")]
mod actix;
#[cfg(feature = "axum")]
mod axum;

use crate::Locks;

/// Runs every request to its end, even if its client hangs up, and has
/// [`shutdown`](Locks::shutdown) wait for it. A tower layer for axum, and middleware for actix-web.
///
/// Without it, a hang-up drops the request's future, and a locked function inside lets go of its
/// lock while the SQL or the call that it began may still be running.
///
/// A request ends when its handler returns: the streaming of a response's body is not covered.
#[derive(Clone, Debug)]
pub struct DetachLayer {
    locks: Locks,
}

/// A service under a [`DetachLayer`].
///
/// # Cancel safety
///
/// A request's future that is dropped after its first poll goes on as a task of the runtime.
#[derive(Clone, Debug)]
pub struct DetachService<S> {
    locks: Locks,
    inner: S,
}

impl DetachLayer {
    /// The requests count towards the shutdown of `locks` and its clones.
    #[must_use]
    pub fn new(locks: Locks) -> Self {
        Self { locks }
    }

    fn around<S>(&self, inner: S) -> DetachService<S> {
        let locks = self.locks.clone();
        DetachService { locks, inner }
    }
}
