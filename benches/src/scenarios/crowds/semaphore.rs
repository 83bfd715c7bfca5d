//! A semaphore with three waiters for each permit.

use std::iter::repeat_n;
use std::time::{Duration, Instant};

use anyhow::Result;
use fnlock::distributed_lock;

use super::bystander::{self, Bystander};
use crate::load::{Call, Contender};
use crate::ours::{FNLOCK, Ours};
use crate::race::Bench;
use crate::report::{Report, number, times};
use crate::rig::Rig;

const CLIENTS: usize = 4;
const PERMITS: u32 = 500;
const BODY: Duration = Duration::from_millis(100);

pub fn run(bench: &Bench) -> Result<Report> {
    let method = format!(
        "{CLIENTS} clients with {PERMITS} tasks each share {PERMITS} permits, and a body sleeps for \
         {BODY:?}. {} It has a client of its own.",
        bystander::METHOD
    );
    let mut report = Report::new("A crowded semaphore", &method);
    let mut rig = Rig::start()?;
    let round = bench.options.round;
    let ((), usual) = Bystander::beside(&rig.ours.locks, || std::thread::sleep(round * 3))?;

    let mut tasks = Vec::new();
    for _ in 0..CLIENTS {
        tasks.extend(repeat_n(Ours::connect(&rig.url)?, PERMITS as usize));
    }
    let mut crowd = Contender::tasks(FNLOCK, &bench.runtime, tasks, use_permit);
    let (started, load) = (Instant::now(), || crowd.run_round(round * 12));
    let (watched, spent) = rig
        .meter
        .during(|| Bystander::beside(&rig.ours.locks, load))?;
    let (tally, bystander) = watched?;

    report.errors("the crowd", &tally.failures);
    report.errors("the bystander", &bystander.failures);
    let cells = [
        ("Calls/s", number(tally.calls_per_second)),
        (
            "Redis CPU, %",
            number(100.0 * spent.cpu_seconds / started.elapsed().as_secs_f64()),
        ),
        (
            "Bystander's p50 against its usual",
            times(bystander.median_millis() / usual.median_millis()),
        ),
    ];
    report.row(cells.into_iter().chain(bystander.cells()));
    Ok(report)
}

#[distributed_lock(key = "pool", permits = PERMITS, wait = "10s", locks = ours.locks)]
async fn use_permit(ours: &mut Ours, _call: Call) -> Result<()> {
    tokio::time::sleep(BODY).await;
    Ok(())
}
