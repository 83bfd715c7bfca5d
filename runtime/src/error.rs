//! The one error type.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Why a lock was not taken, or not kept.
///
/// The message says what happened, to which key, and what to do. It never shows a password.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: Cow<'static, str>,
    key: Option<Box<str>>,
    retry_after: Option<Duration>,
    body_finished: bool,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Someone else holds the key.
    Busy,
    /// Redis is unreachable, silent or full, or its replicas did not confirm.
    Unavailable,
    /// The lock ended before the body did.
    Lost,
    /// No URL, a bad one, a wrong password, a denied command, an unsafe server or a bad option.
    Config,
    /// The key is empty, too long, or has an empty part where one is needed.
    InvalidKey,
    /// The key holds something that is not what was asked for, such as the user's own data.
    KeyInUse,
    /// The key is in use with another payload or number of permits.
    Mismatch,
    /// The work was done before, and there is no value to replay.
    Duplicate,
    /// The key has the record of another handler, or of one that cannot be told to be this one, so
    /// this work may not have been done. The program is at fault, and not its caller.
    OtherHandler,
    /// The work was done before, but its recorded result no longer decodes. The program is at
    /// fault, and not its caller.
    Unreadable,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            key: None,
            retry_after: None,
            body_finished: false,
            source: None,
        }))
    }

    pub(crate) fn config(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn unavailable(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub(crate) fn busy(message: String, time_left: Duration) -> Self {
        let mut error = Self::new(ErrorKind::Busy, message);
        error.0.retry_after = Some(time_left);
        error
    }

    pub(crate) fn in_grace() -> Self {
        Self::unavailable("Redis keeps restarting or failing over, and grants nothing meanwhile")
    }

    pub(crate) fn no_answer() -> Self {
        Self::unavailable(
            "Redis did not answer in time; check the server and the network, \
             or raise `timeout` for a slow link",
        )
    }

    pub(crate) fn other_permits(in_use: u32, asked: u32) -> Self {
        let message = format!(
            "the key is held with `permits = {in_use}`, but this call has `permits = {asked}`; \
             give every caller the same number"
        );
        Self::new(ErrorKind::Mismatch, message)
    }

    pub(crate) fn strangers_value() -> Self {
        let message = "the key holds a value that fnlock did not write, so it is left alone; use \
                       another key, or set a prefix";
        Self::new(ErrorKind::KeyInUse, message)
    }

    pub(crate) fn with_key(mut self, key: &str) -> Self {
        self.0.key = Some(key.into());
        self
    }

    pub(crate) fn with_source(
        mut self,
        source: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        self.0.source = Some(Arc::new(source));
        self
    }

    pub(crate) fn after_body(mut self) -> Self {
        self.0.body_finished = true;
        self
    }

    /// What went wrong.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The key concerned, without the prefix.
    #[must_use]
    pub fn key(&self) -> Option<&str> {
        self.0.key.as_deref()
    }

    /// For `Busy`: the time that the holder's lease has left. The holder may release it sooner,
    /// or renew it.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// For `Lost`: whether the body ran to its end, so that all of its effects took place.
    #[must_use]
    pub fn body_finished(&self) -> bool {
        self.0.body_finished
    }

    /// Whether the same call may succeed later: `Busy`, `Unavailable` and `Lost`. A consumer must
    /// not acknowledge an event that gave one of these.
    #[must_use]
    pub fn is_retryable(&self) -> bool {
        use ErrorKind::{Busy, Lost, Unavailable};
        matches!(self.kind(), Busy | Unavailable | Lost)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(key) = self.key() {
            // Quoted, because a key may come from a request and end up in a log.
            write!(f, "key {key:?}: ")?;
        }
        f.write_str(&self.0.message)?;
        if self.body_finished() {
            f.write_str(" (the body ran to its end)")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
