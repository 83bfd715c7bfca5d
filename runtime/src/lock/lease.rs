//! A holder's view of its lock.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::one_or_many::OneOrMany;
use crate::clock::Time;
use crate::engine::{ClaimHandle, ClaimStatus, Fence};
use crate::{Error, Locks};

/// A view of a held lock. It does not keep the lock: once that is released, it reads as lost.
#[derive(Clone)]
pub struct Lease {
    pub(super) locks: Locks,
    /// In order of key.
    pub(super) handles: OneOrMany<Arc<ClaimHandle>>,
}

impl Lease {
    /// The key, without the prefix. Of several, the first in byte order.
    #[must_use]
    pub fn key(&self) -> &str {
        self.handles
            .first()
            .map_or("", |handle| self.locks.unprefixed(&handle.key))
    }

    /// Whether the lock is still held, by this process's own clock and what Redis last said. It
    /// makes no request. Once false, it stays false.
    #[must_use]
    pub fn is_held(&self) -> bool {
        self.check().is_ok()
    }

    /// How long the lock is sure to be held if no further renewal gets through, or zero once it is
    /// not. For work that takes time to stop. It makes no request.
    #[must_use]
    pub fn time_left(&self) -> Duration {
        self.check()
            .map_or(Duration::ZERO, |()| self.good_until() - Time::now())
    }

    /// Waits until the lock is lost or released.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future only ends the wait.
    pub async fn lost(&self) {
        async fn ended(handle: &ClaimHandle) {
            handle.watch(|status| status.loss(Time::now())).await;
        }

        match &*self.handles {
            _ if self.locks.engine().check().is_err() => {}
            [only] if only.outer.is_none() => ended(only).await,
            handles => {
                let mut ends = FuturesUnordered::new();
                for handle in handles {
                    for hold in handle.chain() {
                        ends.push(ended(hold));
                    }
                }
                ends.next().await;
            }
        }
    }

    /// A number greater than that of every earlier holder of the key, or of any of the keys.
    ///
    /// Send it with each write, and have the resource refuse one lower than it has seen: that
    /// stops a holder that was paused past its lease. The first call costs a round trip, and later
    /// ones give the same number, unless a nested call on more keys has drawn a higher one: ask
    /// again after such a call.
    ///
    /// # Errors
    ///
    /// `Lost` if the lock is no longer held; `Unavailable` or `Config`.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the lock held, and a later call gives the fence.
    pub async fn fence(&self) -> Result<u64, Error> {
        let (lowest, highest) = self.fences(0).await?;
        if lowest < highest {
            // Later holders of any one of the keys must go above it too.
            self.fences(highest).await?;
        }
        self.check()?;
        Ok(highest)
    }

    /// [`fence`](Self::fence) for plain code.
    ///
    /// # Errors
    ///
    /// As for `fence`.
    pub fn fence_blocking(&self) -> Result<u64, Error> {
        crate::engine::block_on(self.fence())
    }

    /// Gives each key a fence of at least `floor`, and returns the lowest and the highest.
    async fn fences(&self, floor: u64) -> Result<(u64, u64), Error> {
        self.check()?;
        self.locks.engine().want_fence(&self.handles, floor);
        let (mut lowest, mut highest) = (u64::MAX, 0);
        for handle in self.handles.iter() {
            let drawn = handle
                .root()
                .watch(|status| match (status.loss(Time::now()), status) {
                    (Some(loss), _) => Some(Err(loss.into())),
                    (
                        _,
                        ClaimStatus::Held {
                            fence: Fence::Drawn(fence),
                            ..
                        },
                    ) => Some(Ok(*fence)),
                    (
                        _,
                        ClaimStatus::Held {
                            fence: Fence::Failed(error),
                            ..
                        },
                    ) => Some(Err(error.clone())),
                    _ => None,
                });
            let fence = drawn.await.map_err(|error| self.about(handle, error))?;
            (lowest, highest) = (lowest.min(fence), highest.max(fence));
        }
        Ok((lowest, highest))
    }

    /// The earliest deadline, as of now.
    pub(super) fn good_until(&self) -> Time {
        let holds = self.handles.iter().flat_map(|handle| handle.chain());
        holds.map(ClaimHandle::deadline).min().unwrap_or_default()
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        self.locks.engine().check()?;
        let now = Time::now();
        self.handles
            .iter()
            .try_for_each(|handle| match handle.chain_loss(now) {
                Some(loss) => Err(self.about(handle, loss.into())),
                None => Ok(()),
            })
    }

    pub(super) fn about(&self, handle: &ClaimHandle, error: Error) -> Error {
        error.with_key(self.locks.unprefixed(&handle.key))
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease")
            .field("key", &self.key())
            .field("held", &self.is_held())
            .finish()
    }
}
