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
use crate::store::{Busy, Id, Share};

/// Readers and permit holders ask the store side by side. This bounds how many of them can land
/// in its queue at once.
const MAX_ASKING: u32 = 512;

/// What a claim means to the others on its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum QueueRole {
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

impl QueueRole {
    fn is_waiting(self) -> bool {
        matches!(self, Self::Waiting | Self::Impatient)
    }
}

/// What the queue has decided for a claim.
pub(super) enum Decision {
    Admit {
        waited: bool,
        /// Set if the claim ahead gave up on the store.
        outage: Option<Error>,
    },
    Mismatch(Error),
    Busy(Busy),
}

/// Handles are equal if they are in one queue. Calls nested in one hold have a queue of their own,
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

struct LocalQueue {
    /// Those of the latest claim to be admitted.
    terms: Arc<Terms>,
    outage: Option<Error>,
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

/// Each queue is filed under the handle that opened it, which takes less room than a key of its own.
#[derive(Default)]
pub(super) struct LocalQueues {
    by_handle: FxHashMap<Arc<ClaimHandle>, LocalQueue>,
    /// In all queues together. While it is zero, a release need not look for an heir.
    waiting: usize,
}

impl LocalQueues {
    /// Enters a new claim as `Asking` if it can go straight to the store, or else as `Waiting`.
    pub(super) fn enter(
        &mut self,
        handle: &Arc<ClaimHandle>,
        terms: &Arc<Terms>,
    ) -> Result<QueueRole, Error> {
        let queue = self
            .by_handle
            .entry(handle.clone())
            .or_insert_with(|| LocalQueue {
                terms: terms.clone(),
                outage: None,
                asking: 0,
                blocked: 0,
                holding: 0,
                waiters: None,
            });
        if let Some(error) = queue
            .terms
            .share
            .mismatch(terms.share)
            .filter(|_| queue.holding > 0 && terms.resumes.is_none())
        {
            return Err(error);
        }
        // Those who wait here are waiting for the very hold that a resumed claim takes over.
        let free =
            terms.resumes.is_some() || (queue.waiters.is_none() && queue.admits(terms.share));
        let role = if free {
            QueueRole::Asking
        } else {
            QueueRole::Waiting
        };
        queue.add(handle.id, terms, role);
        self.waiting += usize::from(role.is_waiting());
        Ok(role)
    }

    /// Moves a claim, and gives the next decision on its queue, if one is due. Carrying that out
    /// moves another claim, and so on until the queue is at rest.
    pub(super) fn change_role(
        &mut self,
        handle: &ClaimHandle,
        terms: &Arc<Terms>,
        (from, to): (QueueRole, QueueRole),
        outage: Option<Error>,
    ) -> Option<(Id, Decision)> {
        let queue = self.by_handle.get_mut(handle)?;
        if outage.is_some() || matches!(to, QueueRole::Blocked | QueueRole::Holding) {
            queue.outage = outage;
        }
        self.waiting = self.waiting + usize::from(to.is_waiting()) - usize::from(from.is_waiting());
        queue.remove(handle.id, from);
        queue.add(handle.id, terms, to);
        if queue.waiters.is_some() || queue.inside() > 0 {
            return queue.next_decision();
        }
        self.by_handle.remove(handle);
        shrink_if_sparse(&mut self.by_handle);
        None
    }

    pub(super) fn first_waiter(&self, handle: &ClaimHandle) -> Option<Id> {
        if self.waiting == 0 {
            return None;
        }
        let waiters = self.by_handle.get(handle)?.waiters.as_ref()?;
        waiters.all.keys().next().copied()
    }

    pub(super) fn impatient(&self, handle: &ClaimHandle) -> Vec<Id> {
        let waiters = self
            .by_handle
            .get(handle)
            .and_then(|queue| queue.waiters.as_ref());
        waiters.map_or_else(Vec::new, |waiters| {
            waiters.impatient.iter().copied().collect()
        })
    }

    pub(super) fn waiters(&self, key: &Key) -> usize {
        let queue = self
            .by_handle
            .get(&ClaimHandle::new(0, key.clone(), Share::EXCLUSIVE, None));
        let waiters = queue.and_then(|queue| queue.waiters.as_ref());
        waiters.map_or(0, |waiters| waiters.all.len())
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.by_handle.is_empty() && self.waiting == 0
    }
}

impl LocalQueue {
    fn inside(&self) -> u32 {
        self.asking + self.blocked + self.holding
    }

    fn admits(&self, share: Share) -> bool {
        self.blocked == 0
            && self.asking < MAX_ASKING
            && self.terms.share.has_room(self.inside() as usize, share)
    }

    fn next_decision(&self) -> Option<(Id, Decision)> {
        let waiters = self.waiters.as_ref()?;
        let (&first, &share) = waiters.all.first_key_value()?;
        if self.admits(share) {
            return Some((
                first,
                Decision::Admit {
                    waited: self.terms.share == Share::EXCLUSIVE,
                    outage: self.outage.clone(),
                },
            ));
        }
        let full = !self.terms.share.has_room(self.holding as usize, share);
        let id = *waiters
            .impatient
            .first()
            .filter(|_| full || self.blocked > 0)?;
        let busy = || {
            Decision::Busy(Busy {
                time_left: self.terms.life(Duration::ZERO),
                rival: self.terms.owner.clone().filter(|_| self.holding > 0).into(),
                ..Busy::default()
            })
        };
        let mismatch = self.terms.share.mismatch(*waiters.all.get(&id)?);
        Some((id, mismatch.map_or_else(busy, Decision::Mismatch)))
    }

    fn count(&mut self, role: QueueRole) -> Option<&mut u32> {
        match role {
            QueueRole::Asking => Some(&mut self.asking),
            QueueRole::Blocked => Some(&mut self.blocked),
            QueueRole::Holding => Some(&mut self.holding),
            QueueRole::Outside | QueueRole::Waiting | QueueRole::Impatient => None,
        }
    }

    fn add(&mut self, id: Id, terms: &Arc<Terms>, role: QueueRole) {
        if let Some(count) = self.count(role) {
            *count += 1;
            // A token may be stale, so its terms say nothing of the key until it holds.
            let is_admitted = terms.resumes.is_none() || role == QueueRole::Holding;
            if is_admitted && !Arc::ptr_eq(&self.terms, terms) {
                self.terms = terms.clone();
            }
        } else if role.is_waiting() {
            let waiters = self.waiters.get_or_insert_default();
            waiters.all.insert(id, terms.share);
            if role == QueueRole::Impatient {
                waiters.impatient.insert(id);
            }
        }
    }

    fn remove(&mut self, id: Id, role: QueueRole) {
        if let Some(count) = self.count(role) {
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
