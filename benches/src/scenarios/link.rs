//! Distinct keys over a slow link, where a round trip added by batching would show.

use std::time::{Duration, Instant};

use anyhow::Result;
use fnlock_tests::Proxy;

use crate::ours::{FNLOCK, Ours};
use crate::peers::connect_blocking;
use crate::peers::recipe::{RECIPE, Recipe};
use crate::race::{Bench, median};
use crate::report::{RATE, Report, counted};
use crate::rig::Rig;

const ROUND_TRIP: Duration = Duration::from_millis(1);

pub fn run(bench: &Bench) -> Result<Report> {
    let mut rig = Rig::start()?;
    let proxy = Proxy::start(&rig.server);
    proxy.delay(ROUND_TRIP);
    let url = proxy.bare_url();
    let method = format!(
        "Distinct keys, through a proxy that adds 1 ms to each round trip. The measured round trip \
         (the median `PING`) was {:.2} ms.",
        round_trip_millis(&url)?
    );
    let mut report = Report::new("A link with 1 ms of round trip", &method);
    let ours = Ours::connect(&url)?;
    let recipe = bench.runtime.block_on(Recipe::connect(&url))?;
    for tasks in [1, 256] {
        let field = vec![
            bench.tasks(FNLOCK, tasks, &ours, Ours::cycle),
            bench.tasks(RECIPE, tasks, &recipe, Recipe::cycle),
        ];
        let race = bench.race(&counted(tasks, "task"), &mut rig.meter, field)?;
        report.compare(&race, &RATE, &[RECIPE]);
        report.headline(&race, &RATE, &[RECIPE]);
    }
    Ok(report)
}

fn round_trip_millis(url: &str) -> Result<f64> {
    let mut connection = connect_blocking(url)?;
    let pings = (0..101).map(|_| {
        let sent = Instant::now();
        redis::cmd("PING").exec(&mut connection)?;
        Ok(sent.elapsed().as_secs_f64() * 1e3)
    });
    Ok(median(pings.collect::<Result<_>>()?))
}
