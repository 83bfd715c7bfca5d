//! Faults and the passing of time, for users' tests on the memory store.

use std::fmt;
use std::time::Duration;

use crate::{Error, Locks};

/// Controls the store behind a [`Locks::memory`].
#[derive(Clone)]
pub struct Simulator {
    locks: Locks,
}

impl Locks {
    /// The controls of this memory store, for tests.
    ///
    /// # Errors
    ///
    /// `Config` if the store is Redis.
    pub fn simulator(&self) -> Result<Simulator, Error> {
        if !self.0.is_memory {
            return Err(Error::config("only `Locks::memory()` has a simulator"));
        }
        Ok(Simulator {
            locks: self.clone(),
        })
    }
}

impl Simulator {
    /// Starts or ends an outage. During one, calls give `Unavailable` at once, and a holder loses
    /// its lock when its `ttl` has passed.
    pub fn outage(&self, down: bool) {
        self.locks
            .engine()
            .change_memory(|memory, _| memory.outage = down);
    }

    /// Lets `time` pass at once for records, for keys kept by `min_hold`, and for the claims of
    /// runs that were dropped half-way. Live holders keep their locks, as they would by renewing.
    pub fn advance(&self, time: Duration) {
        self.locks
            .engine()
            .change_memory(|memory, live| memory.age(time, live));
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator").finish_non_exhaustive()
    }
}
