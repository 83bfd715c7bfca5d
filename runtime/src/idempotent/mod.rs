//! Running work once: a lock while it runs, and a record in the lock's place when it succeeds.

mod batch;
mod call;
mod codec;
mod fingerprint;
mod handler;
mod name;
pub(crate) mod record;
mod replay;

use std::borrow::Cow;
use std::fmt::Display;
use std::future::ready;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::batch::{BatchOutcome, IdempotentBatch};
pub use self::call::RecordCall;
use self::fingerprint::Fingerprint;
use self::handler::Handler;
pub use self::handler::Site;
use self::record::{Header, Record, Rivals};
pub use self::replay::{FinalErrors, Replay};
use crate::lock::Caller;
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
    /// Present for an attribute.
    handler: Option<&'static Handler>,
    window: Duration,
    fingerprint: Option<Fingerprint>,
}

impl IdempotentRequest {
    pub(crate) fn new(mut lock: LockRequest) -> Self {
        lock.terms.for_record = true;
        Self {
            lock,
            name: Cow::Borrowed(""),
            handler: None,
            window: Duration::from_secs(24 * 3600),
            fingerprint: None,
        }
    }

    pub(crate) fn made_by(mut self, handler: &'static Handler) -> Self {
        self.handler = Some(handler);
        self.name(&*handler.name)
    }

    /// Names the work. A record under another name gives `OtherHandler`, so two handlers that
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

    /// The same key with another payload gives `Mismatch`. The order of a map or a hash set does
    /// not count, nor does a field that is `None`; the order of a sequence does. Only a hash is stored.
    pub fn fingerprint(mut self, payload: &(impl Serialize + ?Sized)) -> Self {
        match Fingerprint::of(payload) {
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

    /// What becomes of an async body when its claim is lost. By default it runs on, since a retry
    /// would repeat what it has done so far, and only [`max_hold`](Self::max_hold) cancels it.
    pub fn on_lost(self, on_lost: OnLost) -> Self {
        Self {
            lock: self.lock.on_lost(on_lost),
            ..self
        }
    }

    /// See [`LockRequest::owner`].
    pub fn owner(self, owner: impl Display) -> Self {
        Self {
            lock: self.lock.owner(owner),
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
    /// The body's own; `Mismatch` for another payload; `OtherHandler` for another name;
    /// `Duplicate` if the earlier value was not kept, and `Unreadable` if it no longer decodes; or
    /// as for [`LockRequest::run`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the body. If that had started, the key is left to expire. Once
    /// the body has returned `Ok`, its record is written all the same.
    pub async fn run<T, E, F>(self, body: impl FnOnce(Lease) -> F) -> Result<Outcome<T>, E>
    where
        F: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        self.run_as(Caller::Async, |lease| body(lease.clone()), Replay::on())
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
        self.run_plain(body, Replay::on())?
    }

    /// Runs `body`, unless it has succeeded for this key before. Its value is not kept.
    ///
    /// # Errors
    ///
    /// `Duplicate` for every duplicate; otherwise as for [`run`](Self::run).
    ///
    /// # Cancel safety
    ///
    /// As for `run`.
    pub async fn run_without_replay<T, E, F>(self, body: impl FnOnce(Lease) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.run_as(Caller::Async, |lease| body(lease.clone()), Replay::off())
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
        self.run_plain(body, Replay::off())?
            .map(Outcome::into_inner)
    }

    fn run_plain<T, E>(
        self,
        body: impl FnOnce(Lease) -> Result<T, E>,
        replay: Replay<T>,
    ) -> Result<Result<Outcome<T>, E>, Error> {
        crate::engine::block_on(self.run_as(
            Caller::Plain,
            |lease| ready(body(lease.clone())),
            replay,
        ))
    }

    async fn run_as<T, E, F: Future<Output = Result<T, E>>>(
        self,
        caller: Caller,
        body: impl FnOnce(&Lease) -> F,
        replay: Replay<T>,
    ) -> Result<Result<Outcome<T>, E>, Error> {
        let mut call = RecordCall::start(Ok(Some(self)), caller).await;
        let value = match call.running() {
            Some(running) => running.run(body).await,
            None => None,
        };
        call.finish(value, replay, FinalErrors::none()).await
    }

    /// Fills in the defaults that depend on other options, and refuses what makes no sense.
    fn prepare(&mut self) {
        if self.window < Duration::from_millis(1) {
            self.lock
                .refuse(Error::config("`window` must be at least 1 ms"));
        }
        // The default is for another run. Its caller will not wait that long for an outage.
        self.lock.terms.wait_covers_outage = self.lock.wait.is_some();
        self.lock
            .wait
            .get_or_insert(self.lock.terms.ttl.saturating_add(WAIT_PAST_TTL));
    }

    fn header(&self) -> Header<'_> {
        let fingerprint = self.fingerprint.as_ref();
        let mut origin = self.handler.map(Handler::origin).unwrap_or_default();
        // No function has this path, so one would otherwise take it for its own from before a move.
        let looks_like_a_path =
            self.handler.is_none_or(Handler::has_computed_name) && self.name.contains("::");
        if looks_like_a_path {
            origin.rivals = Rivals::Namesakes;
        }
        Header {
            name: &self.name,
            fingerprint: fingerprint.map(|fingerprint| &fingerprint.digest),
            origin,
            needs_format_2: looks_like_a_path
                || self.handler.is_some_and(Handler::must_record_origin)
                || fingerprint.is_some_and(|fingerprint| fingerprint.format_1.is_some()),
        }
    }

    /// The record at `key`, if it is of this work.
    fn recognize<'r>(&self, body: &'r [u8], key: &str) -> Result<Record<'r>, Error> {
        let record = Record::parse(body).ok_or_else(Error::strangers_value)?;
        let header = &record.header;
        let same_name = header.name == self.name
            || name::same_on_every_compiler(header.name)
                == name::same_on_every_compiler(&self.name);
        let is_ours = match self.handler {
            None => same_name,
            Some(handler) if same_name => handler.has_types_of(header),
            Some(handler) => handler.was_named_as(header, key),
        };
        if !is_ours {
            return Err(self.cannot_replay(key, other_handler(header, &self.header(), same_name)));
        }
        // A fingerprint on one side only is a change of code, and says nothing about the payload.
        let fingerprints = header.fingerprint.zip(self.fingerprint.as_ref());
        if fingerprints.is_some_and(|(theirs, ours)| !ours.matches(theirs)) {
            return Err(Error::new(
                ErrorKind::Mismatch,
                "the key was used before with another payload; use a new key for a new request",
            ));
        }
        Ok(record)
    }

    /// For a fault of the program's, which no caller can mend.
    fn cannot_replay(&self, key: &str, error: Error) -> Error {
        let error = error.with_key(key);
        observe::cannot_replay(self.lock.template, &error);
        error
    }
}

fn other_handler(theirs: &Header, ours: &Header, same_name: bool) -> Error {
    let name = theirs.name;
    let message = if same_name {
        format!(
            "the key was recorded by {name:?} for the types {:?}, and this call is for {:?}; give \
             each keys of its own or, if they do the same work, set `name = {name:?}`",
            theirs.origin.types, ours.origin.types
        )
    } else {
        format!(
            "the key was recorded by {name:?}, and this is {:?}; give each handler keys of its own \
             or, if it was renamed, set `name = {name:?}`",
            ours.name
        )
    };
    Error::new(ErrorKind::OtherHandler, message)
}
