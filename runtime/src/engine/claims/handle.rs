//! The caller's view of a claim: where it stands, and a way to wait for that to change.

use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock, Mutex};
use std::task::{Poll, Waker};

use bytes::Bytes;
use smallvec::SmallVec;
use tokio::sync::Notify;

use crate::clock::Time;
use crate::key::Key;
use crate::store::{Id, Share};
use crate::sync::locked;
use crate::{Error, ErrorKind};

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

pub(crate) struct ClaimHandle {
    pub(crate) id: Id,
    pub(crate) key: Key,
    /// Keyed, since keys may come from strangers.
    pub(super) key_hash: u64,
    pub(crate) share: Share,
    /// For a nested call, the hold that it re-entered. Such a claim never reaches the store.
    pub(crate) outer: Option<Arc<ClaimHandle>>,
    state: Mutex<State>,
}

struct State {
    status: ClaimStatus,
    /// The call that opened the claim, waiting for its verdict or its end.
    owner: Option<Waker>,
    /// Whoever waits for a loss or a fence. Made on demand, since most holds have none.
    watchers: Option<Arc<Notify>>,
}

/// Those who wait on a handle that has changed. Waking them runs other people's code, so it is
/// never done with the engine locked.
pub(crate) struct Sleepers(Option<Waker>, Option<Arc<Notify>>);

impl Sleepers {
    pub(crate) fn wake(self) {
        self.0.into_iter().for_each(Waker::wake);
        self.1.iter().for_each(|watchers| watchers.notify_waiters());
    }
}

#[derive(Debug)]
pub(crate) enum ClaimStatus {
    Waiting,
    Refused(Error),
    /// The key holds a record with this body.
    Recorded(Bytes),
    Held {
        deadline: Time,
        fence: Fence,
    },
    Lost(Loss),
    Closing,
    Closed(CloseResult),
}

#[derive(Clone, Debug)]
pub(crate) enum Fence {
    Pending,
    Drawn(u64),
    Failed(Error),
}

/// How a hold ended.
#[derive(Clone, Debug)]
pub(crate) enum CloseResult {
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

impl ClaimHandle {
    pub(crate) fn new(id: Id, key: Key, share: Share, outer: Option<Arc<Self>>) -> Arc<Self> {
        let state = Mutex::new(State {
            status: ClaimStatus::Waiting,
            owner: None,
            watchers: None,
        });
        Arc::new(Self {
            id,
            key_hash: HASHER.hash_one(&key),
            key,
            share,
            outer,
            state,
        })
    }

    /// This handle and the holds around it, result with the one that the store knows.
    pub(crate) fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |handle| handle.outer.as_deref())
    }

    pub(crate) fn root(&self) -> &Self {
        self.chain().last().unwrap_or(self)
    }

    /// Why the hold is over, if it is.
    ///
    /// A passed deadline is written down, under the mutex that a renewal also takes, so a lease
    /// that anyone has seen as lost never comes back.
    pub(crate) fn loss(&self, now: Time) -> Option<Loss> {
        self.update(|status| status.loss(now))
    }

    /// In the past, unless the key is held.
    pub(crate) fn deadline(&self) -> Time {
        self.update(|status| match status {
            ClaimStatus::Held { deadline, .. } => *deadline,
            _ => Time::ZERO,
        })
    }

    /// Why this hold, or one around it, is over.
    pub(crate) fn chain_loss(&self, now: Time) -> Option<Loss> {
        self.chain().find_map(|hold| hold.loss(now))
    }

    /// Waits until `ready` gives something. Only for the call that opened the claim.
    pub(crate) fn until<T>(
        &self,
        ready: impl Fn(&ClaimStatus) -> Option<T>,
    ) -> impl Future<Output = T> {
        poll_fn(move |cx| {
            let mut state = locked(&self.state);
            if let Some(value) = ready(&state.status) {
                return Poll::Ready(value);
            }
            let replaced = state.owner.replace(cx.waker().clone());
            drop(state);
            drop(replaced);
            Poll::Pending
        })
    }

    /// Like `until`, for any number of tasks at once.
    pub(crate) async fn watch<T>(&self, mut ready: impl FnMut(&mut ClaimStatus) -> Option<T>) -> T {
        let watchers = locked(&self.state).watchers.get_or_insert_default().clone();
        loop {
            let changed = watchers.notified();
            if let Some(value) = self.update(&mut ready) {
                return value;
            }
            changed.await;
        }
    }

    /// Changes the status in a way that nobody waits for.
    pub(in crate::engine) fn update<T>(&self, change: impl FnOnce(&mut ClaimStatus) -> T) -> T {
        change(&mut locked(&self.state).status)
    }

    pub(super) fn announce(
        &self,
        change: impl FnOnce(&mut ClaimStatus),
        sleepers: &mut SmallVec<Sleepers, 2>,
    ) {
        let state = &mut *locked(&self.state);
        change(&mut state.status);
        if state.owner.is_some() || state.watchers.is_some() {
            sleepers.push(Sleepers(state.owner.take(), state.watchers.clone()));
        }
    }
}

impl ClaimStatus {
    pub(crate) fn loss(&mut self, now: Time) -> Option<Loss> {
        match *self {
            Self::Held { deadline, .. } if now < deadline => None,
            Self::Held { .. } => {
                *self = Self::Lost(Loss::Expired);
                Some(Loss::Expired)
            }
            Self::Lost(loss) | Self::Closed(CloseResult::Lost(loss)) => Some(loss),
            _ => Some(Loss::Released),
        }
    }
}
