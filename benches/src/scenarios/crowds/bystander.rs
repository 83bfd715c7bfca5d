//! A caller who has nothing to do with the load: it holds one lock, and keeps taking another.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use fnlock::Locks;

use crate::load::Failures;
use crate::race::median;
use crate::report::number;

const TTL: Duration = Duration::from_secs(1);
const BETWEEN_CALLS: Duration = Duration::from_millis(10);

pub const METHOD: &str =
    "A bystander holds a lock with a `ttl` of 1 s, and locks another key every 10 ms.";

/// How the bystander fared.
pub struct Bystander {
    call_millis: Vec<f64>,
    pub failures: Failures,
    kept_its_lock: bool,
}

impl Bystander {
    /// Runs `load`, with a bystander who uses `locks`.
    pub fn beside<T>(locks: &Locks, load: impl FnOnce() -> T) -> Result<(T, Self)> {
        let held = locks.lock("bystander:held").ttl(TTL).blocking()?;
        let is_over = AtomicBool::new(false);
        let make_calls = || {
            let (mut call_millis, mut failures) = (Vec::new(), Failures::default());
            while call_millis.is_empty() || !is_over.load(Ordering::Relaxed) {
                let lock = locks.lock(format!("bystander:{}", call_millis.len()));
                let started = Instant::now();
                if let Err(error) = lock.run_blocking(|_| ()) {
                    failures.note(error);
                }
                call_millis.push(started.elapsed().as_secs_f64() * 1e3);
                thread::sleep(BETWEEN_CALLS);
            }
            (call_millis, failures)
        };
        let (output, (call_millis, failures)) = thread::scope(|scope| {
            let calls = scope.spawn(make_calls);
            let stop = std::mem::DropGuard::new((), |()| is_over.store(true, Ordering::Relaxed));
            let output = load();
            drop(stop);
            (output, calls.join().expect("the bystander panicked"))
        });
        let bystander = Self {
            call_millis,
            failures,
            kept_its_lock: held.release_blocking().is_ok(),
        };
        Ok((output, bystander))
    }

    pub fn median_millis(&self) -> f64 {
        median(self.call_millis.clone())
    }

    pub fn cells(&self) -> [(&'static str, String); 4] {
        let worst = self.call_millis.iter().copied().fold(0.0, f64::max);
        let failed = format!("{} of {}", self.failures.count, self.call_millis.len());
        let lock = if self.kept_its_lock { "kept" } else { "lost" };
        [
            ("Bystander's p50, ms", number(self.median_millis())),
            ("Its worst, ms", number(worst)),
            ("Its calls failed", failed),
            ("Its lock", lock.to_owned()),
        ]
    }
}
