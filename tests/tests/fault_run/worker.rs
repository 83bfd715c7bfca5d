//! A worker process: a few callers on runtimes of several kinds, and the orders that the run can give it.

use std::collections::HashMap;
use std::mem::DropGuard;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use fastrand::Rng;
use fnlock::Locks;
use fnlock_tests::{Routes, read_line};
use serde::{Deserialize, Serialize};
use tokio::runtime::{Builder, Runtime};

use crate::body::{Body, LEAVE, report};
use crate::history::{
    CallId, Event, Fault, FaultKind, MILLISECOND, Outcome, Request, Span, Time, WorkerId, duration,
    now,
};
use crate::workload::{self, Job};

/// How many tasks make calls on a runtime that is going to be shut down.
const DOOMED_TASKS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Client {
    Fnlock,
    Recipe,
}

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub id: WorkerId,
    pub client: Client,
    pub seed: u64,
    pub url: String,
    /// The [`Routes`] to servers that are discovered. Any other URL names the proxy itself.
    pub routes: Option<HashMap<u16, u16>>,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Make this call, and stay in its body.
    Hold(CallId, Request),
    Leave,
    /// Block the only thread of the shared runtime, while its callers' own threads go on.
    BlockRuntime(Time),
    /// Start another runtime, whose tasks make calls until it is shut down.
    StartRuntime,
    ShutDownRuntime,
    Finish,
}

enum Backend {
    Fnlock(Locks),
    Recipe(Box<redis::Client>),
}

impl Backend {
    fn new(settings: &Settings) -> Self {
        let url = settings.url.as_str();
        let builder = match (settings.client, settings.routes.clone()) {
            (Client::Recipe, _) => return Self::Recipe(redis::Client::open(url).unwrap().into()),
            (Client::Fnlock, Some(routes)) => Routes(routes).client(url),
            (Client::Fnlock, None) => Locks::builder(url),
        };
        Self::Fnlock(builder.build().unwrap())
    }

    fn call(&self, worker: WorkerId, runtime: &Runtime, body: &Body) {
        let mut outcome = begin(worker, body);
        *outcome = match self {
            Self::Fnlock(locks) if body.is_plain() => body.run_blocking(locks),
            Self::Fnlock(locks) => runtime.block_on(body.run(locks)),
            Self::Recipe(client) => crate::recipe::run(body, client),
        };
    }
}

/// Reports that a call begins, and later how it ended, even if it was dropped.
fn begin(worker: WorkerId, body: &Body) -> DropGuard<Outcome, impl FnOnce(Outcome) + use<>> {
    let id = body.id;
    report(&Event::Began(id, worker, now(), body.job.request.clone()));
    DropGuard::new(Outcome::Dropped, move |outcome| {
        let outcome = match thread::panicking() {
            true => Outcome::Unexpected("the call panicked".to_owned()),
            false => outcome,
        };
        report(&Event::Ended(id, now(), outcome));
    })
}

/// One caller's calls, each with the pause that follows it.
fn calls(settings: &Settings) -> impl Iterator<Item = (Body, Time)> + use<> {
    static NEXT_CALLER: AtomicU64 = AtomicU64::new(1);
    let caller = NEXT_CALLER.fetch_add(1, Ordering::SeqCst);
    // Ids below a million are the run's own.
    let first_id = (u64::from(settings.id) * 10_000 + caller) * 1_000_000;
    let (client, mut rng) = (settings.client, Rng::with_seed(settings.seed ^ first_id));
    (first_id..).map(move |id| {
        let job = match client {
            Client::Fnlock => workload::any(&mut rng),
            Client::Recipe => workload::plain_lock(&mut rng),
        };
        (Body { id, job }, rng.u64(..150) * MILLISECOND)
    })
}

fn threaded_runtime() -> Runtime {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).enable_all().build().unwrap()
}

fn doomed_runtime(settings: &Settings, backend: &Backend) -> Option<Runtime> {
    let Backend::Fnlock(locks) = backend else {
        return None;
    };
    let runtime = threaded_runtime();
    for _ in 0..DOOMED_TASKS {
        let (worker, locks, calls) = (settings.id, locks.clone(), calls(settings));
        runtime.spawn(async move {
            for (body, _pause) in calls {
                let mut outcome = begin(worker, &body);
                *outcome = body.run(&locks).await;
                drop(outcome);
                tokio::task::yield_now().await;
            }
        });
    }
    Some(runtime)
}

pub fn work(args: &[String]) {
    let settings: &Settings = &serde_json::from_str(&args[0]).unwrap();
    let (backend, finishing) = (&Backend::new(settings), &AtomicBool::new(false));
    let shared = &threaded_runtime();
    // These two run only during their caller's async calls.
    let own = &Builder::new_current_thread().enable_all().build().unwrap();
    let without_io = &Builder::new_current_thread().enable_time().build().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| watch_for_stalls(settings.id, finishing));
        for runtime in [shared, shared, own, without_io] {
            let calls = calls(settings).take_while(|_| !finishing.load(Ordering::SeqCst));
            scope.spawn(move || {
                for (body, pause) in calls {
                    backend.call(settings.id, runtime, &body);
                    thread::sleep(duration(pause));
                }
            });
        }
        let mut doomed = None;
        loop {
            match serde_json::from_str(&read_line()).unwrap() {
                Order::Hold(id, request) => {
                    LEAVE.store(false, Ordering::SeqCst);
                    let job = Job {
                        request,
                        length: None,
                        fails: false,
                    };
                    scope.spawn(move || backend.call(settings.id, shared, &Body { id, job }));
                }
                Order::Leave => LEAVE.store(true, Ordering::SeqCst),
                Order::BlockRuntime(time) => {
                    shared.spawn(async move { thread::sleep(duration(time)) });
                }
                Order::StartRuntime => doomed = doomed_runtime(settings, backend),
                Order::ShutDownRuntime => drop(doomed.take()),
                Order::Finish => return finishing.store(true, Ordering::SeqCst),
            }
        }
    });
    if let Backend::Fnlock(locks) = backend {
        locks.shutdown_blocking();
    }
}

/// An overloaded machine pauses a process as surely as SIGSTOP does, so that is written down too.
fn watch_for_stalls(worker: WorkerId, finishing: &AtomicBool) {
    let mut last = now();
    while !finishing.load(Ordering::SeqCst) {
        thread::sleep(duration(50 * MILLISECOND));
        let span = Span::new(last, now());
        last = span.to;
        if span.len() > 450 * MILLISECOND {
            let (kind, worker) = (FaultKind::Stall, Some(worker));
            report(&Event::Fault(Fault { kind, worker, span }));
        }
    }
}
