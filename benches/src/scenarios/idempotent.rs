//! `#[idempotent]` on events of which none, half or all are duplicates.

use anyhow::{Result, ensure};
use fnlock::idempotent;
use serde::{Deserialize, Serialize};

use crate::load::Call;
use crate::ours::{FNLOCK, Ours};
use crate::peers::deduplicator::Deduplicator;
use crate::race::Bench;
use crate::report::{ALLOCATIONS, RATE, Report, counted};
use crate::rig::Rig;

const BY_HAND: &str = "hand-written";
const SMALL: usize = 32;
/// The percentage of duplicates, and how often each event is delivered to give it.
const MIXES: &[(u32, u64)] = &[(0, 1), (50, 2), (100, u64::MAX)];

pub fn run(bench: &Bench) -> Result<Report> {
    let mut report = Report::new(
        "Idempotency",
        "The hand-written version claims with `SET NX PX`, reads with `GET` on a miss, and finishes \
         with a script that checks the owner. A duplicate comes after its first run has ended, and \
         every call checks that it got that run's result.",
    );
    let mut rig = Rig::start()?;
    let by_hand = bench.runtime.block_on(Deduplicator::connect(&rig.url))?;
    for (size, result_bytes) in [("small", SMALL), ("64 KiB", 64 << 10)] {
        for (tasks, mixes) in [
            (1, MIXES),
            (12, &MIXES[..1]),
            (64, &MIXES[..1]),
            (256, MIXES),
        ] {
            for &(percent, deliveries) in mixes {
                let feed = Feed {
                    deliveries,
                    result_bytes,
                };
                let field = vec![
                    bench.tasks(FNLOCK, tasks, &(rig.ours.clone(), feed), with_fnlock),
                    bench.tasks(BY_HAND, tasks, &(by_hand.clone(), feed), with_peer),
                ];
                let work = format!("{}, {percent}% duplicates, {size}", counted(tasks, "task"));
                let race = bench.race(&work, &mut rig.meter, field)?;
                report.compare(&race, &RATE, &[BY_HAND]);
                report.compare(&race, &ALLOCATIONS, &[BY_HAND]);
                if percent == 0 && matches!(tasks, 1 | 256) {
                    report.headline(&race, &RATE, &[BY_HAND]);
                }
            }
        }
    }
    Ok(report)
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    /// The id of the call whose body made it.
    made_by: u64,
    text: String,
}

/// A worker's events, each of which it gets `deliveries` times in a row.
#[derive(Clone, Copy)]
struct Feed {
    deliveries: u64,
    result_bytes: usize,
}

impl Feed {
    fn event(self, call: Call) -> u64 {
        call.id_repeated(self.deliveries)
    }

    fn handle(self, call: Call) -> Receipt {
        Receipt {
            made_by: call.id(),
            text: "r".repeat(self.result_bytes),
        }
    }

    fn check(self, call: Call, receipt: &Receipt) -> Result<()> {
        let first_delivery = call.id() - call.sequence % self.deliveries;
        ensure!(
            receipt.made_by == first_delivery && receipt.text.len() == self.result_bytes,
            "the result is not that of the event's first delivery"
        );
        Ok(())
    }
}

async fn with_fnlock((ours, feed): &mut (Ours, Feed), call: Call) -> Result<()> {
    #[idempotent(key = "event:<event>", locks = ours.locks)]
    async fn handle(ours: &Ours, event: u64, feed: Feed, call: Call) -> Result<Receipt> {
        Ok(feed.handle(call))
    }
    feed.check(call, &handle(ours, feed.event(call), *feed, call).await?)
}

async fn with_peer((peer, feed): &mut (Deduplicator, Feed), call: Call) -> Result<()> {
    let key = format!("event:{}", feed.event(call));
    feed.check(call, &peer.once(key, || feed.handle(call)).await?)
}
