//! The classic recipe, written by hand: `SET NX PX`, then a script that compares and deletes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use redis::aio::MultiplexedConnection;
use redis::{Cmd, Connection, cmd};
use uuid::Uuid;

use super::TTL;
use crate::load::Call;

pub const RECIPE: &str = "recipe";

const RELEASE: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0";

/// One acquisition of one key.
pub struct Claim {
    pub key: String,
    pub token: Uuid,
}

impl Claim {
    pub fn new(key: String) -> Self {
        Self {
            key,
            token: Uuid::new_v4(),
        }
    }

    fn of_order(call: Call) -> Self {
        Self::new(format!("order:{}", call.id()))
    }

    pub fn acquire(&self) -> Cmd {
        let mut set = Cmd::with_capacity(6, 128);
        set.arg("SET")
            .arg(&self.key)
            .arg(self.token.as_bytes().as_slice());
        set.arg("NX").arg("PX").arg(TTL.as_millis() as u64);
        set
    }

    /// A call of a loaded script, with the key and the token.
    pub fn script(&self, sha: &str) -> Cmd {
        let mut script = Cmd::with_capacity(7, 192);
        script
            .arg("EVALSHA")
            .arg(sha)
            .arg(1)
            .arg(&self.key)
            .arg(self.token.as_bytes().as_slice());
        script
    }
}

pub fn load(script: &str) -> Cmd {
    cmd("SCRIPT").arg("LOAD").arg(script).take()
}

fn granted(reply: bool) -> Result<()> {
    ensure!(reply, "the key is held");
    Ok(())
}

pub fn still_ours(reply: bool) -> Result<()> {
    ensure!(reply, "the lock was lost");
    Ok(())
}

#[derive(Clone)]
pub struct Recipe<C = MultiplexedConnection> {
    connection: C,
    release_sha: Arc<str>,
}

impl Recipe {
    pub async fn connect(url: &str) -> Result<Self> {
        let mut connection = super::connect(url).await?;
        let sha: String = load(RELEASE).query_async(&mut connection).await?;
        Ok(Self {
            connection,
            release_sha: sha.into(),
        })
    }

    pub async fn cycle(&mut self, call: Call) -> Result<()> {
        let claim = Claim::of_order(call);
        granted(claim.acquire().query_async(&mut self.connection).await?)?;
        self.release(&claim).await
    }

    /// `WAIT` goes in one pipeline with the `SET`, so it adds no round trip to the client.
    pub async fn cycle_replicated(&mut self, call: Call) -> Result<()> {
        let claim = Claim::of_order(call);
        let mut pipeline = redis::pipe();
        pipeline
            .add_command(claim.acquire())
            .cmd("WAIT")
            .arg(1)
            .arg(2500);
        let (reply, replicas): (bool, u32) = pipeline.query_async(&mut self.connection).await?;
        granted(reply)?;
        self.release(&claim).await?;
        ensure!(replicas > 0, "no replica confirmed the lock");
        Ok(())
    }

    pub async fn poll_for(&mut self, key: &str, interval: Duration) -> Result<Claim> {
        let claim = Claim::new(key.to_owned());
        let acquire = claim.acquire();
        while !acquire.query_async::<bool>(&mut self.connection).await? {
            tokio::time::sleep(interval).await;
        }
        Ok(claim)
    }

    pub async fn release(&mut self, claim: &Claim) -> Result<()> {
        still_ours(
            claim
                .script(&self.release_sha)
                .query_async(&mut self.connection)
                .await?,
        )
    }
}

impl Recipe<Connection> {
    pub fn connect_blocking(url: &str) -> Result<Self> {
        let mut connection = super::connect_blocking(url)?;
        let sha: String = load(RELEASE).query(&mut connection)?;
        Ok(Self {
            connection,
            release_sha: sha.into(),
        })
    }

    pub fn cycle_blocking(&mut self, call: Call) -> Result<()> {
        let claim = Claim::of_order(call);
        granted(claim.acquire().query(&mut self.connection)?)?;
        still_ours(
            claim
                .script(&self.release_sha)
                .query(&mut self.connection)?,
        )
    }
}
