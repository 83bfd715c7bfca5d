//! Distinct keys from plain functions on threads.

use anyhow::Result;

use crate::load::Contender;
use crate::ours::{FNLOCK, Ours};
use crate::peers::recipe::{RECIPE, Recipe};
use crate::race::Bench;
use crate::report::{ALLOCATIONS, RATE, Report, counted};
use crate::rig::Rig;

pub fn run(bench: &Bench) -> Result<Report> {
    let mut report = Report::new(
        "Plain functions",
        "Distinct keys, without async. The recipe has a blocking connection for each thread.",
    );
    let mut rig = Rig::start()?;
    for threads in [1, 4, 64] {
        let recipes = (0..threads).map(|_| Recipe::connect_blocking(&rig.url));
        let field = vec![
            Contender::threads(
                FNLOCK,
                vec![rig.ours.clone(); threads],
                Ours::cycle_blocking,
            ),
            Contender::threads(
                RECIPE,
                recipes.collect::<Result<_>>()?,
                Recipe::cycle_blocking,
            ),
        ];
        let race = bench.race(&counted(threads, "thread"), &mut rig.meter, field)?;
        report.compare(&race, &RATE, &[RECIPE]);
        report.compare(&race, &ALLOCATIONS, &[RECIPE]);
        report.headline(&race, &RATE, &[RECIPE]);
    }
    Ok(report)
}
