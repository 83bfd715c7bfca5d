//! fnlock as a contender: its default settings, and an empty body.

use anyhow::Result;
use fnlock::{Locks, distributed_lock};

use crate::load::Call;

pub const FNLOCK: &str = "fnlock";

#[derive(Clone)]
pub struct Ours {
    pub locks: Locks,
}

impl Ours {
    /// Returns once the server grants locks, which a new one does only after the restart grace.
    pub fn connect(url: &str) -> Result<Self> {
        let locks = Locks::builder(url).connect_blocking()?;
        // Enough keys to reach every node of a cluster.
        for number in 0..16 {
            locks.lock(format!("ready:{number}")).run_blocking(|_| ())?;
        }
        Ok(Self { locks })
    }

    #[distributed_lock(key = "order:<call.id()>", locks = self.locks)]
    pub async fn cycle(&mut self, call: Call) -> Result<()> {
        Ok(())
    }

    pub async fn cycle_guard(&mut self, call: Call) -> Result<()> {
        let guard = self.locks.lock(format!("order:{}", call.id())).await?;
        Ok(guard.release().await?)
    }

    #[distributed_lock(key = "order:<call.id()>", locks = self.locks)]
    pub fn cycle_blocking(&mut self, call: Call) -> Result<()> {
        Ok(())
    }
}
