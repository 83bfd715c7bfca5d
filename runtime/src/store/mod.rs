//! What the engine asks of a store, and what a store answers.
//!
//! A store does no I/O and keeps no time. It answers each request exactly once, in bounded time, and
//! applies a release before a later acquire of the same key.

pub(crate) mod memory;
pub(crate) mod redis;
pub(crate) mod value;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use uuid::Uuid;

use crate::clock::Time;
use crate::key::Key;
use crate::{Error, ErrorKind, Health, Status};

/// Names one claim within an engine. Ids rise and are never used again.
pub(crate) type Id = u64;

/// For a request whose answer is not wanted.
pub(crate) const NOBODY: Id = 0;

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

impl Request {
    pub(crate) fn owner(&self) -> Option<&Arc<str>> {
        match &self.op {
            Op::Acquire { owner, .. } => owner.as_ref(),
            _ => None,
        }
    }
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
        /// Comes back in an [`Event::Offer`], to say which request's place the key came with.
        attempt: u32,
        owner: Option<Arc<str>>,
    },
    /// Takes the hold of the token `from` over, for `life`.
    Transfer {
        from: Token,
        life: Duration,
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
        /// It only frees a plain lock, and no request for the key follows until it is answered.
        is_unhurried: bool,
    },
    /// Puts a record in place of the token, or of nothing.
    Record {
        body: Bytes,
        window: Duration,
        /// It may be there already, so a large one is looked for before it is sent.
        in_doubt: bool,
    },
    /// Deletes the record that the token made.
    Forget,
    Inspect(Look),
    /// Lists some of the keys that start with the request's key.
    Scan(Cursor),
    /// Checks that the store can be reached, and is safe to use.
    Check {
        /// Also find out whether waiters can be woken.
        listen: bool,
    },
    /// Tells what is known of the deployment, without asking it.
    Describe,
}

/// What an inspection is after. A store may answer `Done` for a key that has something else.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Look {
    Any,
    WithQueue,
    Locks,
    Records,
}

impl Look {
    pub(crate) fn admits(self, status: &Status) -> bool {
        match self {
            Self::Any | Self::WithQueue => true,
            Self::Locks => matches!(status, Status::Held { .. }),
            Self::Records => matches!(status, Status::Done { .. }),
        }
    }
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
    Busy(Busy),
    /// The body of the record at the key.
    Record(Bytes),
    /// The store may just have lost its data, and grants nothing for this long.
    Grace(Duration),
    /// The store will never take a record of that size.
    TooLarge,
    Found(Box<Finding>),
    /// With a slot of each primary, if keys are spread over several.
    Described(Box<Health>, Vec<u16>),
    Keys(Vec<Key>, Option<Cursor>),
    Failed(Failure),
}

/// A key that is taken, and where that leaves the caller.
#[derive(Clone, Debug, Default)]
pub(crate) struct Busy {
    pub(crate) time_left: Duration,
    pub(crate) rival: Rival,
    /// At most this many waiters are ahead.
    pub(crate) ahead: u32,
    /// How long the place in the queue lasts, and a key that is handed to it. Zero unless an
    /// [`Event::Offer`] should come when the key is free.
    pub(crate) place_life: Duration,
}

/// Who has a key, as far as is known.
#[derive(Clone, Debug, Default)]
pub(crate) enum Rival {
    #[default]
    Unnamed,
    Owner(Arc<str>),
    /// A value that fnlock did not write.
    Stranger,
}

impl From<Option<Arc<str>>> for Rival {
    fn from(owner: Option<Arc<str>>) -> Self {
        owner.map_or(Self::Unnamed, Self::Owner)
    }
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
    pub(crate) fn found_record(body: Bytes, for_record: bool) -> Self {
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
    /// A time in which the key's server is known to have kept its data.
    pub(crate) intact: Range<Time>,
}

#[derive(Debug)]
pub(crate) enum Event {
    Reply(Reply),
    /// The waiter should ask again, or holds the key until the place of attempt `handed` lapses.
    Offer {
        id: Id,
        handed: Option<u32>,
    },
    /// From now on a release can wake a waiter, once it has asked again.
    Listening,
    /// The key has a large record, which is on its way.
    Fetching(Id),
    /// The store is well, but holds calls up for this long.
    Delay(Duration),
    /// The store may have lost data: every lease needs a check.
    Reconnected,
}
