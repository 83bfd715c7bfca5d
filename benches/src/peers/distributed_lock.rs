//! The `distributed-lock-redis` crate, for permits and readers.

use anyhow::{Context, Result};
use distributed_lock_core::traits::{
    DistributedReaderWriterLock, DistributedSemaphore, LockHandle, ReaderWriterLockProvider,
    SemaphoreProvider,
};
use distributed_lock_redis::RedisLockProvider;
use fred::prelude::{ClientLike, ConnectionConfig, RedisClient, RedisConfig};

pub const DISTRIBUTED_LOCK: &str = "distributed-lock-redis";

pub struct DistributedLock(RedisLockProvider);

impl DistributedLock {
    /// Its client, `fred`, pipelines commands from concurrent tasks by default.
    pub async fn connect(url: &str) -> Result<Self> {
        let mut connection = ConnectionConfig::default();
        connection.tcp.nodelay = Some(true);
        let client = RedisClient::new(RedisConfig::from_url(url)?, None, Some(connection), None);
        client.init().await?;
        Ok(Self(
            RedisLockProvider::builder().client(client).build().await?,
        ))
    }

    pub async fn cycle_permit(&self, key: &str, permits: u32) -> Result<()> {
        let permit = self.0.create_semaphore(key, permits).try_acquire().await?;
        Ok(permit.context("no permit is free")?.release().await?)
    }

    pub async fn cycle_reader(&self, key: &str) -> Result<()> {
        let reader = self
            .0
            .create_reader_writer_lock(key)
            .try_acquire_read()
            .await?;
        Ok(reader.context("the read was refused")?.release().await?)
    }
}
