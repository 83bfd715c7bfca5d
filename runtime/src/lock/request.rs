//! A lock's options, and the ways to take it.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Write};
use std::future::ready;
use std::pin::Pin;
use std::time::Duration;

use super::one_or_many::OneOrMany;
use super::{Acquired, Caller, Guard, Lease, LockCall};
use crate::engine::Terms;
use crate::key::Key;
use crate::store::Share;
use crate::{Error, ErrorKind, Locks};

pub(crate) const MAX_KEYS: usize = 10_000;
const MAX_OWNER_BYTES: usize = 256;
pub(super) const MIN_TTL: Duration = Duration::from_millis(100);
const MIN_MAX_HOLD: Duration = Duration::from_millis(10);

/// Far past any real need, and far short of where a store would cut an expiry off.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// What becomes of an async body when its lock is lost. Either way a locked call gives `Lost`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnLost {
    /// It is dropped at the `.await` where it stands.
    #[default]
    Cancel,
    /// It runs to its end without the lock.
    Finish,
}

/// A lock that is yet to be taken, from [`Locks::lock`] or [`Locks::lock_all`].
///
/// Await it, or call [`blocking`](Self::blocking), for a [`Guard`]. Or let [`run`](Self::run)
/// take it around a body, as the attribute does: only then is the body stopped if the lock is
/// lost, and only then can nested calls re-enter.
///
/// ```
/// # use std::time::Duration;
/// # fnlock::__private::block_on(async {
/// let locks = fnlock::Locks::memory();
/// let request = locks.lock("order:42").wait(Duration::from_secs(5));
/// let total = request.run(|_lease| async { 40 + 2 }).await?;
/// assert_eq!(total, 42);
/// # Ok::<(), fnlock::Error>(()) }).unwrap();
/// ```
///
/// # Cancel safety
///
/// Dropping an awaited request leaves the queue, and releases whatever it had been granted.
#[derive(Clone, Debug)]
#[must_use = "a request does nothing until it is awaited or run"]
pub struct LockRequest {
    pub(crate) locks: Locks,
    /// In order, so that all callers take them in the same order.
    pub(super) keys: Result<OneOrMany<Key>, Error>,
    pub(crate) terms: Terms,
    pub(crate) wait: Option<Duration>,
    pub(super) shared: bool,
    pub(super) reentrant: bool,
    /// `None` for the default, which is not the same for a lock and for a record.
    pub(super) on_lost: Option<OnLost>,
    pub(crate) template: &'static str,
}

impl LockRequest {
    fn new(locks: &Locks, keys: Result<OneOrMany<Key>, Error>) -> Self {
        Self {
            locks: locks.clone(),
            keys,
            terms: Terms::DEFAULT,
            wait: None,
            shared: false,
            reentrant: false,
            on_lost: None,
            template: "",
        }
    }

    pub(crate) fn one(locks: &Locks, key: &str) -> Self {
        Self::new(locks, locks.key(key).map(OneOrMany::One))
    }

    /// Options alone, for [`try_each`](Self::try_each).
    pub(crate) fn without_keys(locks: &Locks) -> Self {
        Self::new(locks, Ok(OneOrMany::Many([].into())))
    }

    pub(crate) fn many(locks: &Locks, keys: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let invalid = |message: String| Err(Error::new(ErrorKind::InvalidKey, message));
        let distinct = || {
            let mut distinct = BTreeSet::new();
            for key in keys {
                distinct.insert(locks.key(key.as_ref())?);
                if distinct.len() > MAX_KEYS {
                    return invalid(format!(
                        "one lock can have at most {MAX_KEYS} keys; lock one key that covers them"
                    ));
                }
            }
            if distinct.is_empty() {
                return invalid(
                    "there are no keys to lock; skip the call when the list is empty".into(),
                );
            }
            Ok(OneOrMany::Many(distinct.into_iter().collect()))
        };
        Self::new(locks, distinct())
    }

    /// How long the lock outlives a dead holder. A live one renews it. At least 100 ms; default:
    /// 30 s.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.terms.ttl = ttl;
        self
    }

    /// How long to queue before giving `Busy`; `Duration::MAX` is for ever. Default: not at all.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = Some(wait);
        self
    }

    /// The lock is lost, and expires, this long after it was taken, so hung work lets go. At least
    /// 10 ms; default: no limit.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.terms.max_hold = max_hold;
        self
    }

    /// The key stays taken this long after it was taken, even if the holder returns, fails or
    /// crashes sooner. For jobs that several replicas start at about the same time.
    pub fn min_hold(mut self, min_hold: Duration) -> Self {
        self.terms.min_hold = min_hold;
        self
    }

    /// Allows this many holders at once. All callers must give the same number. Default: 1.
    pub fn permits(mut self, permits: u32) -> Self {
        self.terms.share = Share::Permits(permits);
        self
    }

    /// Takes the lock as a reader, which excludes only callers without `shared`.
    pub fn shared(mut self) -> Self {
        self.shared = true;
        self
    }

    /// Lets a call on the thread of a plain holder re-enter its lock. It is enough that either of
    /// the two asks for it. Do not use it where a pool such as rayon may run unrelated jobs on the
    /// holder's thread. Async bodies are re-entered without it.
    pub fn reentrant(mut self) -> Self {
        self.reentrant = true;
        self
    }

    /// What becomes of an async body when the lock is lost. Default: it is cancelled.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.on_lost = Some(on_lost);
        self
    }

    /// Free text that says who holds the lock, such as a request id. It is cut at 256 bytes.
    pub fn owner(mut self, owner: impl Display) -> Self {
        let mut text = OwnerText::default();
        // It is only for people to read, so a part of it will do.
        _ = write!(text, "{owner}");
        self.terms.owner = Some(text.kept.trim_end().into());
        self
    }

    /// Names this kind of lock in metrics and spans, as its key template does for an attribute.
    pub fn label(mut self, template: &'static str) -> Self {
        self.template = template;
        self
    }

    pub(crate) fn first_key(&self) -> &str {
        let first = self.keys.as_ref().ok().and_then(|keys| keys.first());
        first.map_or("", |key| self.locks.unprefixed(key))
    }

    fn about_first_key(&self, error: Error) -> Error {
        match self.first_key() {
            "" => error,
            key => error.with_key(key),
        }
    }

    /// Makes the request fail with `error`, unless it has failed already.
    pub(crate) fn refuse(&mut self, error: Error) {
        if self.keys.is_ok() {
            self.keys = Err(self.about_first_key(error));
        }
    }

    pub(super) fn checked_terms(&self) -> Result<Terms, Error> {
        let Terms {
            ttl,
            max_hold,
            min_hold,
            share,
            ..
        } = self.terms;
        let problem = if ttl < MIN_TTL {
            "`ttl` must be at least 100 ms, to leave time for renewal"
        } else if ttl > LONGEST || min_hold > LONGEST {
            "`ttl` and `min_hold` must be under 100 years; a lock is renewed for as long as it is held"
        } else if max_hold < MIN_MAX_HOLD {
            "`max_hold` must be at least 10 ms"
        } else if min_hold > max_hold {
            "`min_hold` is longer than `max_hold`, and the key cannot be both kept and gone"
        } else if share == Share::Permits(0) {
            "`permits` must be at least 1"
        } else if self.shared && share != Share::EXCLUSIVE {
            "`shared` allows any number of readers, so it cannot go with `permits`"
        } else if self.shared && !min_hold.is_zero() {
            "`min_hold` keeps other runs out, which `shared` does not; use one of them"
        } else {
            return Ok(Terms {
                share: if self.shared { Share::Readers } else { share },
                ..self.terms.clone()
            });
        };
        Err(self.about_first_key(Error::config(problem)))
    }

    pub(super) async fn guard(&self, caller: Caller) -> Result<Guard, Error> {
        match self.acquire(caller).await? {
            Acquired::Guard(guard) => Ok(guard),
            Acquired::Record(..) => Err(Error::no_answer()),
        }
    }

    /// Takes the lock from plain code.
    ///
    /// # Errors
    ///
    /// `Busy` if the key is taken past `wait`; or any other [`ErrorKind`] that is not about records.
    pub fn blocking(self) -> Result<Guard, Error> {
        crate::engine::block_on(self.guard(Caller::Guard))
    }

    /// Takes the lock, runs `body`, and releases the lock.
    ///
    /// # Errors
    ///
    /// As for [`blocking`](Self::blocking), before the body starts; `Lost` if the lock ended
    /// before the body did.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the queue, or drops the body and then releases the lock in the
    /// background. What the body had sent elsewhere may still be running.
    pub fn run<F: Future>(
        self,
        body: impl FnOnce(Lease) -> F,
    ) -> impl Future<Output = Result<F::Output, Error>> {
        self.run_as(Caller::Async, |lease| body(lease.clone()), |_| false)
    }

    /// [`run`](Self::run) for plain code. A plain body cannot be stopped; it can ask
    /// [`Lease::is_held`].
    ///
    /// # Errors
    ///
    /// As for `run`.
    pub fn run_blocking<T>(self, body: impl FnOnce(Lease) -> T) -> Result<T, Error> {
        self.run_plain(|lease| body(lease.clone()), |_| false)
    }

    /// [`run`](Self::run) for a body that can fail.
    ///
    /// # Errors
    ///
    /// The body's own error, even if the lock was lost meanwhile; otherwise as for `run`.
    ///
    /// # Cancel safety
    ///
    /// As for `run`.
    pub async fn try_run<T, E, F>(self, body: impl FnOnce(Lease) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.run_as(Caller::Async, |lease| body(lease.clone()), Result::is_err)
            .await?
    }

    /// [`try_run`](Self::try_run) for plain code.
    ///
    /// # Errors
    ///
    /// As for `try_run`.
    pub fn try_run_blocking<T, E: From<Error>>(
        self,
        body: impl FnOnce(Lease) -> Result<T, E>,
    ) -> Result<T, E> {
        self.run_plain(|lease| body(lease.clone()), Result::is_err)?
    }

    fn run_plain<T>(
        self,
        body: impl FnOnce(&Lease) -> T,
        failed: impl FnOnce(&T) -> bool,
    ) -> Result<T, Error> {
        crate::engine::block_on(self.run_as(Caller::Plain, |lease| ready(body(lease)), failed))
    }

    async fn run_as<F: Future>(
        self,
        caller: Caller,
        body: impl FnOnce(&Lease) -> F,
        failed: impl FnOnce(&F::Output) -> bool,
    ) -> Result<F::Output, Error> {
        let mut call = LockCall::start(Ok(self), caller).await;
        let value = match call.running() {
            Some(running) => running.run(body).await,
            None => None,
        };
        call.finish(value, failed).await
    }
}

impl IntoFuture for LockRequest {
    type Output = Result<Guard, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.guard(Caller::Guard).await })
    }
}

/// Keeps the start of what is written, and stops a longer text from being formatted.
#[derive(Default)]
struct OwnerText {
    kept: String,
    is_cut: bool,
}

impl Write for OwnerText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if !self.is_cut {
            let end = text.floor_char_boundary(MAX_OWNER_BYTES - self.kept.len());
            self.kept.push_str(&text[..end]);
            self.is_cut = end < text.len();
        }
        if self.is_cut { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use crate::Locks;

    #[test]
    fn a_long_owner_is_cut_between_characters() {
        let locks = Locks::memory();
        let kept = |owner: &str| {
            let request = locks.lock("key").owner(format_args!("{}:{owner}", 42));
            request.checked_terms().unwrap().owner.unwrap()
        };
        assert_eq!(&*kept("request"), "42:request");
        assert_eq!(*kept(&"é".repeat(1000)), format!("42:{}", "é".repeat(126)));
    }
}
