//! Runs contenders in interleaved rounds, and takes each one's medians.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Runtime;

use crate::allocations;
use crate::load::{Contender, Failures, Job, Tally, Waited};
use crate::meter::{Meter, Spent};
use crate::options::Options;

/// What every scenario is given.
pub struct Bench<'a> {
    pub options: &'a Options,
    /// Has a thread for each core, as under `#[tokio::main]`.
    pub runtime: Arc<Runtime>,
}

impl<'a> Bench<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        let runtime = Arc::new(Runtime::new()?);
        Ok(Self { options, runtime })
    }

    /// A contender with `count` tasks, which share what `state` is a handle to.
    pub fn tasks<State: Clone + Send + 'static, T: Waited>(
        &self,
        name: &'static str,
        count: usize,
        state: &State,
        job: impl for<'s> Job<'s, State, T> + Copy + Send + 'static,
    ) -> Contender {
        Contender::tasks(name, &self.runtime, vec![state.clone(); count], job)
    }

    /// Races with rounds of the usual length.
    pub fn race(&self, work: &str, meter: &mut Meter, field: Vec<Contender>) -> Result<Race> {
        self.race_for(self.options.round, work, meter, field)
    }

    pub fn race_for(
        &self,
        round: Duration,
        work: &str,
        meter: &mut Meter,
        mut field: Vec<Contender>,
    ) -> Result<Race> {
        let options = self.options;
        field.retain(|contender| {
            options.wants_work(work) && options.wants_contender(contender.name)
        });
        let mut entries = Vec::new();
        for contender in &mut field {
            // The warm-up opens lazy connections, loads scripts and grows buffers.
            let failures = contender.run_round(round / 4).failures;
            entries.push(Entry {
                name: contender.name,
                rounds: Vec::new(),
                failures,
            });
        }
        for number in 0..options.rounds {
            // Each round starts with another contender, so that none always follows the same one.
            for turn in number..number + field.len() {
                let turn = turn % field.len();
                meter.flush()?;
                let run = || allocations::during(|| field[turn].run_round(round));
                let ((mut tally, allocations), spent) = meter.during(run)?;
                tally.waits.sort_unstable();
                entries[turn]
                    .failures
                    .add(std::mem::take(&mut tally.failures));
                entries[turn].rounds.push(Round {
                    tally,
                    spent,
                    allocations,
                });
            }
        }
        Ok(Race {
            work: work.to_owned(),
            entries,
        })
    }
}

/// The results of one row's work.
pub struct Race {
    pub work: String,
    /// Lacks the contenders that the command line left out.
    pub entries: Vec<Entry>,
}

impl Race {
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.name == name)
    }
}

/// One contender's results.
pub struct Entry {
    pub name: &'static str,
    pub failures: Failures,
    rounds: Vec<Round>,
}

impl Entry {
    pub fn median(&self, figure: impl Fn(&Round) -> f64) -> f64 {
        median(self.rounds.iter().map(figure).collect())
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

pub struct Round {
    tally: Tally,
    spent: Spent,
    allocations: u64,
}

impl Round {
    pub fn calls_per_second(&self) -> f64 {
        self.tally.calls_per_second
    }

    pub fn redis_micros_per_call(&self) -> f64 {
        self.spent.cpu_seconds * 1e6 / self.tally.calls as f64
    }

    pub fn allocations_per_call(&self) -> f64 {
        self.allocations as f64 / self.tally.calls as f64
    }

    pub fn commands_per_call(&self) -> f64 {
        self.spent.all_commands() / self.tally.calls as f64
    }

    /// The wait that `fraction` of the calls did not exceed.
    pub fn wait_millis(&self, fraction: f64) -> f64 {
        let waits = &self.tally.waits;
        let rank = (waits.len() as f64 * fraction).ceil() as usize;
        (waits.get(rank.saturating_sub(1))).map_or(f64::NAN, |wait| wait.as_secs_f64() * 1e3)
    }
}
