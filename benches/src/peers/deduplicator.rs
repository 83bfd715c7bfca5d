//! Idempotency written by hand: claim with `SET NX PX`, `GET` on a miss, and finish with a script
//! that checks the owner.

use std::sync::Arc;

use anyhow::{Context, Result};
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::recipe::{Claim, load, still_ours};

const FINISH: &str = "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end \
                      redis.call('SET', KEYS[1], ARGV[2], 'EX', 86400) return 1";

/// Starts a result. It is longer than a token, so no claim is taken for one.
const DONE: &[u8] = b"finished with the result:";

#[derive(Clone)]
pub struct Deduplicator {
    connection: MultiplexedConnection,
    finish_sha: Arc<str>,
}

impl Deduplicator {
    pub async fn connect(url: &str) -> Result<Self> {
        let mut connection = super::connect(url).await?;
        let sha: String = load(FINISH).query_async(&mut connection).await?;
        Ok(Self {
            connection,
            finish_sha: sha.into(),
        })
    }

    /// Results are encoded with postcard, which is quicker than the usual JSON.
    pub async fn once<T>(&mut self, key: String, body: impl FnOnce() -> T) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        let claim = Claim::new(key);
        if !claim
            .acquire()
            .query_async::<bool>(&mut self.connection)
            .await?
        {
            let stored: Vec<u8> = self.connection.get(&claim.key).await?;
            let result = stored
                .strip_prefix(DONE)
                .context("the first run has not finished")?;
            return Ok(postcard::from_bytes(result)?);
        }
        let result = body();
        let mut finish = claim.script(&self.finish_sha);
        let mut stored = DONE.to_vec();
        postcard::to_extend(&result, &mut stored)?;
        finish.arg(stored);
        still_ours(finish.query_async(&mut self.connection).await?)?;
        Ok(result)
    }
}
