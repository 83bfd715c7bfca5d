//! One key that every task of several clients waits for.

use std::iter::repeat_n;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use fnlock::distributed_lock;
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, Commands};

use crate::load::{Call, Contender, Job};
use crate::ours::{FNLOCK, Ours};
use crate::peers::recipe::{RECIPE, Recipe};
use crate::peers::rslock::{RSLOCK, Rslock};
use crate::peers::{connect, connect_blocking};
use crate::race::{Bench, Race};
use crate::report::{Measure, RATE, Report, counted, number};
use crate::rig::Rig;

const KEY: &str = "hot";
const POLL: Duration = Duration::from_millis(10);
const PAUSE: Duration = Duration::from_millis(1);
const RSLOCK_QUICK: &str = "rslock-10ms";
const PEERS: &[&str] = &[RECIPE, RSLOCK, RSLOCK_QUICK];
const BODY_COMMANDS: f64 = 2.0;

const WORST_WAIT: Measure = Measure {
    name: "worst wait, ms",
    of: |round| round.wait_millis(1.0),
    lower_is_better: true,
};

pub fn run(bench: &Bench) -> Result<Report> {
    let mut report = Report::new(
        "One hot key",
        "The body is `GET`, then `SET` of the value plus one. The recipe polls every 10 ms; rslock \
         retries within 200 ms, its default, or within 10 ms. Each client has its own connections. \
         Commands include those that scripts call, but not the body's two. Each ratio is to the \
         peer that did best on that measure. Rounds are four times the usual length, and no wait \
         can be much longer than a round. A pause is a tokio sleep, which can run 1 ms over.",
    );
    let mut rig = Rig::start()?;
    let url = rig.url.as_str();
    for (clients, tasks, pause) in [
        (8, 1, None),
        (8, 1, Some(PAUSE)),
        (4, 16, None),
        (200, 1, None),
    ] {
        let pace = pause.map_or("no pause".to_owned(), |pause| format!("{pause:?} pause"));
        let work = format!("{clients} clients x {}, {pace}", counted(tasks, "task"));
        if !bench.options.wants_work(&work) {
            continue;
        }
        // The counters are in a database that is not emptied between rounds.
        let counters_url = format!("{url}/1");
        let mut crowd = Crowd {
            bench,
            clients,
            tasks,
            pause,
            counters_url,
            counters: Vec::new(),
        };
        let recipe = || bench.runtime.block_on(Recipe::connect(url));
        let quick_rslock = || Ok(Rslock::new(url)?.retrying_within(POLL));
        let field = vec![
            crowd.contender(FNLOCK, || Ours::connect(url), with_fnlock)?,
            crowd.contender(RECIPE, recipe, with_recipe)?,
            crowd.contender(RSLOCK, || Rslock::new(url), with_rslock)?,
            crowd.contender(RSLOCK_QUICK, quick_rslock, with_rslock)?,
        ];
        let race = bench.race_for(bench.options.round * 4, &work, &mut rig.meter, field)?;
        crowd.list_figures(&race, &mut report)?;
        for measure in [RATE, WORST_WAIT] {
            report.compare(&race, &measure, PEERS);
            if pause.is_none() {
                report.headline(&race, &measure, PEERS);
            }
        }
    }
    Ok(report)
}

/// Makes the contenders of one race, and checks their counters afterwards.
struct Crowd<'a> {
    bench: &'a Bench<'a>,
    clients: usize,
    tasks: usize,
    pause: Option<Duration>,
    counters_url: String,
    counters: Vec<(&'static str, Arc<AtomicU64>)>,
}

impl Crowd<'_> {
    fn contender<Client: Clone + Send + 'static>(
        &mut self,
        name: &'static str,
        new_client: impl Fn() -> Result<Client>,
        job: impl for<'a> Job<'a, (Client, Counter), Duration> + Copy + Send + 'static,
    ) -> Result<Contender> {
        let runtime = &self.bench.runtime;
        let updates = Arc::default();
        let mut states = Vec::new();
        for _ in 0..self.clients {
            let connection = runtime.block_on(connect(&self.counters_url))?;
            let counter = Counter {
                key: name,
                pause: self.pause,
                connection,
                updates: Arc::clone(&updates),
            };
            states.extend(repeat_n((new_client()?, counter), self.tasks));
        }
        self.counters.push((name, updates));
        Ok(Contender::tasks(name, runtime, states, job))
    }

    fn list_figures(&self, race: &Race, report: &mut Report) -> Result<()> {
        let mut connection = connect_blocking(&self.counters_url)?;
        for (name, updates) in &self.counters {
            let Some(entry) = race.entry(name) else {
                continue;
            };
            let stored: Option<u64> = connection.get_del(name)?;
            let updates = updates.load(Ordering::Relaxed);
            let lost = match updates.abs_diff(stored.unwrap_or(0)) {
                0 => format!("0 of {updates}"),
                lost => format!("**{lost} of {updates}**"),
            };
            let wait = |fraction| number(entry.median(|round| round.wait_millis(fraction)));
            let commands = entry.median(|round| round.commands_per_call() - BODY_COMMANDS);
            report.row([
                ("Work", race.work.clone()),
                ("Contender", (*name).to_owned()),
                ("Calls/s", number(entry.median(RATE.of))),
                ("p50 wait, ms", wait(0.5)),
                ("p99", wait(0.99)),
                ("Worst", wait(1.0)),
                ("Commands/call", number(commands)),
                ("Updates lost", lost),
            ]);
        }
        Ok(())
    }
}

/// A number in Redis that only the lock protects.
#[derive(Clone)]
struct Counter {
    key: &'static str,
    /// How long its task rests before each call.
    pause: Option<Duration>,
    connection: MultiplexedConnection,
    updates: Arc<AtomicU64>,
}

impl Counter {
    /// Rests, and gives the time at which the next call begins.
    async fn next_call(&self) -> Instant {
        if let Some(pause) = self.pause {
            tokio::time::sleep(pause).await;
        }
        Instant::now()
    }

    /// The body. Returns how long after `asked` it began.
    async fn add_one(&mut self, asked: Instant) -> Result<Duration> {
        let waited = asked.elapsed();
        let value: Option<u64> = self.connection.get(self.key).await?;
        let () = self
            .connection
            .set(self.key, value.unwrap_or(0) + 1)
            .await?;
        self.updates.fetch_add(1, Ordering::Relaxed);
        Ok(waited)
    }
}

async fn with_fnlock((ours, counter): &mut (Ours, Counter), _: Call) -> Result<Duration> {
    #[distributed_lock(key = "hot", wait = "forever", locks = ours.locks)]
    async fn locked(ours: &Ours, counter: &mut Counter, asked: Instant) -> Result<Duration> {
        counter.add_one(asked).await
    }
    let asked = counter.next_call().await;
    locked(ours, counter, asked).await
}

async fn with_recipe((recipe, counter): &mut (Recipe, Counter), _: Call) -> Result<Duration> {
    let asked = counter.next_call().await;
    let claim = recipe.poll_for(KEY, POLL).await?;
    let waited = counter.add_one(asked).await;
    recipe.release(&claim).await?;
    waited
}

async fn with_rslock((rslock, counter): &mut (Rslock, Counter), _: Call) -> Result<Duration> {
    let asked = counter.next_call().await;
    let lock = rslock.wait_for(KEY).await?;
    let waited = counter.add_one(asked).await;
    lock.release().await;
    waited
}
