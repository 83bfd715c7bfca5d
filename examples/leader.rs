//! One copy leads, and the others stand by to take over.
//!
//! Start `REDIS_URL=redis://localhost cargo run --example leader` in two terminals. Then kill the
//! leader, or stop it with Ctrl-Z and bring it back with `fg`.

use std::time::Duration;

use fnlock::{Error, distributed_lock};

/// Queues for the lock, and then works until the lock is lost. The `ttl` is how long a dead leader
/// goes unreplaced; a real service makes it outlast a failover of Redis.
#[distributed_lock(key = "leader", ttl = "3s", wait = "forever", lease = lease)]
async fn lead() -> Result<(), Error> {
    // Sent with each write, it lets a database refuse a leader that has been replaced.
    let fence = lease.fence().await?;
    println!("leading with fence {fence}");
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        println!("working");
    }
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    fnlock_examples::install_locks()?;
    loop {
        println!("standing by");
        match lead().await {
            Err(error) if error.is_retryable() => println!("lost the lead: {error}"),
            ended => return ended,
        }
    }
}
