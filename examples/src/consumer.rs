//! A Redis Streams consumer that acknowledges an event only once it is dealt with.

use std::time::Duration;

use fnlock::ErrorKind;
use futures_util::future::join_all;
use redis::aio::MultiplexedConnection;
use redis::streams::{
    StreamAutoClaimOptions, StreamAutoClaimReply, StreamId, StreamPendingReply, StreamReadOptions,
    StreamReadReply,
};
use redis::{AsyncCommands, RedisResult};
use serde::{Deserialize, Serialize};

/// The stream of events. Each entry has one field, `event`, that holds JSON.
pub const STREAM: &str = "{events}";
/// Where the events that can never succeed go, with the reason.
pub const SET_ASIDE: &str = "{events}:set-aside";
/// The consumer group.
pub const GROUP: &str = "recorders";

/// How many entries a consumer handles at once.
const BATCH: usize = 64;

/// A change to a record. The broker may deliver it any number of times.
#[derive(Debug, Serialize, Deserialize)]
pub struct RecordEvent {
    pub model: String,
    pub action: String,
    pub id: u64,
    pub message_id: String,
    pub payload: serde_json::Value,
}

/// How a handler succeeds.
#[derive(Debug, Serialize, Deserialize)]
pub enum Handled {
    Processed,
    Replayed,
}

/// How a handler fails.
#[derive(Debug)]
pub enum Failure {
    /// A later attempt may work.
    Temporary(String),
    /// No attempt will work.
    Permanent(String),
    Lock(fnlock::Error),
}

impl From<fnlock::Error> for Failure {
    fn from(error: fnlock::Error) -> Self {
        Self::Lock(error)
    }
}

/// What to do with a delivery.
#[derive(Debug)]
pub enum Verdict {
    Acknowledge(Handled),
    /// Leave it pending, so that it is delivered again.
    Retry(String),
    SetAside(String),
}

/// Runs `handler` on one delivery. An error means that the consumer must stop.
pub async fn deliver(
    json: &str,
    handler: &impl AsyncFn(&RecordEvent) -> Result<Handled, Failure>,
) -> Result<Verdict, fnlock::Error> {
    let event = match serde_json::from_str(json) {
        Ok(event) => event,
        Err(error) => return Ok(Verdict::SetAside(format!("not an event: {error}"))),
    };
    Ok(match handler(&event).await {
        Ok(handled) => Verdict::Acknowledge(handled),
        Err(Failure::Temporary(reason)) => Verdict::Retry(reason),
        Err(Failure::Permanent(reason)) => Verdict::SetAside(reason),
        Err(Failure::Lock(error)) => match error.kind() {
            _ if error.is_retryable() => Verdict::Retry(error.to_string()),
            ErrorKind::Duplicate | ErrorKind::Unreadable => Verdict::Acknowledge(Handled::Replayed),
            // Our setup is at fault, not the event: going on would set every event aside.
            ErrorKind::Config | ErrorKind::OtherHandler => return Err(error),
            _ => Verdict::SetAside(error.to_string()),
        },
    })
}

/// One member of the group.
pub struct Consumer {
    redis: MultiplexedConnection,
    name: String,
    reclaim_after: Duration,
    reclaim_cursor: String,
}

impl Consumer {
    /// Joins the group, creating it if need be.
    ///
    /// An entry that has been pending for `reclaim_after` is delivered again, whether its handler
    /// failed or its consumer died. Too short a time does no harm: the record catches the duplicate.
    pub async fn join(
        mut redis: MultiplexedConnection,
        name: String,
        reclaim_after: Duration,
    ) -> RedisResult<Self> {
        match redis.xgroup_create_mkstream(STREAM, GROUP, 0).await {
            Err(error) if error.code() != Some("BUSYGROUP") => Err(error),
            Ok(()) | Err(_) => Ok(Self {
                redis,
                name,
                reclaim_after,
                reclaim_cursor: "0-0".into(),
            }),
        }
    }

    /// Handles entries until none is new or pending, and tells `report` of each.
    /// A service would drop that condition and loop for ever.
    pub async fn drain(
        &mut self,
        handler: impl AsyncFn(&RecordEvent) -> Result<Handled, Failure>,
        mut report: impl FnMut(&str, &Verdict),
    ) -> anyhow::Result<()> {
        loop {
            let mut entries = self.reclaim().await?;
            if entries.is_empty() {
                entries = self.read_new().await?;
            }
            if entries.is_empty() {
                let pending: StreamPendingReply = self.redis.xpending(STREAM, GROUP).await?;
                if pending.count() == 0 {
                    return Ok(());
                }
                continue;
            }

            let json = |entry: &StreamId| entry.get::<String>("event").unwrap_or_default();
            let events: Vec<_> = entries.iter().map(json).collect();
            let verdicts = join_all(events.iter().map(|event| deliver(event, &handler))).await;

            let mut settle = redis::pipe();
            for ((entry, event), verdict) in entries.iter().zip(&events).zip(verdicts) {
                let verdict = verdict?;
                report(event, &verdict);
                if let Verdict::SetAside(reason) = &verdict {
                    settle.xadd(SET_ASIDE, "*", &[("event", event), ("reason", reason)]);
                }
                if !matches!(verdict, Verdict::Retry(_)) {
                    settle.xack(STREAM, GROUP, &[&entry.id]);
                }
            }
            if !settle.is_empty() {
                settle.atomic().exec_async(&mut self.redis).await?;
            }
        }
    }

    async fn reclaim(&mut self) -> RedisResult<Vec<StreamId>> {
        let idle_ms = self.reclaim_after.as_millis() as u64;
        let options = StreamAutoClaimOptions::default().count(BATCH);
        let (name, cursor) = (&self.name, &self.reclaim_cursor);
        let reply: StreamAutoClaimReply = self
            .redis
            .xautoclaim_options(STREAM, GROUP, name, idle_ms, cursor, options)
            .await?;
        self.reclaim_cursor = reply.next_stream_id;
        Ok(reply.claimed)
    }

    async fn read_new(&mut self) -> RedisResult<Vec<StreamId>> {
        let options = StreamReadOptions::default()
            .group(GROUP, &self.name)
            .count(BATCH)
            .block(100);
        let reply: StreamReadReply = self
            .redis
            .xread_options(&[STREAM], &[">"], &options)
            .await?;
        Ok(reply.keys.into_iter().flat_map(|key| key.ids).collect())
    }
}

/// Opens a connection for the stream. The default time limit is too short for a blocking read.
pub async fn connect(url: &str) -> RedisResult<MultiplexedConnection> {
    let config = redis::AsyncConnectionConfig::new()
        .set_connection_timeout(Some(Duration::from_secs(10)))
        .set_response_timeout(Some(Duration::from_secs(10)));
    redis::Client::open(url)?
        .get_multiplexed_async_connection_with_config(&config)
        .await
}
