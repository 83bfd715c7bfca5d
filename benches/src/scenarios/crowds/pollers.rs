//! Workers that wait in fnlock's queue, beside services that poll with the classic recipe.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use fnlock::Locks;
use tokio::time::sleep;

use crate::load::{Call, Contender};
use crate::ours::{FNLOCK, Ours};
use crate::peers::recipe::Recipe;
use crate::race::Bench;
use crate::report::{Report, counted, number};
use crate::rig::Rig;

const KEY: &str = "hot";
const WAITERS: usize = 4;
const POLL_MILLIS: [u64; 4] = [101, 131, 167, 199];
const BODY: Duration = Duration::from_millis(25);

enum Worker {
    Waiter(Locks),
    Poller(Recipe, Duration),
}

/// For each turn, how long it was waited for if a poller had it.
type Turns = Arc<Mutex<Vec<Option<Duration>>>>;

pub fn run(bench: &Bench) -> Result<Report> {
    let method = format!(
        "{WAITERS} clients wait for one key, and a body sleeps for {BODY:?}. Pollers try `SET NX PX` \
         every 100 to 200 ms. Their share is of the turns from their first to the last of fnlock's."
    );
    let mut report = Report::new("Beside pollers", &method);
    let mut rig = Rig::start()?;
    for (intervals, rounds) in [(&[][..], 6), (&POLL_MILLIS[..], 30)] {
        let work = counted(intervals.len(), "poller");
        if !bench.options.wants_work(&work) {
            continue;
        }
        rig.meter.flush()?;
        let (turns, mut workers) = (Turns::default(), Vec::new());
        for _ in 0..WAITERS {
            workers.push((
                Worker::Waiter(Ours::connect(&rig.url)?.locks),
                turns.clone(),
            ));
        }
        for &millis in intervals {
            let recipe = bench.runtime.block_on(Recipe::connect(&rig.url))?;
            workers.push((
                Worker::Poller(recipe, Duration::from_millis(millis)),
                turns.clone(),
            ));
        }
        let mut load = Contender::tasks(FNLOCK, &bench.runtime, workers, take_turn);
        let tally = load.run_round(bench.options.round * rounds);
        report.errors(&work, &tally.failures);

        let turns = turns.lock().expect("no worker panicked");
        let first = turns.iter().position(Option::is_some).unwrap_or(0);
        let last = turns.iter().rposition(Option::is_none).unwrap_or(0);
        let contested = turns.get(first..=last).unwrap_or_default();
        let share = contested.iter().flatten().count() as f64 / contested.len().max(1) as f64;
        let worst_wait = turns.iter().flatten().max();
        report.row([
            ("Work", work),
            ("Turns/s", number(tally.calls_per_second)),
            ("Pollers' share, %", number(100.0 * share)),
            (
                "A poller's worst wait, ms",
                number(worst_wait.map_or(f64::NAN, |wait| wait.as_secs_f64() * 1e3)),
            ),
        ]);
    }
    Ok(report)
}

async fn take_turn((worker, turns): &mut (Worker, Turns), _: Call) -> Result<()> {
    let body = |turn| {
        turns.lock().expect("no worker panicked").push(turn);
        sleep(BODY)
    };
    match worker {
        Worker::Waiter(locks) => {
            let lock = locks.lock(KEY).wait(Duration::from_secs(60));
            Ok(lock.run(|_| body(None)).await?)
        }
        Worker::Poller(recipe, interval) => {
            sleep(*interval).await;
            let asked = Instant::now();
            let claim = recipe.poll_for(KEY, *interval).await?;
            body(Some(asked.elapsed())).await;
            recipe.release(&claim).await
        }
    }
}
