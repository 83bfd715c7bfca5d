//! 100 new events through `idempotent_batch`, and through 100 idempotent calls.

use anyhow::{Result, ensure};
use fnlock::{BatchOutcome, Error, Outcome};
use futures_util::future::try_join_all;

use crate::load::Call;
use crate::ours::{FNLOCK, Ours};
use crate::race::Bench;
use crate::report::{ALLOCATIONS, RATE, Report, counted};
use crate::rig::Rig;

const EVENTS: usize = 100;
const IN_TURN: &str = "calls-in-turn";
const AT_ONCE: &str = "calls-at-once";

pub fn run(bench: &Bench) -> Result<Report> {
    let mut report = Report::new(
        "Batches",
        "One call here handles 100 new events with an empty body: as one `idempotent_batch`, or as \
         100 of fnlock's idempotent calls, one after another or all at once.",
    );
    let mut rig = Rig::start()?;
    for tasks in [1, 16] {
        let field = vec![
            bench.tasks(FNLOCK, tasks, &rig.ours, as_a_batch),
            bench.tasks(IN_TURN, tasks, &rig.ours, in_turn),
            bench.tasks(AT_ONCE, tasks, &rig.ours, at_once),
        ];
        let race = bench.race(&counted(tasks, "task"), &mut rig.meter, field)?;
        report.compare(&race, &RATE, &[IN_TURN, AT_ONCE]);
        report.compare(&race, &ALLOCATIONS, &[IN_TURN, AT_ONCE]);
        report.headline(&race, &RATE, &[IN_TURN, AT_ONCE]);
    }
    Ok(report)
}

fn keys(call: Call) -> impl Iterator<Item = String> {
    (0..EVENTS).map(move |event| format!("event:{}:{event}", call.id()))
}

async fn as_a_batch(ours: &mut Ours, call: Call) -> Result<()> {
    let batch = ours.locks.idempotent_batch(keys(call));
    let outcomes = batch.run(|_, _| async { Ok::<_, Error>(()) }).await?;
    let ran = outcomes.iter().filter(|it| matches!(it, BatchOutcome::Ran));
    ensure!(ran.count() == EVENTS, "a new event did not run");
    Ok(())
}

async fn one(ours: &Ours, key: String) -> Result<()> {
    let request = ours.locks.idempotent(key);
    let outcome = request.run(|_| async { Ok::<_, Error>(()) }).await?;
    ensure!(outcome == Outcome::Ran(()), "a new event did not run");
    Ok(())
}

async fn in_turn(ours: &mut Ours, call: Call) -> Result<()> {
    for key in keys(call) {
        one(ours, key).await?;
    }
    Ok(())
}

async fn at_once(ours: &mut Ours, call: Call) -> Result<()> {
    try_join_all(keys(call).map(|key| one(ours, key))).await?;
    Ok(())
}
