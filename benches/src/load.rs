//! The measuring loop: workers, as tasks or threads, that repeat one call for a round.

use std::future::ready;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

/// Which call this is.
#[derive(Clone, Copy)]
pub struct Call {
    /// Differs for every worker of every round.
    worker: u64,
    /// How many calls the worker has made in this round.
    pub sequence: u64,
}

impl Call {
    /// A number that no other call has.
    pub fn id(self) -> u64 {
        self.id_repeated(1)
    }

    /// A number that this worker's calls share, `times` in a row.
    pub fn id_repeated(self, times: u64) -> u64 {
        (self.worker << 32) | (self.sequence / times)
    }
}

/// An `async fn(&mut State, Call) -> Result<T>` whose future is `Send`.
pub trait Job<'a, State, T> {
    type Future: Future<Output = Result<T>> + Send;

    fn start(&self, state: &'a mut State, call: Call) -> Self::Future;
}

impl<'a, State: 'a, T, F, Fut> Job<'a, State, T> for F
where
    F: Fn(&'a mut State, Call) -> Fut,
    Fut: Future<Output = Result<T>> + Send,
{
    type Future = Fut;

    fn start(&self, state: &'a mut State, call: Call) -> Fut {
        self(state, call)
    }
}

/// What a call returns: nothing, or how long it waited for its lock.
pub trait Waited: Send + 'static {
    fn waited(self) -> Option<Duration>;
}

impl Waited for () {
    fn waited(self) -> Option<Duration> {
        None
    }
}

impl Waited for Duration {
    fn waited(self) -> Option<Duration> {
        Some(self)
    }
}

/// The calls that failed.
#[derive(Clone, Default)]
pub struct Failures {
    pub count: u64,
    pub first: Option<String>,
}

impl Failures {
    pub fn note(&mut self, error: impl Into<anyhow::Error>) {
        self.count += 1;
        self.first
            .get_or_insert_with(|| format!("{:#}", error.into()));
    }

    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.first = self.first.take().or(other.first);
    }
}

/// What the workers did in one round.
#[derive(Default)]
pub struct Tally {
    /// Every call that succeeded.
    pub calls: u64,
    pub calls_per_second: f64,
    /// Includes calls that outlast the window, which are the ones that starved.
    pub waits: Vec<Duration>,
    pub failures: Failures,
}

impl FromIterator<Self> for Tally {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        for part in parts {
            sum.calls += part.calls;
            sum.calls_per_second += part.calls_per_second;
            sum.waits.extend(part.waits);
            sum.failures.add(part.failures);
        }
        sum
    }
}

/// The timed part of a round. Each worker times the whole calls that overlap it, and their rates
/// are added. So calls that end in batches are not rounded to a batch, and a contender pays neither
/// for starting nor for its last sleeping waiter.
#[derive(Clone, Copy)]
struct Window {
    opens: Instant,
    closes: Instant,
}

impl Window {
    fn after_lead_in(length: Duration) -> Self {
        let opens = Instant::now() + length / 8;
        Self {
            opens,
            closes: opens + length,
        }
    }
}

async fn repeat<State, T: Waited>(
    state: &mut State,
    job: impl for<'a> Job<'a, State, T>,
    window: Window,
) -> Tally {
    static NEXT_WORKER: AtomicU64 = AtomicU64::new(1);
    let worker = NEXT_WORKER.fetch_add(1, Ordering::Relaxed);
    let mut tally = Tally::default();
    let (mut timed_from, mut timed_calls) = (Instant::now(), 0.0);
    for sequence in 0.. {
        let result = job.start(state, Call { worker, sequence }).await;
        let now = Instant::now();
        tally.calls += u64::from(result.is_ok());
        match result {
            Err(error) => tally.failures.note(error),
            Ok(_) if now < window.opens => timed_from = now,
            Ok(output) => {
                timed_calls += 1.0;
                tally.waits.extend(output.waited());
            }
        }
        if now >= window.closes {
            tally.calls_per_second = timed_calls / (now - timed_from).as_secs_f64();
            break;
        }
    }
    tally
}

/// One way of doing a row's work, connected and ready. It has a worker for each state given.
pub struct Contender {
    pub name: &'static str,
    round: Box<dyn FnMut(Duration) -> Tally>,
}

impl Contender {
    pub fn tasks<State: Send + 'static, T: Waited>(
        name: &'static str,
        runtime: &Arc<Runtime>,
        mut states: Vec<State>,
        job: impl for<'a> Job<'a, State, T> + Copy + Send + 'static,
    ) -> Self {
        let runtime = Arc::clone(runtime);
        let round = Box::new(move |length| {
            let window = Window::after_lead_in(length);
            let mut workers = JoinSet::new();
            for mut state in states.drain(..) {
                let worker = async move { (repeat(&mut state, job, window).await, state) };
                workers.spawn_on(worker, runtime.handle());
            }
            let tallies: Vec<Tally>;
            (tallies, states) = runtime.block_on(workers.join_all()).into_iter().unzip();
            tallies.into_iter().collect()
        });
        Self { name, round }
    }

    pub fn threads<State: Send + 'static>(
        name: &'static str,
        mut states: Vec<State>,
        job: fn(&mut State, Call) -> Result<()>,
    ) -> Self {
        let round = Box::new(move |length| {
            let job = |state: &mut State, call| ready(job(state, call));
            let window = OnceLock::new();
            thread::scope(|scope| {
                let work = |state| pollster::block_on(repeat(state, job, *window.wait()));
                let workers: Vec<_> = (states.iter_mut())
                    .map(|state| scope.spawn(move || work(state)))
                    .collect();
                window.get_or_init(|| Window::after_lead_in(length));
                (workers.into_iter())
                    .map(|worker| worker.join().expect("a worker panicked"))
                    .collect()
            })
        });
        Self { name, round }
    }

    pub fn run_round(&mut self, length: Duration) -> Tally {
        (self.round)(length)
    }
}
