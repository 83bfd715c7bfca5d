//! Locks that nobody else wants, from 1 task to 1,024.

use anyhow::Result;

use crate::ours::{FNLOCK, Ours};
use crate::peers::recipe::{RECIPE, Recipe};
use crate::peers::rslock::{RSLOCK, Rslock};
use crate::race::{Bench, Round};
use crate::report::{Measure, RATE, Report, counted};
use crate::rig::Rig;

const REDIS_CPU: Measure = Measure {
    name: "Redis CPU, µs/call",
    of: Round::redis_micros_per_call,
    lower_is_better: true,
};

pub fn run(bench: &Bench) -> Result<Report> {
    let mut report = Report::new(
        "Distinct keys",
        "A call locks a new key and unlocks it. The recipe is `SET NX PX`, then `EVALSHA`, on one \
         multiplexed connection.",
    );
    let mut rig = Rig::start()?;
    let recipe = bench.runtime.block_on(Recipe::connect(&rig.url))?;
    let rslock = Rslock::new(&rig.url)?;
    for (tasks, recipe_target, rslock_target, cpu_target) in [
        (1, None, Some(0.9), None),
        (16, Some(1.0), Some(1.0), None),
        (256, Some(2.0), Some(3.0), Some(2.0)),
        (1024, Some(2.0), Some(3.0), Some(2.0)),
    ] {
        let field = vec![
            bench.tasks(FNLOCK, tasks, &rig.ours, Ours::cycle),
            bench.tasks(RECIPE, tasks, &recipe, Recipe::cycle),
            bench.tasks(RSLOCK, tasks, &rslock, Rslock::cycle),
        ];
        let race = bench.race(&counted(tasks, "task"), &mut rig.meter, field)?;
        report.compare(&race, &RATE, &[RECIPE], recipe_target);
        report.compare(&race, &RATE, &[RSLOCK], rslock_target);
        report.compare(&race, &REDIS_CPU, &[RECIPE], cpu_target);
    }
    Ok(report)
}
