//! What the engine asks of a store, and what a store answers.

pub(crate) mod memory;
pub(crate) mod redis;
pub(crate) mod slot;
pub(crate) mod value;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;
use uuid::Uuid;

use crate::clock::Time;
use crate::key::Key;
use crate::{Error, ErrorKind, Status};

/// How long a waiter keeps its place in the store's queue after its last request. A key that is
/// handed to it expires with that place, so dead waiters cost this long in all, not each.
pub(crate) const PLACE_LIFE: Duration = Duration::from_secs(1);

/// A store answers each request exactly once, in bounded time, through its [`Events`].
pub(crate) trait Store: Send {
    /// Takes all of `requests`. A release is applied before a later acquire of the same key.
    fn submit(&self, requests: &mut Vec<Request>);

    /// Called regularly while locks are held, so that a quiet store notices a restart.
    fn watch(&self) {}
}

pub(crate) type Events = UnboundedSender<Event>;

/// Names one claim within an engine. Ids rise and are never used again.
pub(crate) type Id = u64;

/// Names one acquisition in the store.
pub(crate) type Token = Uuid;

/// Who may hold a key together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Share {
    Permits(u32),
    Readers,
}

impl Share {
    pub(crate) const EXCLUSIVE: Self = Self::Permits(1);

    /// The error for a caller that wants `asked` on a key held as `self`, if the two disagree.
    pub(crate) fn mismatch(self, asked: Self) -> Option<Error> {
        match (self, asked) {
            (Self::Permits(in_use), Self::Permits(asked)) if in_use != asked => {
                Some(Error::other_permits(in_use, asked))
            }
            _ => None,
        }
    }

    /// Whether `asked` fits beside `holders` that hold the key as `self`.
    pub(crate) fn has_room(self, holders: usize, asked: Self) -> bool {
        match self {
            _ if holders == 0 => true,
            Self::Permits(permits) => self == asked && holders < permits as usize,
            Self::Readers => self == asked,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) id: Id,
    pub(crate) key: Key,
    pub(crate) token: Token,
    pub(crate) share: Share,
    pub(crate) op: Op,
}

/// Every operation is safe to apply twice or late.
#[derive(Clone, Debug)]
pub(crate) enum Op {
    /// Takes the key for `life`, or sets that life anew if the token is there already.
    Acquire {
        life: Duration,
        /// A record at the key is an answer rather than a fault.
        for_record: bool,
        /// If the key is taken, join its queue.
        queue: bool,
        /// The key is probably taken, so trying the plain way first would waste a round trip.
        contended: bool,
    },
    /// Sets the key's life anew and, if asked, draws a fence of at least the given value.
    Renew {
        life: Duration,
        fence: Option<u64>,
    },
    /// Gives up the token's hold, or its place in the queue.
    Release {
        /// Unless zero, the key stays taken this long instead.
        keep: Duration,
        /// This process is about to ask for the key again.
        successor: bool,
    },
    /// Puts a record in place of the token, or of nothing.
    Record {
        body: Arc<[u8]>,
        window: Duration,
    },
    /// Deletes the record that the token made.
    Forget,
    Inspect,
    /// Lists some of the keys that start with the request's key.
    Scan(Cursor),
    /// Checks that the store could grant a lock.
    Check,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cursor {
    pub(crate) node: usize,
    pub(crate) position: u64,
}

#[derive(Debug)]
pub(crate) enum Answer {
    Done,
    /// Renewed, with this fence.
    Fenced(u64),
    /// The token does not hold the key.
    NotOurs,
    Busy {
        time_left: Duration,
        /// An [`Event::Offer`] should come when the key is free.
        woken: bool,
    },
    /// The body of the record at the key.
    Record(Arc<[u8]>),
    /// The store may just have lost its data, and grants nothing for this long.
    Grace(Duration),
    Found(Box<Finding>),
    Keys(Vec<Key>, Option<Cursor>),
    Failed(Failure),
}

/// What is at a key, and the tokens that would remove it.
#[derive(Debug)]
pub(crate) struct Finding {
    pub(crate) status: Status,
    pub(crate) share: Share,
    pub(crate) tokens: Vec<Token>,
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) error: Error,
    /// Asking again soon may help.
    pub(crate) transient: bool,
    pub(crate) maybe_applied: bool,
}

impl Failure {
    /// A failure that left the store as it was.
    pub(crate) fn refused(error: Error) -> Self {
        Self {
            transient: error.kind() == ErrorKind::Unavailable,
            maybe_applied: false,
            error,
        }
    }

    /// A failure that may have come after the store did what was asked.
    pub(crate) fn in_doubt(error: Error) -> Self {
        Self {
            maybe_applied: true,
            ..Self::refused(error)
        }
    }

    /// A failure that the caller should hear of at once, whatever its kind.
    pub(crate) fn at_once(error: Error) -> Self {
        Self {
            transient: false,
            ..Self::refused(error)
        }
    }
}

impl Answer {
    pub(crate) fn key_in_use(message: impl Into<std::borrow::Cow<'static, str>>) -> Self {
        Self::Failed(Failure::refused(Error::new(ErrorKind::KeyInUse, message)))
    }

    /// The answer to an acquire that finds a record.
    pub(crate) fn found_record(body: Arc<[u8]>, for_record: bool) -> Self {
        if for_record {
            return Self::Record(body);
        }
        Self::key_in_use("the key holds an idempotency record, not a lock; use another key")
    }
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) id: Id,
    /// No later than the request left this process: any expiry that it set counts from after this.
    pub(crate) sent: Time,
    pub(crate) answer: Answer,
}

#[derive(Debug)]
pub(crate) enum Event {
    Replies(Vec<Reply>),
    /// The waiter should ask again or, if `handed`, holds the key until its place lapses.
    Offer {
        id: Id,
        handed: bool,
    },
    /// The store may have lost data: every lease needs a check.
    Reconnected,
}
