//! Runs a job under fnlock, and reports each thing that its body does.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fnlock::{ErrorKind, IdempotentRequest, Lease, LockRequest, Locks, OnLost};

use crate::history::{CallId, Event, Fence, Kind, Outcome, Span, Step, Time, duration, now};
use crate::workload::Job;

const BETWEEN_STEPS: Duration = Duration::from_millis(40);

/// Ends a body that has no length of its own.
pub static LEAVE: AtomicBool = AtomicBool::new(false);

/// Hands an event to the run in one write, so that a kill cannot lose it once this has returned.
pub fn report(event: &Event) {
    let line = serde_json::to_string(event).unwrap() + "\n";
    std::io::stdout().write_all(line.as_bytes()).unwrap();
}

pub enum Failure {
    Own,
    Lock(fnlock::Error),
}

impl From<fnlock::Error> for Failure {
    fn from(error: fnlock::Error) -> Self {
        Self::Lock(error)
    }
}

pub struct Body {
    pub id: CallId,
    pub job: Job,
}

impl Body {
    /// Makes one write, and says whether it was the last.
    pub fn step(&self, entered: Time, is_held: impl FnOnce() -> bool) -> bool {
        let leave = LEAVE.load(Ordering::SeqCst);
        let at = now();
        let held = is_held();
        report(&Event::Stepped(self.id, Step { at, held }));
        self.job.length.map_or(leave, |time| at >= entered + time)
    }

    /// Writes until it is time to leave. It does not stop for a lost lock, as careless code would not.
    pub fn work_blocking(&self, entered: Time, is_held: impl Fn() -> bool) {
        while !self.step(entered, &is_held) {
            std::thread::sleep(BETWEEN_STEPS);
        }
    }

    fn fenced(&self, from: Time, fence: Result<u64, fnlock::Error>) {
        if let Ok(value) = fence {
            let asked = Span::new(from, now());
            report(&Event::Fenced(self.id, Fence { value, asked }));
        }
    }

    pub fn finish(&self) -> Result<CallId, Failure> {
        if self.job.fails {
            return Err(Failure::Own);
        }
        report(&Event::Finished(self.id, now()));
        Ok(self.id)
    }

    async fn asynchronous(&self, lease: Lease) -> Result<CallId, Failure> {
        let entered = now();
        self.step(entered, || lease.is_held());
        self.fenced(now(), lease.fence().await);
        loop {
            // One step a poll, even if a pause has made the sleep ready.
            tokio::task::yield_now().await;
            if self.step(entered, || lease.is_held()) {
                return self.finish();
            }
            tokio::time::sleep(BETWEEN_STEPS).await;
        }
    }

    fn blocking(&self, lease: &Lease) -> Result<CallId, Failure> {
        let entered = now();
        self.step(entered, || lease.is_held());
        self.fenced(now(), lease.fence_blocking());
        self.work_blocking(entered, || lease.is_held());
        self.finish()
    }

    fn on_lost(&self) -> OnLost {
        match self.job.request.cancellable {
            true => OnLost::Cancel,
            false => OnLost::Finish,
        }
    }

    fn lock(&self, locks: &Locks) -> LockRequest {
        let request = &self.job.request;
        let key = &request.keys[0];
        let lock = match request.kind {
            Kind::SeveralKeys => locks.lock_all(&request.keys),
            Kind::Shared => locks.lock(key).shared(),
            Kind::Permits(permits) => locks.lock(key).permits(permits),
            Kind::MinHold(time) => locks.lock(key).min_hold(duration(time)),
            Kind::Lock | Kind::Record => locks.lock(key),
        };
        lock.ttl(duration(request.ttl)).wait(duration(request.wait))
    }

    fn record(&self, locks: &Locks) -> IdempotentRequest {
        let request = &self.job.request;
        let record = locks.idempotent(&request.keys[0]).name("fault run");
        record
            .ttl(duration(request.ttl))
            .wait(duration(request.wait))
    }

    /// Half of the bodies that cannot be cancelled are plain functions, and half are async.
    pub fn is_plain(&self) -> bool {
        !self.job.request.cancellable && self.id.is_multiple_of(2)
    }

    /// Writes once, gives the lock away as text, and does the rest under the guard that resumes it.
    /// It counts as one body, so a rival that gets in between the two guards is an overlap.
    fn handed_over(&self, locks: &Locks) -> Result<CallId, Failure> {
        let first = self.lock(locks).blocking()?;
        self.step(now(), || first.is_held());
        let token = first.into_token_blocking(duration(self.job.request.ttl))?;
        std::thread::sleep(BETWEEN_STEPS);
        let second = locks.resume_blocking(token)?;
        report(&Event::Resumed(self.id));
        let result = self.blocking(&second);
        let released = second.release_blocking();
        result.and_then(|id| Ok(released.map(|()| id)?))
    }

    pub fn run_blocking(&self, locks: &Locks) -> Outcome {
        let body = |lease: Lease| self.blocking(&lease);
        outcome_of(match self.job.request.kind {
            Kind::Record => self.record(locks).run_blocking(body),
            Kind::Lock | Kind::SeveralKeys | Kind::Shared | Kind::Permits(_)
                if self.job.length.is_some() && self.id.is_multiple_of(4) =>
            {
                self.handed_over(locks).map(fnlock::Outcome::Ran)
            }
            _ => self
                .lock(locks)
                .try_run_blocking(body)
                .map(fnlock::Outcome::Ran),
        })
    }

    pub async fn run(&self, locks: &Locks) -> Outcome {
        let body = |lease| self.asynchronous(lease);
        outcome_of(match self.job.request.kind {
            Kind::Record => self.record(locks).on_lost(self.on_lost()).run(body).await,
            _ => {
                let lock = self.lock(locks).on_lost(self.on_lost());
                lock.try_run(body).await.map(fnlock::Outcome::Ran)
            }
        })
    }
}

fn outcome_of(result: Result<fnlock::Outcome<CallId>, Failure>) -> Outcome {
    match result {
        Ok(fnlock::Outcome::Ran(_)) => Outcome::Ran,
        Ok(fnlock::Outcome::Replayed(first)) => Outcome::Replayed(first),
        Err(Failure::Own) => Outcome::Failed,
        Err(Failure::Lock(error)) => match error.kind() {
            ErrorKind::Busy => Outcome::Busy,
            ErrorKind::Unavailable => Outcome::Unavailable,
            ErrorKind::Lost => Outcome::Lost,
            kind => Outcome::Unexpected(format!("{kind:?}: {error}")),
        },
    }
}
