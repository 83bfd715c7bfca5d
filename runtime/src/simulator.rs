//! Faults and the passing of time, for users' tests on the memory store.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::store::memory::Memory;
use crate::sync::locked;
use crate::{Error, Locks};

/// Controls the store behind a [`Locks::memory`].
#[derive(Clone)]
pub struct Simulator {
    locks: Locks,
    memory: Arc<Mutex<Memory>>,
}

impl Locks {
    /// The controls of this memory store, for tests.
    ///
    /// # Errors
    ///
    /// `Config` if the store is Redis.
    pub fn simulator(&self) -> Result<Simulator, Error> {
        let memory = self.0.memory.clone();
        let memory =
            memory.ok_or_else(|| Error::config("only `Locks::memory()` has a simulator"))?;
        Ok(Simulator {
            locks: self.clone(),
            memory,
        })
    }
}

impl Simulator {
    /// Starts or ends an outage. During one, calls give `Unavailable` at once, and a holder loses
    /// its lock when its `ttl` has passed.
    pub fn outage(&self, down: bool) {
        locked(&self.memory).outage = down;
        if !down {
            self.locks.engine().recheck();
        }
    }

    /// Lets `time` pass at once for records, for keys kept by `min_hold`, and for the claims of
    /// runs that were dropped half-way. Live holders keep their locks, as they would by renewing.
    pub fn advance(&self, time: Duration) {
        let engine = self.locks.engine();
        // What was released or recorded before this call must age too.
        if !locked(&self.memory).outage {
            pollster::block_on(engine.flush());
        }
        // Locked first, so that nobody is granted between the count and the ageing.
        let mut memory = locked(&self.memory);
        memory.age(time, &engine.live_tokens());
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator").finish_non_exhaustive()
    }
}
