//! The caller's view of a claim: where it stands, and a way to wait for that to change.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::clock::Time;
use crate::key::Key;
use crate::store::{Id, Share};
use crate::sync::locked;
use crate::{Error, ErrorKind};

pub(crate) struct Ticket {
    pub(crate) id: Id,
    pub(crate) key: Key,
    pub(crate) share: Share,
    /// For a nested call, the hold that it re-entered. Such a claim never reaches the store.
    pub(crate) outer: Option<Arc<Ticket>>,
    standing: Mutex<Standing>,
    changed: Notify,
}

#[derive(Debug)]
pub(crate) enum Standing {
    Waiting,
    Refused(Error),
    /// The key holds a record with this body.
    Recorded(Arc<[u8]>),
    Held {
        deadline: Time,
        fence: Fence,
    },
    Lost(Loss),
    Closing,
    Closed(Ending),
}

#[derive(Clone, Debug)]
pub(crate) enum Fence {
    Pending,
    Drawn(u64),
    Failed(Error),
}

/// How a hold ended.
#[derive(Clone, Debug)]
pub(crate) enum Ending {
    Clean,
    /// The lease was good to the end, but the store has yet to confirm the release or the record.
    Unconfirmed(Error),
    Lost(Loss),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    Expired,
    Taken,
    MaxHold,
    Released,
}

impl From<Loss> for Error {
    fn from(loss: Loss) -> Self {
        let message = match loss {
            Loss::Expired => {
                "the lock was lost: it could not be renewed in time, because Redis was out of \
                 reach or this process was paused; a longer `ttl` rides out longer faults"
            }
            Loss::Taken => {
                "the lock was lost: the key is gone or has another owner; it was released by \
                 force, or Redis lost its data"
            }
            Loss::MaxHold => "the lock was lost: it was held for `max_hold`",
            Loss::Released => "the lock was released before this use of it",
        };
        Self::new(ErrorKind::Lost, message)
    }
}

impl Ticket {
    pub(crate) fn new(id: Id, key: Key, share: Share, outer: Option<Arc<Self>>) -> Arc<Self> {
        let (standing, changed) = (Mutex::new(Standing::Waiting), Notify::new());
        Arc::new(Self {
            id,
            key,
            share,
            outer,
            standing,
            changed,
        })
    }

    /// This ticket and the holds around it, ending with the one that the store knows.
    pub(crate) fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |ticket| ticket.outer.as_deref())
    }

    pub(crate) fn root(&self) -> &Self {
        self.chain().last().unwrap_or(self)
    }

    /// Why the hold is over, if it is.
    ///
    /// A passed deadline is written down, under the mutex that a renewal also takes, so a lease
    /// that anyone has seen as lost never comes back.
    pub(crate) fn loss(&self, now: Time) -> Option<Loss> {
        locked(&self.standing).loss(now)
    }

    /// In the past, unless the key is held.
    pub(crate) fn deadline(&self) -> Time {
        self.update(|standing| match standing {
            Standing::Held { deadline, .. } => *deadline,
            _ => Time::ZERO,
        })
    }

    /// Why this hold, or one around it, is over.
    pub(crate) fn chain_loss(&self, now: Time) -> Option<Loss> {
        self.chain().find_map(|hold| hold.loss(now))
    }

    /// Waits until `ready` gives something.
    pub(crate) async fn until<T>(&self, mut ready: impl FnMut(&mut Standing) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(value) = self.update(&mut ready) {
                return value;
            }
            changed.await;
        }
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Standing) -> T) -> T {
        change(&mut locked(&self.standing))
    }

    /// Runs wakers, which are other people's code: never call it with the engine locked.
    pub(super) fn wake(&self) {
        self.changed.notify_waiters();
    }
}

impl Standing {
    pub(crate) fn loss(&mut self, now: Time) -> Option<Loss> {
        match *self {
            Self::Held { deadline, .. } if now < deadline => None,
            Self::Held { .. } => {
                *self = Self::Lost(Loss::Expired);
                Some(Loss::Expired)
            }
            Self::Lost(loss) | Self::Closed(Ending::Lost(loss)) => Some(loss),
            _ => Some(Loss::Released),
        }
    }
}
