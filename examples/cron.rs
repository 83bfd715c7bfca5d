//! Three replicas have the same timer, a little out of step. Each tick's job runs on one of them.
//!
//! `cargo run --example cron`. It is all plain functions: there is no async runtime here.

use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fnlock::{ErrorKind, distributed_lock};

/// The job is over in a moment, so a plain lock would be free again when the next replica's timer
/// fires. `min_hold` keeps the key taken for longer than the clocks differ, even after a crash.
#[distributed_lock(key = "cron:report:<tick>", min_hold = "1m")]
fn send_report(tick: u64, replica: u64) -> Result<(), fnlock::Error> {
    println!("tick {tick}: replica {replica} sends the report");
    Ok(())
}

/// A tick is a second of Unix time, so every replica has the same name for it.
fn run_replica(replica: u64, first_tick: u64) -> Result<(), fnlock::Error> {
    for tick in first_tick..first_tick + 3 {
        let skew = Duration::from_millis((tick + replica) % 3 * 50);
        let due = UNIX_EPOCH + Duration::from_secs(tick) + skew;
        thread::sleep(due.duration_since(SystemTime::now()).unwrap_or_default());

        match send_report(tick, replica) {
            Err(error) if error.kind() == ErrorKind::Busy => {
                println!("tick {tick}: replica {replica} skips");
            }
            other => other?,
        }
    }
    Ok(())
}

fn main() -> anyhow::Result<()> {
    fnlock_examples::install_locks()?;
    let first_tick = UNIX_EPOCH.elapsed()?.as_secs() + 1;

    let replicas = [1, 2, 3].map(|replica| thread::spawn(move || run_replica(replica, first_tick)));
    for replica in replicas {
        replica.join().expect("a replica panicked")?;
    }
    Ok(())
}
