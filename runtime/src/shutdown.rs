//! Waiting, before the process exits, for the work that is under way.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::sync::Notify;

use crate::engine::block_on;
use crate::{Locks, observe};

/// Under the 30 s that Kubernetes and ECS leave between SIGTERM and SIGKILL.
const DEFAULT_LIMIT: Duration = Duration::from_secs(25);

/// Counts the detached calls and the requests under a layer. The engine cannot: they may hold no
/// lock just now.
#[derive(Default)]
pub(crate) struct Requests {
    count: AtomicUsize,
    none_left: Notify,
}

/// One of the [`Requests`], until it is dropped.
pub(crate) struct InFlight(Arc<Requests>);

impl Requests {
    fn is_empty(&self) -> bool {
        self.count.load(Ordering::SeqCst) == 0
    }

    async fn ended(&self) {
        let none_left = self.none_left.notified();
        if !self.is_empty() {
            none_left.await;
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if self.0.count.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.0.none_left.notify_waiters();
        }
    }
}

impl Locks {
    /// Waits until no work is under way, for at most 25 s. Call it before the process exits, once
    /// it has stopped taking new work.
    ///
    /// That covers the bodies that are running, the guards that are held, the requests under a web
    /// layer, and the releases and records that Redis has yet to confirm. So drop your own guards
    /// first, and do not call it from a locked body.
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
        let (engine, requests) = (self.engine(), &self.0.requests);
        let drained = async {
            // A request may take a lock, and another may arrive while that is released.
            loop {
                requests.ended().await;
                engine.idle(Duration::MAX).await;
                if requests.is_empty() {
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
        self.0.requests.count.fetch_add(1, Ordering::SeqCst);
        InFlight(self.0.requests.clone())
    }
}
