//! The `rslock` crate.

use std::time::Duration;

use anyhow::Result;
use redis::cluster::ClusterClient;
use rslock::{Lock, LockManager};

use super::TTL;
use crate::load::Call;

pub const RSLOCK: &str = "rslock";

/// It connects and loads its script on first use, which is in the warm-up.
#[derive(Clone)]
pub struct Rslock(LockManager);

impl Rslock {
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self(LockManager::from_clients(vec![super::client(url)?])))
    }

    pub fn cluster(urls: &[String]) -> Result<Self> {
        let client = ClusterClient::builder(urls.to_vec()).tcp_settings(super::no_delay());
        Ok(Self(LockManager::from_cluster_client(client.build()?)))
    }

    /// It sleeps for a random time of up to `delay` between tries.
    pub fn retrying_within(mut self, delay: Duration) -> Self {
        self.0.set_retry(u32::MAX, delay);
        self
    }

    pub async fn cycle(&mut self, call: Call) -> Result<()> {
        let key = format!("order:{}", call.id());
        self.0.lock(key.as_bytes(), TTL).await?.release().await;
        Ok(())
    }

    pub async fn wait_for(&self, key: &str) -> Result<Lock> {
        Ok(self.0.acquire_no_guard(key.as_bytes(), TTL).await?)
    }
}
