//! What a fault run writes down: the calls that workers made, and the faults that they met.

use std::collections::BTreeMap;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Microseconds on the machine's monotonic clock, which all of its processes share.
pub type Time = u64;

pub const MILLISECOND: Time = 1_000;
pub const SECOND: Time = 1_000_000;

pub fn now() -> Time {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as Time * SECOND + time.tv_nsec as Time / 1_000
}

pub fn duration(time: Time) -> Duration {
    Duration::from_micros(time)
}

/// One life of a worker process. A killed worker's replacement has a new number.
pub type WorkerId = u32;
pub type CallId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub from: Time,
    pub to: Time,
}

impl Span {
    pub fn new(from: Time, to: Time) -> Self {
        Self { from, to }
    }

    pub fn len(self) -> Time {
        self.to.saturating_sub(self.from)
    }

    pub fn touches(self, other: Span) -> bool {
        self.from <= other.to && other.from <= self.to
    }
}

/// What a call asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Lock,
    SeveralKeys,
    Shared,
    Permits(u32),
    MinHold(Time),
    Record,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub kind: Kind,
    pub keys: Vec<String>,
    pub ttl: Time,
    pub wait: Time,
    /// False for a plain function and for `on_lost = "finish"`, which run on after a loss.
    pub cancellable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Ran,
    /// The stored result, which is the id of the call that made it.
    Replayed(CallId),
    /// The body's own error.
    Failed,
    Busy,
    Unavailable,
    Lost,
    /// Its runtime was shut down.
    Dropped,
    Unexpected(String),
}

/// One write by a body. The clock is read before the lease, so `held` was true at `at` however
/// long the thread was kept waiting in between.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Step {
    pub at: Time,
    pub held: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fence {
    pub value: u64,
    pub asked: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum FaultKind {
    Kill,
    ShortPause,
    /// A holder is stopped in mid-body, past its `ttl`.
    LongPause,
    Cut,
    Delay,
    Silence,
    /// The thread that drives some callers' timers and I/O is blocked.
    BlockedRuntime,
    /// A runtime is shut down with calls under way and requests in flight.
    RuntimeShutdown,
    /// The only server restarts without its data.
    Restart,
    /// The same, and HAProxy lets nobody in until the server's grace has passed.
    RestartBehindProxy,
    FrozenReplica,
    /// A primary is killed, and its replica is promoted.
    CrashFailover,
    /// The same, while the replica that would be promoted lacks the last writes.
    CrashWithStalledReplica,
    /// A replica is promoted while its primary is alive.
    PlannedFailover,
    /// Each side has workers and a primary.
    Partition,
    Reshard,
    /// Not injected: the worker noticed that the machine had not run it for a while.
    Stall,
}

impl FaultKind {
    pub fn stops_the_process(self) -> bool {
        matches!(self, Self::ShortPause | Self::LongPause | Self::Stall)
    }

    /// Whether it can keep a renewal from being confirmed in time.
    pub fn can_cost_a_lock(self) -> bool {
        !matches!(
            self,
            Self::Kill | Self::Cut | Self::BlockedRuntime | Self::RuntimeShutdown | Self::Reshard
        )
    }

    fn loses_all_data(self) -> bool {
        matches!(self, Self::Restart | Self::RestartBehindProxy)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    /// `None` for a fault of the servers, which reaches every worker.
    pub worker: Option<WorkerId>,
    pub span: Span,
}

/// One line of a history file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Began(CallId, WorkerId, Time, Request),
    Stepped(CallId, Step),
    Fenced(CallId, Fence),
    /// The body goes on under the guard that its token gave.
    Resumed(CallId),
    /// The body is about to return `Ok`.
    Finished(CallId, Time),
    Ended(CallId, Time, Outcome),
    Fault(Fault),
    KeyWithoutExpiry(String),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub id: CallId,
    pub worker: WorkerId,
    pub began: Time,
    pub request: Request,
    pub steps: Vec<Step>,
    pub fence: Option<Fence>,
    pub finished: Option<Time>,
    pub ended: Option<(Time, Outcome)>,
}

impl Call {
    /// From the body's first write to its last.
    pub fn body(&self) -> Option<Span> {
        Some(Span::new(self.steps.first()?.at, self.steps.last()?.at))
    }

    /// The part of the body during which its lease said that it held the lock.
    pub fn held(&self) -> Option<Span> {
        let last = self.steps.iter().rfind(|step| step.held)?;
        Some(Span::new(self.steps[0].at, last.at))
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.ended.as_ref().map(|(_, outcome)| outcome)
    }

    pub fn is_exclusive(&self) -> bool {
        !matches!(self.request.kind, Kind::Shared | Kind::Permits(_))
    }
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub calls: BTreeMap<CallId, Call>,
    pub faults: Vec<Fault>,
    pub handed_over: Vec<CallId>,
    pub keys_without_expiry: Vec<String>,
}

impl History {
    pub fn add(&mut self, event: Event) {
        match event {
            Event::Began(id, worker, began, request) => {
                let call = Call {
                    id,
                    worker,
                    began,
                    request,
                    steps: Vec::new(),
                    fence: None,
                    finished: None,
                    ended: None,
                };
                self.calls.insert(id, call);
            }
            Event::Stepped(id, step) => self.call(id).steps.push(step),
            Event::Fenced(id, fence) => self.call(id).fence = Some(fence),
            Event::Resumed(id) => self.handed_over.push(id),
            Event::Finished(id, at) => self.call(id).finished = Some(at),
            Event::Ended(id, at, outcome) => self.call(id).ended = Some((at, outcome)),
            Event::Fault(fault) => self.faults.push(fault),
            Event::KeyWithoutExpiry(key) => self.keys_without_expiry.push(key),
        }
    }

    fn call(&mut self, id: CallId) -> &mut Call {
        self.calls.get_mut(&id).expect("a call begins first")
    }

    /// The calls whose body ran, for each key, in the order in which they entered.
    pub fn bodies_by_key(&self) -> BTreeMap<&str, Vec<&Call>> {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for call in self.calls.values().filter(|call| !call.steps.is_empty()) {
            let mut keys: Vec<_> = call.request.keys.iter().collect();
            keys.sort();
            keys.dedup();
            for key in keys {
                by_key.entry(key.as_str()).or_default().push(call);
            }
        }
        for calls in by_key.values_mut() {
            calls.sort_by_key(|call| call.steps[0].at);
        }
        by_key
    }

    /// The faults that reached the worker of `call` at some time in `span`.
    pub fn faults_on(&self, call: &Call, span: Span) -> impl Iterator<Item = &Fault> + use<'_> {
        let worker = call.worker;
        self.faults.iter().filter(move |fault| {
            fault.span.touches(span) && fault.worker.is_none_or(|target| target == worker)
        })
    }

    /// Whether `worker` had been answered by Redis before `time`.
    pub fn was_answered(&self, worker: WorkerId, time: Time) -> bool {
        let mut calls = self.calls.values().filter(|call| call.worker == worker);
        calls.any(|call| call.body().is_some_and(|body| body.from < time))
    }

    pub fn killed_at(&self, worker: WorkerId) -> Option<Time> {
        let mut kills = self.faults.iter().filter(|f| f.kind == FaultKind::Kill);
        Some(kills.find(|kill| kill.worker == Some(worker))?.span.from)
    }

    /// The restarts, each of which lost every copy of the data, that touch `span`.
    pub fn restarts(&self, span: Span) -> impl Iterator<Item = &Fault> {
        let restarts = self.faults.iter().filter(|f| f.kind.loses_all_data());
        restarts.filter(move |restart| restart.span.touches(span))
    }
}
