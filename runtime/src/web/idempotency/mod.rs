//! The layer for the `Idempotency-Key` header, and its settings.
//!
//! `exchange` decides everything. `axum` and `actix` only translate their framework's types.

#[cfg(feature = "actix-web")]
mod actix;
#[cfg(feature = "axum")]
mod axum;
mod body;
mod exchange;
mod key;
mod message;
mod problem;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::Locks;

/// Runs a POST or PATCH once for each `Idempotency-Key`, and gives every retry the first response.
/// A tower layer for axum, and middleware for actix-web.
///
/// | a request with a key that | gets |
/// | --- | --- |
/// | is new | the handler's response. The handler runs to its end, even if the client hangs up |
/// | has a kept response | its status, headers and body, with `Idempotent-Replayed: true` |
/// | is running | 409, with `Retry-After` |
/// | came with another method, path, query or body | 422 |
///
/// `R` is what names the account: `http::request::Parts` for axum, `ServiceRequest` for actix-web.
pub struct IdempotencyLayer<R> {
    settings: Arc<Settings>,
    account: Arc<dyn Fn(&R) -> String + Send + Sync>,
}

/// A service under an [`IdempotencyLayer`].
///
/// # Cancel safety
///
/// If the future of a request with a key is dropped once its handler has started, it goes on as a
/// task of the runtime, and the response is kept. Any other is cancelled.
#[derive(Debug)]
pub struct IdempotencyService<R, S> {
    layer: IdempotencyLayer<R>,
    inner: S,
}

#[derive(Clone)]
struct Settings {
    locks: Locks,
    requires_key: bool,
    max_body_size: usize,
    keeps: Arc<dyn Fn(u16) -> bool + Send + Sync>,
    window: Option<Duration>,
    ttl: Option<Duration>,
    max_hold: Option<Duration>,
}

/// Whether [`IdempotencyLayer`] keeps a response of this status by default: it keeps all but
/// those that mean "sign in" or "try again", which are 401, 403, 408, 409, 425, 429, 502, 503 and 504.
#[must_use]
pub fn is_final(status: u16) -> bool {
    !matches!(status, 401 | 403 | 408 | 409 | 425 | 429 | 502..=504)
}

impl<R> IdempotencyLayer<R> {
    /// `account` says whose request it is. Clients choose their keys, so each account has keys of
    /// its own, and never gets another's response. Take it from what authentication has verified.
    /// Only a hash of it is stored.
    pub fn new(locks: Locks, account: impl Fn(&R) -> String + Send + Sync + 'static) -> Self {
        let settings = Settings {
            locks,
            requires_key: false,
            max_body_size: 2 << 20,
            keeps: Arc::new(is_final),
            window: None,
            ttl: None,
            max_hold: None,
        };
        Self {
            settings: Arc::new(settings),
            account: Arc::new(account),
        }
    }

    /// Answers 400 to a POST or PATCH without a key. By default it passes through.
    #[must_use]
    pub fn require_key(self) -> Self {
        self.with(|settings| settings.requires_key = true)
    }

    /// The largest body, in bytes, of a request with a key. A larger one gets 413. Default: 2 MiB.
    #[must_use]
    pub fn max_body_size(self, bytes: usize) -> Self {
        self.with(|settings| settings.max_body_size = bytes)
    }

    /// Says by its status whether a response is kept. After one that is not, a retry runs the
    /// handler again. Default: [`is_final`].
    #[must_use]
    pub fn keep_if(self, keeps: impl Fn(u16) -> bool + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.keeps = Arc::new(keeps))
    }

    /// How long a response is kept. Default: 24 hours.
    #[must_use]
    pub fn window(self, window: Duration) -> Self {
        self.with(|settings| settings.window = Some(window))
    }

    /// How long retries get 409 after the process that ran the first request has died. Default: 30 s.
    #[must_use]
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with(|settings| settings.ttl = Some(ttl))
    }

    /// Cancels a handler that has run this long, and lets a retry run it again. Default: no limit.
    #[must_use]
    pub fn max_hold(self, max_hold: Duration) -> Self {
        self.with(|settings| settings.max_hold = Some(max_hold))
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }
}

impl<R> Clone for IdempotencyLayer<R> {
    fn clone(&self) -> Self {
        Self {
            settings: self.settings.clone(),
            account: self.account.clone(),
        }
    }
}

impl<R, S: Clone> Clone for IdempotencyService<R, S> {
    fn clone(&self) -> Self {
        Self {
            layer: self.layer.clone(),
            inner: self.inner.clone(),
        }
    }
}

impl<R> fmt::Debug for IdempotencyLayer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyLayer")
            .field("locks", &self.settings.locks)
            .finish_non_exhaustive()
    }
}
