//! A writer stalls until its lock has passed to another. The fence keeps its late write out.
//!
//! `cargo run --example fenced_write`

use anyhow::ensure;
use fnlock::distributed_lock;
use tokio::sync::{Mutex, Notify};

/// Stands in for a row of your database.
#[derive(Default)]
struct Row {
    fence: u64,
    text: String,
}

/// In SQL: `UPDATE reports SET text = $text, fence = $fence WHERE id = $id AND fence <= $fence`.
async fn write(row: &Mutex<Row>, fence: u64, text: &str) -> anyhow::Result<()> {
    let mut row = row.lock().await;
    ensure!(
        row.fence <= fence,
        "fence {fence} is older than {}",
        row.fence
    );
    row.fence = fence;
    row.text = text.into();
    Ok(())
}

/// `on_lost = "finish"` lets the body go on without its lock, as a write already on its way would.
#[distributed_lock(
    key = "report:<id>",
    wait = "20s",
    max_hold = "2s",
    on_lost = "finish",
    lease = lease
)]
async fn publish(
    row: &Mutex<Row>,
    id: u64,
    text: &str,
    prepare: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let fence = lease.fence().await?;
    println!("{text}: holds the lock with fence {fence}");
    prepare.await;
    write(row, fence, text).await
}

fn show(text: &str, result: anyhow::Result<()>) {
    match result {
        Ok(()) => println!("{text}: written"),
        Err(error) => println!("{text}: refused ({error})"),
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    fnlock_examples::install_locks()?;
    let row = Mutex::default();
    let (stalled, overtaken) = (Notify::new(), Notify::new());

    let slow = async {
        let stall = async {
            stalled.notify_one();
            overtaken.notified().await;
        };
        show("old draft", publish(&row, 1, "old draft", stall).await);
        // Had it failed before the stall, the other writer would still be waiting.
        stalled.notify_one();
    };
    let fast = async {
        stalled.notified().await;
        show("new draft", publish(&row, 1, "new draft", async {}).await);
        overtaken.notify_one();
    };
    tokio::join!(slow, fast);

    println!("the row holds: {}", row.lock().await.text);
    Ok(())
}
