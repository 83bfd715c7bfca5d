//! One key, and up to a thousand clients that wait for it.

use anyhow::Result;
use fnlock::distributed_lock;

use super::bystander::{self, Bystander};
use crate::load::{Call, Contender};
use crate::ours::{FNLOCK, Ours};
use crate::race::Bench;
use crate::report::{Report, counted, number, times};
use crate::rig::Rig;

pub fn run(bench: &Bench) -> Result<Report> {
    let method = format!(
        "Each client has its own `Locks` and one task, which takes the key again and again with an \
         empty body. In the first round they all subscribe at once, which can overflow the server's \
         `tcp-backlog`. Connections are all that the clients ever opened. {}",
        bystander::METHOD
    );
    let mut report = Report::new("Many clients on one key", &method);
    let mut rig = Rig::start()?;
    let mut rate_of_ten = f64::NAN;
    for count in [10, 200, 1000] {
        let work = counted(count, "client");
        if !bench.options.wants_work(&work) {
            continue;
        }
        rig.meter.flush()?;
        let (started, to_start) = rig.meter.during(|| {
            let clients = (0..count).map(|_| Ours::connect(&rig.url));
            let clients = clients.collect::<Result<_>>()?;
            let mut crowd = Contender::tasks(FNLOCK, &bench.runtime, clients, take_turn);
            let first = crowd.run_round(bench.options.round * 12);
            anyhow::Ok((crowd, first))
        })?;
        let (mut crowd, first) = started?;
        let round = || crowd.run_round(bench.options.round * 12);
        let (watched, spent) = rig
            .meter
            .during(|| Bystander::beside(&rig.ours.locks, round))?;
        let (tally, bystander) = watched?;

        let rate = tally.calls_per_second;
        if count == 10 {
            rate_of_ten = rate;
        }
        report.errors(&format!("{work}, first round"), &first.failures);
        report.errors(&work, &tally.failures);
        report.errors(&format!("{work}, bystander"), &bystander.failures);
        let cells = [
            ("Work", work),
            ("First round", number(first.calls_per_second)),
            ("Handovers/s", number(rate)),
            ("Against 10 clients", times(rate / rate_of_ten)),
            (
                "Commands/handover",
                number(spent.all_commands() / tally.calls as f64),
            ),
            (
                "Connections",
                number(to_start.connections + spent.connections),
            ),
        ];
        report.row(cells.into_iter().chain(bystander.cells()));
    }
    Ok(report)
}

/// The limit ends a round in which the queue has all but stopped.
#[distributed_lock(key = "hot", wait = "10s", locks = ours.locks)]
async fn take_turn(ours: &mut Ours, _call: Call) -> Result<()> {
    Ok(())
}
