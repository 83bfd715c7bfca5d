//! The queue for each key inside this process: who may go to the store, and who must wait.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::handle::ClaimHandle;
use super::terms::Terms;
use crate::Error;
use crate::key::Key;
use crate::store::{Id, Share};

/// Readers and permit holders ask the store side by side. This bounds how many of them can land
/// in its queue at once.
const MAX_ASKING: u32 = 512;

/// What a claim means to the others on its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Seat {
    Outside,
    Waiting,
    /// Out of `wait`: to be refused as soon as the key is known to be taken. Until then the claim
    /// ahead may still fail, and `Busy` would be a lie.
    Impatient,
    /// Dealing with the store, with no verdict.
    Asking,
    /// Told by the store that the key is taken.
    Blocked,
    Holding,
}

impl Seat {
    fn is_waiting(self) -> bool {
        matches!(self, Self::Waiting | Self::Impatient)
    }
}

/// What the line has decided for a claim.
pub(super) enum Call {
    Admit { waited: bool },
    Refuse(Error),
}

/// Handles are equal if they are in one line. Calls nested in one hold have a line of their own,
/// so that they exclude each other.
impl PartialEq for ClaimHandle {
    fn eq(&self, other: &Self) -> bool {
        let within = |handle: &Self| handle.outer.as_ref().map(|outer| outer.id);
        std::ptr::eq(self, other) || (self.key == other.key && within(self) == within(other))
    }
}

impl Eq for ClaimHandle {}

impl Hash for ClaimHandle {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.key_hash);
    }
}

/// Gives the memory of a burst back.
pub(super) fn shrink_if_sparse<K: Eq + Hash, V>(map: &mut FxHashMap<K, V>) {
    if map.capacity() > 4096 && map.len() < map.capacity() / 16 {
        map.shrink_to(map.len() * 2);
    }
}

struct Line {
    share: Share,
    ttl_millis: u32,
    asking: u32,
    blocked: u32,
    holding: u32,
    /// Boxed, since most keys never have a waiter.
    waiters: Option<Box<Waiters>>,
}

#[derive(Default)]
struct Waiters {
    all: BTreeMap<Id, Share>,
    impatient: BTreeSet<Id>,
}

/// Each line is filed under the handle that opened it, which takes less room than a key of its own.
#[derive(Default)]
pub(super) struct Lines {
    by_handle: FxHashMap<Arc<ClaimHandle>, Line>,
    /// In all lines together. While it is zero, a release need not look for an heir.
    waiting: usize,
}

impl Lines {
    /// Seats a new claim as `Asking` if it can go straight to the store, or else as `Waiting`.
    pub(super) fn enter(
        &mut self,
        handle: &Arc<ClaimHandle>,
        terms: &Terms,
    ) -> Result<Seat, Error> {
        let line = self.by_handle.entry(handle.clone()).or_insert(Line {
            share: terms.share,
            ttl_millis: 0,
            asking: 0,
            blocked: 0,
            holding: 0,
            waiters: None,
        });
        if let Some(error) = line
            .share
            .mismatch(terms.share)
            .filter(|_| line.holding > 0)
        {
            return Err(error);
        }
        let free = line.waiters.is_none() && line.admits(terms.share);
        let seat = if free { Seat::Asking } else { Seat::Waiting };
        line.sit(handle.id, terms, seat);
        self.waiting += usize::from(seat.is_waiting());
        Ok(seat)
    }

    /// Moves a claim, and gives the next decision on its line, if one is due. Carrying that out
    /// moves another claim, and so on until the line is at rest.
    pub(super) fn reseat(
        &mut self,
        handle: &ClaimHandle,
        terms: &Terms,
        from: Seat,
        to: Seat,
    ) -> Option<(Id, Call)> {
        let line = self.by_handle.get_mut(handle)?;
        self.waiting = self.waiting + usize::from(to.is_waiting()) - usize::from(from.is_waiting());
        line.stand(handle.id, from);
        line.sit(handle.id, terms, to);
        if line.waiters.is_some() || line.inside() > 0 {
            return line.next_call();
        }
        self.by_handle.remove(handle);
        shrink_if_sparse(&mut self.by_handle);
        None
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.waiting > 0
    }

    pub(super) fn first_waiter(&self, handle: &ClaimHandle) -> Option<Id> {
        if !self.has_waiters() {
            return None;
        }
        let waiters = self.by_handle.get(handle)?.waiters.as_ref()?;
        waiters.all.keys().next().copied()
    }

    pub(super) fn impatient(&self, handle: &ClaimHandle) -> Vec<Id> {
        let waiters = self
            .by_handle
            .get(handle)
            .and_then(|line| line.waiters.as_ref());
        waiters.map_or_else(Vec::new, |waiters| {
            waiters.impatient.iter().copied().collect()
        })
    }

    pub(super) fn waiters(&self, key: &Key) -> usize {
        let line = self
            .by_handle
            .get(&ClaimHandle::new(0, key.clone(), Share::EXCLUSIVE, None));
        let waiters = line.and_then(|line| line.waiters.as_ref());
        waiters.map_or(0, |waiters| waiters.all.len())
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.by_handle.is_empty() && self.waiting == 0
    }
}

impl Line {
    fn inside(&self) -> u32 {
        self.asking + self.blocked + self.holding
    }

    fn admits(&self, share: Share) -> bool {
        self.blocked == 0
            && self.asking < MAX_ASKING
            && self.share.has_room(self.inside() as usize, share)
    }

    fn next_call(&self) -> Option<(Id, Call)> {
        let waiters = self.waiters.as_ref()?;
        let (&first, &share) = waiters.all.first_key_value()?;
        if self.admits(share) {
            return Some((
                first,
                Call::Admit {
                    waited: self.share == Share::EXCLUSIVE,
                },
            ));
        }
        let full = !self.share.has_room(self.holding as usize, share);
        let id = *waiters
            .impatient
            .first()
            .filter(|_| full || self.blocked > 0)?;
        let busy = || Error::busy(Duration::from_millis(self.ttl_millis.into()));
        let error = self
            .share
            .mismatch(*waiters.all.get(&id)?)
            .unwrap_or_else(busy);
        Some((id, Call::Refuse(error)))
    }

    fn count(&mut self, seat: Seat) -> Option<&mut u32> {
        match seat {
            Seat::Asking => Some(&mut self.asking),
            Seat::Blocked => Some(&mut self.blocked),
            Seat::Holding => Some(&mut self.holding),
            Seat::Outside | Seat::Waiting | Seat::Impatient => None,
        }
    }

    fn sit(&mut self, id: Id, terms: &Terms, seat: Seat) {
        if let Some(count) = self.count(seat) {
            *count += 1;
            self.share = terms.share;
            self.ttl_millis = terms
                .life(Duration::ZERO)
                .as_millis()
                .try_into()
                .unwrap_or(u32::MAX);
        } else if seat.is_waiting() {
            let waiters = self.waiters.get_or_insert_default();
            waiters.all.insert(id, terms.share);
            if seat == Seat::Impatient {
                waiters.impatient.insert(id);
            }
        }
    }

    fn stand(&mut self, id: Id, seat: Seat) {
        if let Some(count) = self.count(seat) {
            *count -= 1;
        } else if let Some(waiters) = &mut self.waiters {
            waiters.all.remove(&id);
            waiters.impatient.remove(&id);
            if waiters.all.is_empty() {
                self.waiters = None;
            }
        }
    }
}
