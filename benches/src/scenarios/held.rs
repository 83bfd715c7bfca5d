//! 100,000 locks held at once for three TTLs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fnlock::{Guard, distributed_lock};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;

use crate::load::Failures;
use crate::meter::resident_bytes;
use crate::ours::Ours;
use crate::race::Bench;
use crate::report::Report;
use crate::rig::Rig;

const LOCKS: usize = 100_000;
const TTL: Duration = Duration::from_secs(4);
/// How many locks are being acquired at any moment.
const ACQUIRING: usize = 250;
/// All that fnlock sends while it only holds. Any other command is one that a script called.
const REQUESTS: &[&str] = &["eval", "evalsha", "hello", "info", "ping", "wait"];

pub fn by_guards(bench: &Bench) -> Result<Report> {
    let mut hold = Hold::prepare(bench, "Many locks held by guards", "the guard")?;
    let each = hold.count / ACQUIRING;
    let mut takers = JoinSet::new();
    for taker in 0..ACQUIRING {
        let locks = hold.rig.ours.locks.clone();
        let take = async move {
            let (mut guards, mut failures) = (Vec::with_capacity(each), Failures::default());
            for id in taker * each..(taker + 1) * each {
                match locks.lock(format!("order:{id}")).ttl(TTL).await {
                    Ok(guard) => guards.push(guard),
                    Err(error) => failures.note(error),
                }
            }
            (guards, failures)
        };
        takers.spawn_on(take, bench.runtime.handle());
    }
    let (guards, refusals): (Vec<Vec<Guard>>, Vec<Failures>) = bench
        .runtime
        .block_on(takers.join_all())
        .into_iter()
        .unzip();
    refusals
        .into_iter()
        .for_each(|refused| hold.failures.add(refused));
    hold.watch(|_| {
        guards
            .iter()
            .flatten()
            .filter(|guard| guard.is_held())
            .count()
    })
}

pub fn by_calls(bench: &Bench) -> Result<Report> {
    #[distributed_lock(key = "order:<id>", ttl = TTL, locks = ours.locks)]
    async fn stay(ours: Ours, id: usize, acquiring: OwnedSemaphorePermit) -> Result<()> {
        drop(acquiring);
        std::future::pending().await
    }

    let hold = Hold::prepare(
        bench,
        "Many locks held by calls",
        "the call and its tokio task",
    )?;
    let gate = Arc::new(Semaphore::new(ACQUIRING));
    let mut calls = Vec::with_capacity(hold.count);
    bench.runtime.block_on(async {
        for id in 0..hold.count {
            let acquiring = Arc::clone(&gate).acquire_owned().await?;
            calls.push(tokio::spawn(stay(hold.rig.ours.clone(), id, acquiring)));
        }
        gate.acquire_many(ACQUIRING as u32).await.map(drop)
    })?;
    hold.watch(|failures| {
        // A call that lost its lock, or never got it, has ended already, with its error.
        let (ended, running): (Vec<_>, Vec<_>) =
            calls.into_iter().partition(|call| call.is_finished());
        for call in ended {
            if let Err(error) = bench
                .runtime
                .block_on(call)
                .unwrap_or_else(|panic| Err(panic.into()))
            {
                failures.note(error);
            }
        }
        running.len()
    })
}

struct Hold {
    rig: Rig,
    report: Report,
    count: usize,
    bytes_before: f64,
    failures: Failures,
}

impl Hold {
    fn prepare(bench: &Bench, title: &str, holder: &str) -> Result<Self> {
        let count = bench.options.keys(LOCKS);
        let method = format!(
            "{count} locks with a `ttl` of {TTL:?} are held for three TTLs, once. Memory is the \
             growth of the resident set by the end, and includes {holder}."
        );
        Ok(Self {
            rig: Rig::start()?,
            report: Report::new(title, &method),
            count,
            bytes_before: resident_bytes()?,
            failures: Failures::default(),
        })
    }

    /// Call it once the locks are held. `still_held` counts those that their holders trust.
    fn watch(mut self, still_held: impl FnOnce(&mut Failures) -> usize) -> Result<Report> {
        let ((), spent) = self.rig.meter.during(|| std::thread::sleep(TTL * 3))?;
        let count = self.count as f64;
        let bytes = (resident_bytes()? - self.bytes_before) / count;
        let held = self
            .rig
            .meter
            .keys()?
            .min(still_held(&mut self.failures) as f64);
        let renewals = spent.calls_of(&["pexpire"]);
        let requests = spent.calls_of(REQUESTS) * 100.0 / renewals;

        let mut report = self.report;
        report.errors("holding", &self.failures);
        report.figure("locks lost", count - held);
        report.figure("renewals of each lock", renewals / count);
        report.figure("requests per 100 renewals", requests);
        report.figure("client bytes per lock", bytes);
        Ok(report)
    }
}
