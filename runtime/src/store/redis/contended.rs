//! A short memory of the keys that were found taken.
//!
//! A plain `SET NX` cannot see the queue. For these keys the script goes first, which saves a
//! round trip, and keeps a caller that tries again and again from slipping in ahead of waiters.

use std::hash::BuildHasher;
use std::time::Duration;

use crate::clock::Time;

const SLOTS: usize = 256;
const REMEMBER: Duration = Duration::from_secs(1);

/// Keyed, since keys may come from strangers. The simulation needs the same collisions every time.
#[cfg(not(test))]
type Hasher = std::hash::RandomState;
#[cfg(test)]
type Hasher = std::hash::BuildHasherDefault<std::hash::DefaultHasher>;

/// Of fixed size: a new key may push an old one out.
pub(super) struct ContendedKeys {
    hasher: Hasher,
    seen: Box<[(u64, Time); SLOTS]>,
    any_until: Time,
}

impl ContendedKeys {
    pub(super) fn new() -> Self {
        Self {
            hasher: Hasher::default(),
            seen: Box::new([(0, Time::ZERO); SLOTS]),
            any_until: Time::ZERO,
        }
    }

    pub(super) fn insert(&mut self, key: &str, now: Time) {
        let hash = self.hasher.hash_one(key);
        self.any_until = now + REMEMBER;
        self.seen[hash as usize % SLOTS] = (hash, self.any_until);
    }

    pub(super) fn contains(&self, key: &str, now: Time) -> bool {
        now < self.any_until && {
            let hash = self.hasher.hash_one(key);
            let (seen, until) = self.seen[hash as usize % SLOTS];
            seen == hash && now < until
        }
    }
}
