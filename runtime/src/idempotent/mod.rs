//! Running work once: a lock while it runs, and a record in the lock's place when it succeeds.

mod codec;
mod fingerprint;
mod record;
mod replay;

use std::borrow::Cow;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::record::{Fingerprint, Record};
pub use self::replay::Replay;
use crate::engine::CloseAction;
use crate::lock::{Acquired, Caller, Running, conclude};
use crate::observe::Meter;
use crate::{Error, ErrorKind, Lease, LockRequest, OnLost, observe};

/// What the default `wait` adds to `ttl`, so that it outlasts a crashed run's claim.
const WAIT_PAST_TTL: Duration = Duration::from_secs(1);

/// Where a value came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome<T> {
    /// The body ran in this call.
    Ran(T),
    /// An earlier run returned this value.
    Replayed(T),
}

impl<T> Outcome<T> {
    /// The value, wherever it came from.
    pub fn into_inner(self) -> T {
        let (Self::Ran(value) | Self::Replayed(value)) = self;
        value
    }
}

/// Work that is to take effect once, from [`Locks::idempotent`](crate::Locks::idempotent).
///
/// Only `Ok` is recorded. After an `Err` or a panic, a retry can run at once; after a crash or a
/// drop in mid-body, within `ttl`. A crash between the body's effect and its record repeats the
/// effect.
///
/// ```
/// use fnlock::{Error, Locks, Outcome};
///
/// let locks = Locks::memory();
/// let pay = |receipt: u32| locks.idempotent("payment:7").run_blocking(|_| Ok::<_, Error>(receipt));
/// assert_eq!(pay(1)?, Outcome::Ran(1));
/// assert_eq!(pay(2)?, Outcome::Replayed(1));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a request does nothing until it is run"]
pub struct IdempotentRequest {
    lock: LockRequest,
    name: Cow<'static, str>,
    window: Duration,
    fingerprint: Option<Fingerprint>,
}

enum Started {
    Running(Running),
    /// The body of the record that an earlier run left.
    Done(Arc<[u8]>, Meter),
}

impl IdempotentRequest {
    pub(crate) fn new(mut lock: LockRequest) -> Self {
        lock.terms.for_record = true;
        Self {
            lock,
            name: Cow::Borrowed(""),
            window: Duration::from_secs(24 * 3600),
            fingerprint: None,
        }
    }

    /// Names the work. A record made under another name gives `Mismatch`, so two handlers that
    /// share a key do not swallow each other's events. Default: empty.
    pub fn name(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.name = name.into();
        self
    }

    /// How long a success is remembered, from its end. Default: 24 hours.
    pub fn window(mut self, window: Duration) -> Self {
        self.window = window;
        self
    }

    /// The same key with another payload gives `Mismatch`. The order of a map's entries does not
    /// count; that of a sequence does. Only a hash is stored.
    pub fn fingerprint(mut self, payload: &(impl Serialize + ?Sized)) -> Self {
        match fingerprint::fingerprint(payload) {
            Ok(fingerprint) => self.fingerprint = Some(fingerprint),
            Err(cause) => self.lock.refuse(Error::config(format!(
                "the `fingerprint` cannot be serialized: {cause}"
            ))),
        }
        self
    }

    /// How long a duplicate waits for a run in progress before it gives `Busy`. Default: `ttl` and
    /// a second.
    pub fn wait(self, wait: Duration) -> Self {
        Self {
            lock: self.lock.wait(wait),
            ..self
        }
    }

    /// See [`LockRequest::ttl`].
    pub fn ttl(self, ttl: Duration) -> Self {
        Self {
            lock: self.lock.ttl(ttl),
            ..self
        }
    }

    /// See [`LockRequest::max_hold`].
    pub fn max_hold(self, max_hold: Duration) -> Self {
        Self {
            lock: self.lock.max_hold(max_hold),
            ..self
        }
    }

    /// See [`LockRequest::on_lost`].
    pub fn on_lost(self, on_lost: OnLost) -> Self {
        Self {
            lock: self.lock.on_lost(on_lost),
            ..self
        }
    }

    /// See [`LockRequest::label`].
    pub fn label(self, template: &'static str) -> Self {
        Self {
            lock: self.lock.label(template),
            ..self
        }
    }

    /// Runs `body`, unless it has succeeded for this key before; then gives that run's value.
    ///
    /// # Errors
    ///
    /// The body's own; `Mismatch` for another name or payload; `Duplicate` if the earlier value
    /// could not be kept or read; or as for [`LockRequest::run`].
    pub async fn run<T, E, F>(self, body: impl FnOnce(Lease) -> F) -> Result<Outcome<T>, E>
    where
        F: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        self.run_with(|lease| body(lease.clone()), Replay::on())
            .await?
    }

    /// [`run`](Self::run) for plain code.
    ///
    /// # Errors
    ///
    /// As for `run`.
    pub fn run_blocking<T, E>(
        self,
        body: impl FnOnce(Lease) -> Result<T, E>,
    ) -> Result<Outcome<T>, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        self.run_with_blocking(|lease| body(lease.clone()), Replay::on())?
    }

    /// Runs `body`, unless it has succeeded for this key before. Its value is not kept.
    ///
    /// # Errors
    ///
    /// `Duplicate` for every duplicate; otherwise as for [`run`](Self::run).
    pub async fn run_without_replay<T, E, F>(self, body: impl FnOnce(Lease) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.run_with(|lease| body(lease.clone()), Replay::off())
            .await?
            .map(Outcome::into_inner)
    }

    /// [`run_without_replay`](Self::run_without_replay) for plain code.
    ///
    /// # Errors
    ///
    /// As for `run_without_replay`.
    pub fn run_without_replay_blocking<T, E: From<Error>>(
        self,
        body: impl FnOnce(Lease) -> Result<T, E>,
    ) -> Result<T, E> {
        self.run_with_blocking(|lease| body(lease.clone()), Replay::off())?
            .map(Outcome::into_inner)
    }

    #[doc(hidden)]
    pub fn run_with<T, E, F: Future<Output = Result<T, E>>>(
        self,
        body: impl FnOnce(&Lease) -> F,
        replay: Replay<T>,
    ) -> impl Future<Output = Result<Result<Outcome<T>, E>, Error>> {
        self.run_as(Caller::Async, body, replay)
    }

    #[doc(hidden)]
    pub fn run_with_blocking<T, E>(
        self,
        body: impl FnOnce(&Lease) -> Result<T, E>,
        replay: Replay<T>,
    ) -> Result<Result<Outcome<T>, E>, Error> {
        pollster::block_on(self.run_as(Caller::Plain, |lease| ready(body(lease)), replay))
    }

    async fn run_as<T, E, F: Future<Output = Result<T, E>>>(
        mut self,
        caller: Caller,
        body: impl FnOnce(&Lease) -> F,
        replay: Replay<T>,
    ) -> Result<Result<Outcome<T>, E>, Error> {
        let mut running = match self.start(caller).await? {
            Started::Running(running) => running,
            Started::Done(record, meter) => {
                let value = self
                    .recorded_value(&record)
                    .and_then(|value| replay.decode(value).map_err(|cause| duplicate(&cause)));
                self.report_duplicate(meter, value.as_ref().err())?;
                return value.map(|value| Ok(Outcome::Replayed(value)));
            }
        };
        let value = running.run(body).await;
        // No await lies between the body's end and this, so a drop cannot lose the record.
        let action = match &value {
            Some(Ok(value)) => self.record(
                replay.encode(value, self.lock.locks.0.max_result_size),
                replay.is_on,
            ),
            _ if running.was_cut_short() => CloseAction::Abandon,
            _ => CloseAction::Release,
        };
        let value = conclude(value, running.finish(action).await, Result::is_err)?;
        Ok(value.map(Outcome::Ran))
    }

    async fn start(&mut self, caller: Caller) -> Result<Started, Error> {
        if self.window < Duration::from_millis(1) {
            self.lock
                .refuse(Error::config("`window` must be at least 1 ms"));
        }
        self.lock
            .wait
            .get_or_insert(self.lock.terms.ttl.saturating_add(WAIT_PAST_TTL));
        Ok(match self.lock.acquire(caller).await? {
            Acquired::Guard(mut guard) => {
                guard.abandon_on_drop();
                Started::Running(Running::new(guard, &self.lock, caller))
            }
            Acquired::Record(record, meter) => Started::Done(record, meter),
        })
    }

    fn report_duplicate(&self, mut meter: Meter, error: Option<&Error>) -> Result<(), Error> {
        let key = self.lock.first_key();
        if let Some(error) = error {
            meter.failed(error);
            return Err(error.clone().with_key(key));
        }
        meter.replayed();
        observe::replayed(self.lock.template, key);
        Ok(())
    }

    fn record(&self, encoded: Result<Vec<u8>, String>, wanted: bool) -> CloseAction {
        let value = encoded.as_deref().map_err(String::as_str);
        if let (Err(cause), true) = (value, wanted) {
            observe::not_replayable(self.lock.first_key(), cause);
        }
        let record = Record {
            name: &self.name,
            fingerprint: self.fingerprint.as_ref(),
            value,
        };
        CloseAction::Record {
            body: record.to_bytes().into(),
            window: self.window,
        }
    }

    fn recorded_value<'r>(&self, record: &'r [u8]) -> Result<&'r [u8], Error> {
        let record = Record::parse(record).ok_or_else(Error::strangers_value)?;
        if record.name != self.name {
            let (theirs, ours) = (record.name, &self.name);
            return Err(Error::new(
                ErrorKind::Mismatch,
                format!(
                    "the key was recorded by {theirs:?}, and this is {ours:?}; give each handler keys of \
                 its own or, if it was renamed, set `name = {theirs:?}`"
                ),
            ));
        }
        // A fingerprint on one side only is a change of code, and says nothing about the payload.
        if record
            .fingerprint
            .zip(self.fingerprint.as_ref())
            .is_some_and(|(theirs, ours)| theirs != ours)
        {
            return Err(Error::new(
                ErrorKind::Mismatch,
                "the key was used before with another payload; use a new key for a new request",
            ));
        }
        record.value.map_err(duplicate)
    }
}

fn duplicate(cause: &str) -> Error {
    Error::new(
        ErrorKind::Duplicate,
        format!("this was done before, and there is no value to replay: {cause}"),
    )
}
