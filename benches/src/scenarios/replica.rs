//! Distinct keys on a primary whose replica must confirm each lock.

use anyhow::{Result, ensure};
use fnlock_tests::Server;

use crate::load::Contender;
use crate::ours::{FNLOCK, Ours};
use crate::peers::recipe::{RECIPE, Recipe};
use crate::race::Bench;
use crate::report::{RATE, Report, counted};
use crate::rig::Rig;

const POOLED: &str = "recipe-pool";

pub fn run(bench: &Bench) -> Result<Report> {
    let mut report = Report::new(
        "A primary with a replica",
        "Distinct keys, each confirmed by the replica. The recipe sends `WAIT` in one pipeline with \
         its `SET`. As `WAIT` stalls all that is behind it on a connection, recipe-pool gives each \
         task a connection of its own.",
    );
    let primary = Server::start();
    let _replica = primary.add_replica();
    let mut rig = Rig::on(primary)?;

    let (result, spent) = rig
        .meter
        .during(|| rig.ours.locks.lock("probe").run_blocking(|_| ()))?;
    result?;
    ensure!(
        spent.calls_of(&["wait"]) > 0.0,
        "fnlock does not wait for the replica"
    );

    let connect = || bench.runtime.block_on(Recipe::connect(&rig.url));
    for tasks in [1, 256] {
        let mut field = vec![
            bench.tasks(FNLOCK, tasks, &rig.ours, Ours::cycle),
            bench.tasks(RECIPE, tasks, &connect()?, Recipe::cycle_replicated),
        ];
        if tasks > 1 {
            let pool = (0..tasks).map(|_| connect()).collect::<Result<_>>()?;
            field.push(Contender::tasks(
                POOLED,
                &bench.runtime,
                pool,
                Recipe::cycle_replicated,
            ));
        }
        let race = bench.race(&counted(tasks, "task"), &mut rig.meter, field)?;
        report.compare(&race, &RATE, &[RECIPE, POOLED]);
        report.headline(&race, &RATE, &[RECIPE, POOLED]);
    }
    Ok(report)
}
