//! The owner of a held lock.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use super::Lease;
use crate::Error;
use crate::clock::Time;
use crate::engine::{ClaimStatus, CloseAction, CloseResult};
use crate::observe::{self, Meter};

/// A held lock, which is renewed until the guard is released or dropped. It has the methods of
/// [`Lease`].
///
/// Dropping it releases the lock in the background. [`release`](Self::release) also waits for
/// that, and tells whether the lock was held all along.
#[must_use = "dropping a guard releases the lock; keep it with `let _guard = ...`, not `let _ = ...`"]
pub struct Guard {
    pub(super) lease: Lease,
    pub(super) meter: Meter,
    pub(super) ttl: Duration,
    on_drop: OnDrop,
}

/// Nothing has this trait.
#[diagnostic::on_unimplemented(
    message = "a `Guard` cannot be cloned: the lock has one owner",
    label = "a clone would not keep the lock",
    note = "move the guard, or share it in an `Arc`; `guard.lease()` gives a view that only watches the lock"
)]
pub trait Cloneable {}

#[derive(Clone, Copy)]
enum OnDrop {
    Release,
    Abandon,
    Nothing,
}

impl Guard {
    pub(super) fn new(lease: Lease, ttl: Duration, mut meter: Meter) -> Self {
        meter.granted();
        Self {
            lease,
            meter,
            ttl,
            on_drop: OnDrop::Release,
        }
    }

    /// Releases the lock, and waits until Redis has done so or the time limit is up. In the second
    /// case the release is retried in the background, and the result is still `Ok`.
    ///
    /// # Errors
    ///
    /// `Lost` if the lock had ended before this call.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future still releases the lock, in the background.
    pub async fn release(mut self) -> Result<(), Error> {
        self.close(CloseAction::Release).await
    }

    /// [`release`](Self::release) for plain code.
    ///
    /// # Errors
    ///
    /// As for `release`.
    pub fn release_blocking(self) -> Result<(), Error> {
        crate::engine::block_on(self.release())
    }

    /// A view of the lock that can be cloned, and sent to other tasks. It does not keep the lock.
    #[must_use]
    pub fn lease(&self) -> Lease {
        self.lease.clone()
    }

    /// Hides the lease's `clone`, which looks like a second guard but would not keep the lock.
    #[doc(hidden)]
    #[expect(clippy::should_implement_trait)]
    pub fn clone<'a>(&'a self) -> Lease
    where
        &'a Self: Cloneable,
    {
        self.lease()
    }

    /// From now on, a drop leaves the key to expire.
    pub(crate) fn abandon_on_drop(&mut self) {
        self.on_drop = OnDrop::Abandon;
    }

    pub(crate) async fn close(&mut self, action: CloseAction) -> Result<(), Error> {
        let lease = &self.lease;
        // The engine knows each claim's own lease, but not that of the hold that it re-entered.
        let mut result = lease.handles.iter().try_for_each(|handle| {
            let loss = handle
                .outer
                .as_ref()
                .and_then(|outer| outer.chain_loss(Time::now()));
            loss.map_or(Ok(()), |loss| Err(lease.about(handle, loss.into())))
        });
        self.on_drop = OnDrop::Nothing;
        lease.locks.engine().check()?;
        lease.locks.engine().close(&lease.handles, &action);
        for handle in lease.handles.iter() {
            let ending = handle.until(|status| match status {
                ClaimStatus::Closed(ending) => Some(ending.clone()),
                _ => None,
            });
            match ending.await {
                CloseResult::Clean => {}
                CloseResult::Unconfirmed(error)
                    if matches!(action, CloseAction::HandOver { .. }) =>
                {
                    result = result.and(Err(lease.about(handle, error)));
                }
                CloseResult::Unconfirmed(error) => {
                    let what = if matches!(action, CloseAction::Record { .. }) {
                        "record"
                    } else {
                        "release"
                    };
                    observe::unconfirmed(lease.locks.unprefixed(&handle.key), what, &error);
                }
                CloseResult::Lost(loss) => {
                    result = result.and(Err(lease.about(handle, loss.into())))
                }
            }
        }
        match &result {
            Ok(()) => self.meter.released(),
            Err(error) => self.meter.failed(error),
        }
        result
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let action = match self.on_drop {
            OnDrop::Release => CloseAction::Dropped,
            OnDrop::Abandon => CloseAction::Abandon,
            OnDrop::Nothing => return,
        };
        if let Err(error) = self.lease.check() {
            self.meter.failed(&error);
        }
        self.lease
            .locks
            .engine()
            .close(&self.lease.handles, &action);
    }
}

impl Deref for Guard {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        &self.lease
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard").field(&self.lease).finish()
    }
}
