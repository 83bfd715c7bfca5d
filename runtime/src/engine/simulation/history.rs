//! What the callers have seen, and the promises that it must keep.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::keyspace::Keyspace;
use super::queue;
use super::world::GRACE;
use crate::clock::Time;
use crate::engine::{ClaimHandle, ClaimStatus, CloseAction, CloseResult};
use crate::key::Key;
use crate::store::{Share, Token};

/// Longer than any run.
pub(super) const WINDOW: Duration = Duration::from_secs(3600);

/// How long a free key may be waited for: until a dead waiter's place lapses, and a heartbeat more.
const LONGEST_IDLE: Duration = Duration::from_secs(2);

/// How often each kind of thing has happened.
pub(super) type Tally = BTreeMap<&'static str, usize>;

/// One call's time under one key.
pub(super) struct Body {
    pub(super) client: usize,
    pub(super) handle: Arc<ClaimHandle>,
    pub(super) token: Token,
    pub(super) asked: Time,
    pub(super) began: Time,
    pub(super) min_hold: Duration,
    /// When a nested call's `min_hold` ends.
    pub(super) keep_until: Time,
    pub(super) fence: Option<u64>,
    pub(super) end: Option<(Time, CloseAction)>,
    pub(super) result: Option<CloseResult>,
}

/// A claim that has no verdict yet.
pub(super) struct Waiter {
    pub(super) client: usize,
    pub(super) handle: Arc<ClaimHandle>,
    pub(super) token: Token,
    /// When its key was last seen taken.
    pub(super) taken_at: Time,
}

#[derive(Default)]
pub(super) struct History {
    pub(super) tally: Tally,
    /// In the order in which they began.
    pub(super) bodies: Vec<Body>,
    pub(super) waiters: Vec<Waiter>,
    resumed: BTreeSet<Token>,
    crashed_at: Option<Time>,
    /// The tokens that a restart has wiped out, if there was one.
    forgotten: Option<BTreeSet<Token>>,
}

impl Body {
    fn outer(&self) -> Option<*const ClaimHandle> {
        self.handle.outer.as_ref().map(Arc::as_ptr)
    }

    fn is_beside(&self, other: &Self) -> bool {
        self.handle.key == other.handle.key && self.outer() == other.outer()
    }

    fn excludes(&self, other: &Self) -> bool {
        let shares = [self.handle.share, other.handle.share];
        !std::ptr::eq(self, other) && self.is_beside(other) && shares.contains(&Share::EXCLUSIVE)
    }

    fn ended(&self) -> Time {
        self.end.as_ref().map_or(Time::NEVER, |(at, _)| *at)
    }

    fn is_clean(&self) -> bool {
        matches!(self.result, Some(CloseResult::Clean))
    }

    fn record(&self) -> Option<&Bytes> {
        match &self.end {
            Some((_, CloseAction::Record { body, .. })) => Some(body),
            _ => None,
        }
    }

    fn has_confirmed_record(&self) -> bool {
        self.is_clean() && self.record().is_some()
    }

    /// Whether its caller was told that it had the key to itself. A run that has lost its lock is
    /// still recorded if no other has the key, so a confirmed record does not say that.
    fn has_succeeded(&self) -> bool {
        matches!(
            self.result,
            Some(CloseResult::Clean | CloseResult::Unconfirmed(_))
        ) && !self.has_confirmed_record()
    }
}

impl History {
    pub(super) fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub(super) fn note_crash(&mut self, wiped: Option<&Keyspace>, now: Time) {
        self.crashed_at = Some(now);
        self.forgotten = wiped.map(|it| it.all_holds().map(|(token, _)| token).collect());
    }

    /// The clients that have been granted a key, and have yet to hear of it.
    pub(super) fn grantees(&self, keyspace: &Keyspace) -> impl Iterator<Item = usize> {
        let has_key = |it: &&Waiter| {
            keyspace
                .holds(&it.handle.key)
                .iter()
                .any(|hold| hold.0 == it.token)
        };
        self.waiters
            .iter()
            .filter(has_key)
            .map(|waiter| waiter.client)
    }

    fn is_forgotten(&self, body: &Body) -> bool {
        self.forgotten
            .as_ref()
            .is_some_and(|it| it.contains(&body.token))
    }

    fn has_crashed_since(&self, time: Time) -> bool {
        self.crashed_at >= Some(time)
    }

    pub(super) fn has_restarted_since(&self, time: Time) -> bool {
        self.forgotten.is_some() && self.has_crashed_since(time)
    }

    /// Gives the body's number.
    pub(super) fn begin(&mut self, new: Body) -> usize {
        let key = &new.handle.key;
        let is_in_grace = self.has_restarted_since(new.began - GRACE) && !self.is_forgotten(&new);
        assert!(
            !is_in_grace || new.outer().is_some(),
            "{key} is granted in the grace"
        );
        let rivals = self.bodies.iter().filter(|old| old.excludes(&new));
        for old in rivals.filter(|_| new.outer().is_none() && !self.is_forgotten(&new)) {
            let is_done = old.has_confirmed_record() && !self.has_restarted_since(old.ended());
            assert!(!is_done, "the confirmed run of {key} is repeated");
            // The first request covers `min_hold` from when it was sent, and the release all of it.
            let kept_until = match () {
                () if self.has_restarted_since(old.asked) => Time::ZERO,
                // The key is kept for whoever resumes it.
                () if matches!(old.end, Some((_, CloseAction::HandOver { .. }))) => Time::ZERO,
                () if old.is_clean() && !self.has_crashed_since(old.asked) => {
                    old.keep_until.max(old.began + old.min_hold)
                }
                () => old.asked + old.min_hold,
            };
            assert!(new.began >= kept_until, "`min_hold` is cut short on {key}");
        }
        self.bodies.push(new);
        self.bodies.len() - 1
    }

    pub(super) fn note_result(&mut self, number: usize, result: CloseResult) {
        self.count(match result {
            CloseResult::Clean => "clean",
            CloseResult::Unconfirmed(_) => "unconfirmed",
            CloseResult::Lost(_) => "lost",
        });
        self.bodies[number].result = Some(result);
        let (body, mut overlaps) = (&self.bodies[number], false);
        let key = &body.handle.key;
        let may_have_rival =
            self.is_forgotten(body) && !self.has_crashed_since(body.ended() - GRACE);
        assert!(
            !(may_have_rival && body.has_succeeded()),
            "a body on {key} outlasts the grace without its key, and succeeds"
        );
        for other in self
            .bodies
            .iter()
            .filter(|it| it.excludes(body) && it.outer().is_none())
        {
            if body.has_confirmed_record() && other.has_confirmed_record() {
                let first = body.ended().min(other.ended());
                assert!(
                    self.has_restarted_since(first),
                    "two records of {key} are confirmed"
                );
            }
            if body.began < other.ended() && other.began < body.ended() {
                let both = body.has_succeeded() && other.has_succeeded();
                assert!(!both, "overlapping bodies on {key} both succeed");
                overlaps = true;
            }
        }
        if overlaps {
            self.count("overlap");
        }
    }

    pub(super) fn note_fence(&mut self, number: usize, fence: u64) {
        self.count("fence");
        self.bodies[number].fence = Some(fence);
        let body = &self.bodies[number];
        for (index, other) in self.bodies.iter().enumerate() {
            if let Some(theirs) = other.fence.filter(|_| other.excludes(body)) {
                let rises = theirs.cmp(&fence) == index.cmp(&number);
                assert!(rises, "the fence of {} does not rise", body.handle.key);
            }
        }
    }

    pub(super) fn note_replay(&mut self, key: &Key, record: &Bytes) {
        self.count("replay");
        let made = |body: &Body| body.handle.key == *key && body.record() == Some(record);
        assert!(
            self.bodies.iter().any(made),
            "no run of {key} made this record"
        );
    }

    pub(super) fn note_resume(&mut self, token: Token) {
        self.count("resumed");
        assert!(
            self.resumed.insert(token),
            "a handed-over token works twice"
        );
    }

    /// Every lease that would say it is held has room, and ends before its key or its outer lease.
    pub(super) fn check_leases(&mut self, keyspace: &Keyspace, now: Time) {
        // A caller that never heard of its grant asks again with the same token.
        if let Some(forgotten) = &mut self.forgotten {
            for (token, _) in keyspace.all_holds() {
                forgotten.remove(&token);
            }
        }
        let is_held = |it: &&Body| it.end.is_none() && it.handle.chain_loss(now).is_none();
        let held: Vec<_> = self.bodies.iter().filter(is_held).collect();
        let counted = || held.iter().filter(|body| !self.is_forgotten(body));
        for (index, body) in counted().enumerate() {
            let ClaimHandle { key, share, .. } = &*body.handle;
            let earlier = || counted().take(index).filter(|it| it.is_beside(body));
            let fits = earlier().all(|it| it.handle.share.has_room(earlier().count(), *share));
            assert!(fits, "too many holders of {key}");
            if let Some(outer) = &body.handle.outer {
                let is_inside = held.iter().any(|it| Arc::ptr_eq(&it.handle, outer));
                assert!(is_inside, "a nested claim outlives the outer one on {key}");
            } else {
                let covers =
                    |&(token, until): &_| token == body.token && until >= body.handle.deadline();
                assert!(
                    keyspace.holds(key).iter().any(covers),
                    "a lease outlives {key}: {}",
                    body.token.simple()
                );
            }
        }
    }

    pub(super) fn check_waiters(&mut self, keyspace: &Keyspace, is_calm: bool, now: Time) {
        self.waiters.retain_mut(
            |Waiter {
                 handle, taken_at, ..
             }| {
                let key = &*handle.key;
                if !is_calm || keyspace.entries.contains_key(key) {
                    *taken_at = now;
                }
                assert!(
                    now - *taken_at < LONGEST_IDLE,
                    "a waiter is stranded though {key} is free"
                );
                handle.update(|status| matches!(status, ClaimStatus::Waiting))
            },
        );
    }

    /// Once all calls have ended, the store has only the holds that they meant to leave.
    pub(super) fn check_leftovers(&self, keyspace: &Keyspace, now: Time) {
        let is_left = |token, body: &Body| match body.end {
            Some((_, CloseAction::HandOver { to, .. })) if to == token => true,
            Some((_, CloseAction::Abandon)) => body.token == token,
            _ => body.token == token && (!body.min_hold.is_zero() || body.keep_until > Time::ZERO),
        };
        for key in keyspace.entries.keys() {
            if queue::is_queue(key) {
                let waiters = queue::check(keyspace.hash(key).ok().unwrap());
                assert_eq!(waiters, 0, "waiters are left behind in {key}");
                continue;
            }
            for (token, until) in keyspace.holds(key) {
                let is_meant = self.bodies.iter().any(|body| is_left(token, body));
                assert!(is_meant || until <= now, "{key} is left behind");
            }
        }
    }
}
