//! Waiting, before the process exits, for the work that is under way.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use futures_util::future::{Either, select};

use crate::engine::block_on;
use crate::{Locks, lock, observe};

/// Under the 30 s that Kubernetes and ECS leave between SIGTERM and SIGKILL.
const DEFAULT_LIMIT: Duration = Duration::from_secs(25);
const POLL: Duration = Duration::from_millis(5);

/// The bodies, the detached calls and the requests under a layer, which its `Arc` counts. The
/// engine cannot: it does not tell a body from a guard, and a request may hold no lock just now.
#[derive(Default)]
pub(crate) struct Requests;

/// One of the [`Requests`], until it is dropped.
pub(crate) struct InFlight {
    _counted: Arc<Requests>,
}

impl Locks {
    /// Waits until no work is under way, for at most 25 s. Call it before the process exits, once
    /// it has stopped taking new work.
    ///
    /// That covers the bodies that are running, the requests under a web layer, and the releases
    /// and records that Redis has yet to confirm. It does not wait for a [`Guard`](crate::Guard).
    /// Do not call it from a detached body or a request, which it would wait for.
    ///
    /// It stops and releases nothing, and this `Locks` stays usable.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future only ends the wait.
    pub async fn shutdown(&self) {
        self.shutdown_within(DEFAULT_LIMIT).await;
    }

    /// [`shutdown`](Self::shutdown) with another time limit. Reaching it is logged as a warning.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future only ends the wait.
    pub async fn shutdown_within(&self, limit: Duration) {
        let engine = self.engine();
        let drained = async {
            // Work may begin while earlier work is being released.
            loop {
                while self.has_other_work() {
                    engine.sleep(POLL).await;
                }
                engine.idle(Duration::MAX).await;
                if !self.has_other_work() {
                    break;
                }
            }
        };
        if let Either::Left(_) = select(pin!(engine.sleep(limit)), pin!(drained)).await {
            observe::unflushed();
        }
    }

    /// [`shutdown`](Self::shutdown) for plain code.
    pub fn shutdown_blocking(&self) {
        block_on(self.shutdown());
    }

    /// [`shutdown_within`](Self::shutdown_within) for plain code.
    pub fn shutdown_within_blocking(&self, limit: Duration) {
        block_on(self.shutdown_within(limit));
    }

    pub(crate) fn in_flight(&self) -> InFlight {
        let _counted = self.0.requests.clone();
        InFlight { _counted }
    }

    /// Whether anything is in flight but the bodies that are asking.
    fn has_other_work(&self) -> bool {
        let in_flight = Arc::strong_count(&self.0.requests) - 1;
        // Work that has ended has handed its release to the engine.
        fence(Ordering::Acquire);
        in_flight > lock::enclosing_bodies(Some(self))
    }
}
