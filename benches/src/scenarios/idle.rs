//! What is left after a million distinct keys, once nothing is asked.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use cpu_time::ProcessTime;

use crate::meter::resident_bytes;
use crate::ours::{FNLOCK, Ours};
use crate::race::Bench;
use crate::report::Report;
use crate::rig::Rig;

const KEYS: usize = 1_000_000;
/// How long fnlock has to fall quiet, and then how long it is watched.
const PAUSE: Duration = Duration::from_secs(5);
const MIB: f64 = (1 << 20) as f64;

pub fn run(bench: &Bench) -> Result<Report> {
    let keys = bench.options.keys(KEYS);
    let method = format!(
        "256 tasks lock and unlock at least {keys} keys, once. After a pause of {PAUSE:?}, the \
         process and the server are watched for {PAUSE:?}. Memory is the resident set, against its \
         size after a short warm-up."
    );
    let mut report = Report::new("Many keys, then idle", &method);
    let mut rig = Rig::start()?;
    let mut load = bench.tasks(FNLOCK, 256, &rig.ours, Ours::cycle);
    let mut failures = load.run_round(Duration::from_millis(50)).failures;
    let bytes_before = resident_bytes()?;
    let mut calls = 0;
    while calls + failures.count < keys as u64 {
        let tally = load.run_round(bench.options.round);
        calls += tally.calls;
        failures.add(tally.failures);
    }
    let bytes_busy = resident_bytes()?;

    sleep(PAUSE);
    let (cpu, spent) = rig.meter.during(|| {
        let before = ProcessTime::now();
        sleep(PAUSE);
        before.elapsed()
    })?;

    report.errors("locking", &failures);
    report.figure("keys locked", calls as f64);
    report.figure(
        "memory gained by the last key, MiB",
        (bytes_busy - bytes_before) / MIB,
    );
    report.figure(
        "memory kept when idle, MiB",
        (resident_bytes()? - bytes_before) / MIB,
    );
    report.figure("client CPU when idle, ms", cpu.as_secs_f64() * 1e3);
    report.figure("commands when idle", spent.all_commands());
    report.figure("keys left in Redis", rig.meter.keys()?);
    Ok(report)
}
