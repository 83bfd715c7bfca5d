//! The handle that everything else starts from.

use std::fmt;
use std::sync::Arc;

use crate::engine::Engine;
use crate::key::{self, Key};
use crate::shutdown::Requests;
use crate::{Builder, Error, IdempotentRequest, LockRequest};

/// A client of one Redis deployment, or of a store in memory. Cheap to clone.
///
/// Each `Locks` has one background thread, which renews its locks, and its own connections, so
/// make one and share it. It works from any async runtime, and from none.
#[derive(Clone)]
pub struct Locks(pub(crate) Arc<Inner>);

/// Each handle from `with_prefix` has a copy, so what they share must be in an `Arc`.
#[derive(Clone)]
pub(crate) struct Inner {
    pub(crate) engine: Arc<Engine>,
    /// How much of `prefix` came from `with_prefix`.
    pub(crate) added_bytes: usize,
    pub(crate) prefix: String,
    pub(crate) max_result_size: usize,
    pub(crate) is_memory: bool,
    pub(crate) requests: Arc<Requests>,
}

impl Locks {
    /// Connects with default settings, and checks the server now.
    ///
    /// # Errors
    ///
    /// `Config` for a bad URL, wrong credentials or a server that evicts keys; `Unavailable` if
    /// the server cannot be reached.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the new `Locks`, which holds nothing yet.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder(url).connect().await
    }

    /// Starts from a URL, for settings other than the defaults. See [`Builder`] for the forms.
    pub fn builder(url: impl AsRef<str>) -> Builder {
        Builder::new(url.as_ref())
    }

    /// Locks that exclude only the users of this value and its clones: for tests and first steps.
    #[must_use]
    pub fn memory() -> Self {
        Builder::memory()
    }

    /// A handle whose keys have `prefix` after this one's own: one for each tenant, say. It shares
    /// the thread, the connections and the settings, so it is cheap enough to make for each request.
    ///
    /// `locks.with_prefix("a:").lock("b")` and `locks.lock("a:b")` are the same lock. So end the
    /// prefix with a separator that a tenant's name cannot contain.
    #[must_use]
    pub fn with_prefix(&self, prefix: impl AsRef<str>) -> Self {
        let mut inner = Inner::clone(&self.0);
        inner.prefix.push_str(prefix.as_ref());
        inner.added_bytes += prefix.as_ref().len();
        Self(Arc::new(inner))
    }

    /// Describes a lock on `key`. Await the request for a [`Guard`](crate::Guard), or
    /// [`run`](LockRequest::run) a body under it.
    pub fn lock(&self, key: impl AsRef<str>) -> LockRequest {
        LockRequest::one(self, key.as_ref())
    }

    /// Describes one lock on up to 10,000 keys: all of them, or none. Order and repeats do not
    /// matter, and two such requests never deadlock.
    pub fn lock_all(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> LockRequest {
        LockRequest::many(self, keys)
    }

    /// Describes work that must take effect once for `key`, however often it is asked for.
    pub fn idempotent(&self, key: impl AsRef<str>) -> IdempotentRequest {
        IdempotentRequest::new(self.lock(key))
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.0.engine
    }

    pub(crate) fn key(&self, key: &str) -> Result<Key, Error> {
        self.engine().check()?;
        key::prefixed(&self.0.prefix, self.0.added_bytes, key)
    }

    pub(crate) fn unprefixed<'k>(&self, key: &'k str) -> &'k str {
        key::unprefixed(self.0.prefix.len(), key)
    }

    /// The same for all that share an engine, and for no other `Locks` while one of them lives.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0.engine).addr()
    }

    /// Whether a key means the same lock to both.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.identity() == other.identity() && self.0.prefix == other.0.prefix
    }
}

impl fmt::Debug for Locks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let store = if self.0.is_memory { "memory" } else { "redis" };
        f.debug_struct("Locks")
            .field("store", &store)
            .field("prefix", &self.0.prefix)
            .finish_non_exhaustive()
    }
}
