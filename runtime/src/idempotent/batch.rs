//! Running one body for many events, each of which is to take effect once.

use std::borrow::Cow;
use std::fmt::Display;
use std::future::ready;
use std::time::Duration;

use super::IdempotentRequest;
use crate::key::Key;
use crate::lock::{Caller, MAX_KEYS, Running, conclude};
use crate::{Error, ErrorKind, Lease, LockRequest, Locks, OnLost};

/// Why a batch's records have no value. It is stored, and read back.
pub(super) const DONE_IN_A_BATCH: &str = "it was done in a batch";

/// What became of one key of an [`IdempotentBatch`]. It is exhaustive, since a consumer must decide
/// for each case whether to acknowledge.
#[derive(Clone, Debug)]
#[must_use = "an event that is `Busy` or `Refused` has not been handled"]
pub enum BatchOutcome {
    /// The body ran for it in this call.
    Ran,
    /// It was done before, or comes earlier in this batch.
    Done,
    /// Another run has it, and may yet fail. Do not acknowledge it.
    Busy,
    /// It cannot be run: `InvalidKey`, `KeyInUse` or `OtherHandler`.
    Refused(Error),
}

impl BatchOutcome {
    /// Whether the event has taken effect, now or before, so that it can be acknowledged.
    #[must_use]
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Ran | Self::Done)
    }
}

/// Many events that are each to take effect once, from [`Locks::idempotent_batch`].
///
/// It claims all keys at once and waits for none, so batches that overlap never deadlock. Its
/// records and those of single calls with the same [`name`](Self::name) count for each other.
///
/// ```
/// use fnlock::{Error, Locks};
///
/// let (locks, mut table) = (Locks::memory(), Vec::new());
/// for events in [[1, 2, 3], [2, 3, 4]] {
///     let batch = locks.idempotent_batch(events.map(|id| format!("event:{id}")));
///     let outcomes = batch.run_blocking(|pending, _lease| {
///         table.extend(pending.iter().map(|&position| events[position]));
///         Ok::<_, Error>(())
///     })?;
///     assert!(outcomes.iter().all(|outcome| outcome.is_done()));
/// }
/// assert_eq!(table, [1, 2, 3, 4]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a batch does nothing until it is run"]
pub struct IdempotentBatch {
    /// Has the options, and no key.
    request: IdempotentRequest,
    keys: Vec<Result<Key, Error>>,
}

/// The options that mean for each key of a batch what they mean for a single call.
macro_rules! options {
    ($($option:ident: $type:ty),*) => {$(
        #[doc = concat!("See [`IdempotentRequest::", stringify!($option), "`].")]
        pub fn $option(mut self, $option: $type) -> Self {
            self.request = self.request.$option($option);
            self
        }
    )*};
}

impl Locks {
    /// Describes work on up to 10,000 events, which must take effect once for each of `keys`.
    pub fn idempotent_batch(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> IdempotentBatch {
        let keys = keys.into_iter().take(MAX_KEYS + 1);
        let keys: Vec<_> = keys.map(|key| self.key(key.as_ref())).collect();
        let mut lock = LockRequest::without_keys(self);
        if keys.len() > MAX_KEYS {
            let message = format!("a batch can have at most {MAX_KEYS} keys; split it");
            lock.refuse(Error::config(message));
        }
        IdempotentBatch {
            request: IdempotentRequest::new(lock),
            keys,
        }
    }
}

impl IdempotentBatch {
    options! {
        name: impl Into<Cow<'static, str>>,
        window: Duration,
        ttl: Duration,
        max_hold: Duration,
        on_lost: OnLost,
        owner: impl Display,
        label: &'static str
    }

    /// Runs `body` once, with the positions of the keys that are neither done nor busy, in rising
    /// order. If it returns `Ok` they are all recorded, and otherwise none is. With no such key it
    /// does not run. Gives an outcome for each key, in the order of the keys.
    ///
    /// # Errors
    ///
    /// The body's own; `Unavailable` or `Config` before it starts; `Lost` if any claim ended before
    /// the body did. After an error, acknowledge nothing, and run the batch again.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the body. If that had started, its keys are left to expire.
    pub async fn run<E, F>(
        self,
        body: impl FnOnce(Vec<usize>, Lease) -> F,
    ) -> Result<Vec<BatchOutcome>, E>
    where
        F: Future<Output = Result<(), E>>,
        E: From<Error>,
    {
        self.run_as(Caller::Async, body).await
    }

    /// [`run`](Self::run) for plain code.
    ///
    /// # Errors
    ///
    /// As for `run`.
    pub fn run_blocking<E: From<Error>>(
        self,
        body: impl FnOnce(Vec<usize>, Lease) -> Result<(), E>,
    ) -> Result<Vec<BatchOutcome>, E> {
        let body = |pending, lease| ready(body(pending, lease));
        crate::engine::block_on(self.run_as(Caller::Plain, body))
    }

    async fn run_as<E: From<Error>, F: Future<Output = Result<(), E>>>(
        mut self,
        caller: Caller,
        body: impl FnOnce(Vec<usize>, Lease) -> F,
    ) -> Result<Vec<BatchOutcome>, E> {
        let (outcomes, running) = self.start(caller).await?;
        let Some(mut running) = running else {
            return Ok(outcomes);
        };
        let is_pending = |&position: &usize| matches!(outcomes[position], BatchOutcome::Ran);
        let pending = (0..outcomes.len()).filter(is_pending).collect();
        let value = running.run(|lease| body(pending, lease.clone())).await;
        let request = &self.request;
        let action = match value {
            Some(Ok(())) => request.recording(request.header().with_reason(DONE_IN_A_BATCH)),
            _ => running.unrecorded(),
        };
        conclude(value, running.finish(action).await, Result::is_err)??;
        Ok(outcomes)
    }

    /// Gives each key's outcome, should the body succeed, and the claims to run it under.
    async fn start(
        &mut self,
        caller: Caller,
    ) -> Result<(Vec<BatchOutcome>, Option<Running>), Error> {
        self.request.prepare();
        let (request, lock) = (&self.request, &self.request.lock);
        let (mut verdicts, guard) = lock.try_each(self.keys.iter().flatten()).await?;
        let mut outcomes = Vec::with_capacity(self.keys.len());
        for key in &self.keys {
            outcomes.push(match key {
                Ok(key) => {
                    let name = lock.locks.unprefixed(key);
                    // A granted key gives its verdict up, so that a repeat of it finds none.
                    let outcome = match verdicts.get(key) {
                        Some(Ok(None)) => {
                            verdicts.remove(key);
                            Ok(BatchOutcome::Ran)
                        }
                        None => Ok(BatchOutcome::Done),
                        Some(Ok(Some(record))) => {
                            request.recognize(record, name).map(|_| BatchOutcome::Done)
                        }
                        Some(Err(error)) if error.kind() == ErrorKind::Busy => {
                            Ok(BatchOutcome::Busy)
                        }
                        Some(Err(error)) => Err(error.clone()),
                    };
                    outcome.unwrap_or_else(|error| BatchOutcome::Refused(error.with_key(name)))
                }
                Err(error) => BatchOutcome::Refused(error.clone()),
            });
        }
        let running = guard.map(|mut guard| {
            guard.abandon_on_drop();
            Running::new(guard, lock, caller)
        });
        Ok((outcomes, running))
    }
}
