//! Locks that nobody else wants, from 1 task to 1,024.

use std::sync::Arc;

use anyhow::Result;

use crate::load::Job;
use crate::ours::{FNLOCK, Ours};
use crate::peers::recipe::{RECIPE, Recipe};
use crate::peers::rslock::{RSLOCK, Rslock};
use crate::race::{Bench, Round};
use crate::report::{ALLOCATIONS, Measure, RATE, Report, counted};
use crate::rig::Rig;

const PEERS: &[&str] = &[RECIPE, RSLOCK];
const ALL_LOADS: &[usize] = &[1, 3, 4, 12, 16, 64, 256, 320, 1024];
const SOME_LOADS: &[usize] = &[1, 3, 12, 64, 320, 1024];

const REDIS_CPU: Measure = Measure {
    name: "Redis CPU, µs/call",
    of: Round::redis_micros_per_call,
    lower_is_better: true,
};

pub fn by_attribute(bench: &Bench) -> Result<Report> {
    let method = "A call locks a new key and unlocks it. The recipe is `SET NX PX`, then `EVALSHA`, on one \
         multiplexed connection. Allocations are those of all threads, and include the key's.";
    let report = Report::new("Distinct keys", method);
    run(
        bench,
        report,
        ALL_LOADS,
        &[1, 16, 64, 256, 1024],
        Ours::cycle,
    )
}

pub fn by_guards(bench: &Bench) -> Result<Report> {
    let method = "Distinct keys. fnlock takes a guard and awaits its release.";
    run(
        bench,
        Report::new("Guards", method),
        SOME_LOADS,
        &[],
        Ours::cycle_guard,
    )
}

pub fn on_one_thread(bench: &Bench) -> Result<Report> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let bench = Bench {
        options: bench.options,
        runtime: Arc::new(runtime),
    };
    let method = "Distinct keys, with all tasks and the peers' connections on one thread.";
    let report = Report::new("A current-thread runtime", method);
    run(&bench, report, SOME_LOADS, &[], Ours::cycle)
}

fn run(
    bench: &Bench,
    mut report: Report,
    loads: &[usize],
    headline_loads: &[usize],
    our_job: impl for<'a> Job<'a, Ours, ()> + Copy + Send + 'static,
) -> Result<Report> {
    let mut rig = Rig::start()?;
    let recipe = bench.runtime.block_on(Recipe::connect(&rig.url))?;
    let rslock = Rslock::new(&rig.url)?;
    for &tasks in loads {
        let field = vec![
            bench.tasks(FNLOCK, tasks, &rig.ours, our_job),
            bench.tasks(RECIPE, tasks, &recipe, Recipe::cycle),
            bench.tasks(RSLOCK, tasks, &rslock, Rslock::cycle),
        ];
        let race = bench.race(&counted(tasks, "task"), &mut rig.meter, field)?;
        for measure in [RATE, REDIS_CPU, ALLOCATIONS] {
            report.compare(&race, &measure, PEERS);
        }
        if headline_loads.contains(&tasks) {
            report.headline(&race, &RATE, PEERS);
        }
    }
    Ok(report)
}
