//! A million calls at once.

use std::time::{Duration, Instant};

use anyhow::Result;
use fnlock::{ErrorKind, Locks};
use tokio::task::JoinSet;

use super::bystander::{self, Bystander};
use crate::load::Failures;
use crate::meter::resident_bytes;
use crate::race::Bench;
use crate::report::{Report, number};
use crate::rig::Rig;

const CALLS: usize = 1_000_000;

#[derive(Default)]
struct Flood {
    granted: usize,
    refused: usize,
    slowest_refusal: Duration,
    peak_bytes: f64,
    failures: Failures,
}

pub fn run(bench: &Bench) -> Result<Report> {
    let calls = bench.options.keys(CALLS);
    let method = format!(
        "{calls} tasks are spawned as fast as one thread can, and each locks a key of its own. A \
         refusal is `Unavailable`, timed from the call's start. Memory is the resident set, with \
         the tasks. {} It shares the callers' `Locks`, so its calls may be refused too.",
        bystander::METHOD
    );
    let mut report = Report::new("A flood of calls", &method);
    let rig = Rig::start()?;
    let (locks, started) = (&rig.ours.locks, Instant::now());
    let (flood, bystander) =
        Bystander::beside(locks, || bench.runtime.block_on(flood(locks, calls)))?;
    let flood = flood?;

    report.errors("the flood", &flood.failures);
    let cells = [
        ("Granted", number(flood.granted as f64)),
        ("Refused", number(flood.refused as f64)),
        (
            "Slowest refusal, ms",
            number(flood.slowest_refusal.as_secs_f64() * 1e3),
        ),
        ("Time, s", number(started.elapsed().as_secs_f64())),
        ("Peak memory, MB", number(flood.peak_bytes / 1e6)),
    ];
    report.row(cells.into_iter().chain(bystander.cells()));
    Ok(report)
}

async fn flood(locks: &Locks, count: usize) -> Result<Flood> {
    let call = |id| {
        let lock = locks.lock(format!("order:{id}"));
        async move {
            let started = Instant::now();
            (lock.run(|_| async {}).await, started.elapsed())
        }
    };
    let mut calls: JoinSet<_> = (0..count).map(call).collect();
    let mut flood = Flood::default();
    while let Some(ended) = calls.join_next().await {
        match ended? {
            (Ok(()), _) => flood.granted += 1,
            (Err(error), time) if error.kind() == ErrorKind::Unavailable => {
                flood.refused += 1;
                flood.slowest_refusal = flood.slowest_refusal.max(time);
            }
            (Err(error), _) => flood.failures.note(error),
        }
        if calls.len().is_multiple_of(10_000) {
            flood.peak_bytes = flood.peak_bytes.max(resident_bytes()?);
        }
    }
    Ok(flood)
}
