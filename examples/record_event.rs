//! A Redis Streams consumer on which each event takes effect once, however often it is delivered.
//!
//! `cargo run --example record_event`. The consumer's loop is in `src/consumer.rs`. With `REDIS_URL`
//! set, run it twice: for an hour, the second run only replays.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fnlock::idempotent;
use fnlock_examples::consumer::{self, Consumer, Failure, Handled, RecordEvent, Verdict};
use redis::AsyncCommands;

/// The second is the first again. The third fails once. The last two can never succeed.
const DELIVERIES: [&str; 6] = [
    r#"{"model":"user","action":"create","id":1,"message_id":"m1","payload":{"name":"Ada"}}"#,
    r#"{"model":"user","action":"create","id":1,"message_id":"m1","payload":{"name":"Ada"}}"#,
    r#"{"model":"invoice","action":"create","id":7,"message_id":"m2","payload":{"cents":950}}"#,
    r#"{"model":"user","action":"update","id":1,"message_id":"m3","payload":{"name":"Ada L"}}"#,
    r#"{"model":"user","action":"update","id":2,"message_id":"m4","payload":null}"#,
    r#"{"model":"user","action":"delete","id":3,"message_id":"","payload":{}}"#,
];

static INVOICE_TABLE_IS_DOWN: AtomicBool = AtomicBool::new(true);

#[idempotent(
    key = "<event.model>:<event.action>:<event.id>:<event.message_id>",
    window = "1h",
    name = "record_event",
    on_replay = |_| Handled::Replayed
)]
async fn record(event: &RecordEvent) -> Result<Handled, Failure> {
    if !event.payload.is_object() {
        return Err(Failure::Permanent("the payload is not an object".into()));
    }
    if event.model == "invoice" && INVOICE_TABLE_IS_DOWN.swap(false, Ordering::Relaxed) {
        return Err(Failure::Temporary("the database timed out".into()));
    }
    println!("writing    {} {} {}", event.model, event.id, event.payload);
    Ok(Handled::Processed)
}

fn report(event: &str, verdict: &Verdict) {
    match verdict {
        Verdict::Acknowledge(Handled::Processed) => println!("processed  {event}"),
        Verdict::Acknowledge(Handled::Replayed) => println!("replayed   {event}"),
        Verdict::Retry(reason) => println!("will retry {event}: {reason}"),
        Verdict::SetAside(reason) => println!("set aside  {event}: {reason}"),
    }
}

async fn consume_stream(url: &str) -> anyhow::Result<()> {
    let mut redis = consumer::connect(url).await?;
    for event in DELIVERIES {
        let () = redis
            .xadd(consumer::STREAM, "*", &[("event", event)])
            .await?;
    }
    let name = format!("consumer-{}", uuid::Uuid::new_v4());
    let mut consumer = Consumer::join(redis, name, Duration::from_secs(1)).await?;
    consumer.drain(record, report).await
}

async fn consume_list() -> anyhow::Result<()> {
    println!("The events come from a list in memory, not from a stream.");
    let mut pending = VecDeque::from(DELIVERIES);
    while let Some(event) = pending.pop_front() {
        let verdict = consumer::deliver(event, &record).await?;
        report(event, &verdict);
        if let Verdict::Retry(_) = verdict {
            pending.push_back(event);
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    fnlock_examples::install_locks()?;
    match fnlock_examples::redis_url() {
        Some(url) => consume_stream(&url).await,
        None => consume_list().await,
    }
}
