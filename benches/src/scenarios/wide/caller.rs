//! The same operations through the attributes and through `Locks`, async and plain.

use anyhow::Result;
use fnlock::{LockRequest, Locks, distributed_lock, idempotent};
use std::time::Duration;

use crate::load::Call;

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Lock {
        key_bytes: usize,
    },
    LockAll {
        keys: usize,
    },
    /// Queues for the key that every caller wants.
    Wait,
    Fence,
    /// Records a result in one call, and replays it in the next.
    Record {
        bytes: usize,
    },
}

#[derive(Clone)]
pub struct Caller {
    pub locks: Locks,
    pub operation: Operation,
}

impl Caller {
    pub async fn attribute(&mut self, call: Call) -> Result<()> {
        match self.operation {
            Operation::Lock { .. } | Operation::Wait => self.lock(&self.key(call)).await,
            Operation::LockAll { keys } => self.lock_all(many_keys(call, keys)).await,
            Operation::Fence => self.fence(&self.key(call)).await.map(drop),
            Operation::Record { bytes } => self.record(&self.key(call), bytes).await.map(drop),
        }
    }

    pub fn attribute_blocking(&mut self, call: Call) -> Result<()> {
        match self.operation {
            Operation::Lock { .. } | Operation::Wait => self.lock_blocking(&self.key(call)),
            Operation::LockAll { keys } => self.lock_all_blocking(many_keys(call, keys)),
            Operation::Fence => self.fence_blocking(&self.key(call)).map(drop),
            Operation::Record { bytes } => self.record_blocking(&self.key(call), bytes).map(drop),
        }
    }

    pub async fn api(&mut self, call: Call) -> Result<()> {
        if let Operation::Record { bytes } = self.operation {
            let request = self.locks.idempotent(self.key(call));
            return request
                .run(|_| async move { result(bytes) })
                .await
                .map(drop);
        }
        let guard = self.request(call).await?;
        if self.operation == Operation::Fence {
            guard.fence().await?;
        }
        Ok(guard.release().await?)
    }

    pub fn api_blocking(&mut self, call: Call) -> Result<()> {
        if let Operation::Record { bytes } = self.operation {
            let request = self.locks.idempotent(self.key(call));
            return request.run_blocking(|_| result(bytes)).map(drop);
        }
        let guard = self.request(call).blocking()?;
        if self.operation == Operation::Fence {
            guard.fence_blocking()?;
        }
        Ok(guard.release_blocking()?)
    }

    fn key(&self, call: Call) -> String {
        match self.operation {
            Operation::Lock { key_bytes } => {
                format!("{:020}{}", call.id(), "k".repeat(key_bytes - 20))
            }
            Operation::Wait => "hot".to_owned(),
            Operation::Record { .. } => format!("event:{}", call.id_repeated(2)),
            Operation::LockAll { .. } | Operation::Fence => format!("order:{}", call.id()),
        }
    }

    fn wait(&self) -> Duration {
        match self.operation {
            Operation::Wait => Duration::MAX,
            _ => Duration::ZERO,
        }
    }

    fn request(&self, call: Call) -> LockRequest {
        match self.operation {
            Operation::LockAll { keys } => self.locks.lock_all(many_keys(call, keys)),
            _ => self.locks.lock(self.key(call)).wait(self.wait()),
        }
    }

    #[distributed_lock(key = "<key>", wait = self.wait(), locks = self.locks)]
    async fn lock(&self, key: &str) -> Result<()> {
        Ok(())
    }

    #[distributed_lock(key = "<key>", wait = self.wait(), locks = self.locks)]
    fn lock_blocking(&self, key: &str) -> Result<()> {
        Ok(())
    }

    #[distributed_lock(keys = &keys, locks = self.locks)]
    async fn lock_all(&self, keys: Vec<String>) -> Result<()> {
        Ok(())
    }

    #[distributed_lock(keys = &keys, locks = self.locks)]
    fn lock_all_blocking(&self, keys: Vec<String>) -> Result<()> {
        Ok(())
    }

    #[distributed_lock(key = "<key>", lease = lease, locks = self.locks)]
    async fn fence(&self, key: &str) -> Result<u64> {
        Ok(lease.fence().await?)
    }

    #[distributed_lock(key = "<key>", lease = lease, locks = self.locks)]
    fn fence_blocking(&self, key: &str) -> Result<u64> {
        Ok(lease.fence_blocking()?)
    }

    #[idempotent(key = "<key>", locks = self.locks)]
    async fn record(&self, key: &str, bytes: usize) -> Result<String> {
        result(bytes)
    }

    #[idempotent(key = "<key>", locks = self.locks)]
    fn record_blocking(&self, key: &str, bytes: usize) -> Result<String> {
        result(bytes)
    }
}

fn many_keys(call: Call, count: usize) -> Vec<String> {
    (0..count)
        .map(|item| format!("item:{}:{item}", call.id()))
        .collect()
}

fn result(bytes: usize) -> Result<String> {
    Ok("r".repeat(bytes))
}
