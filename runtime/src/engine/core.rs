//! The claims and their store as one state machine: no I/O, no clock, and no user's code.
//!
//! After any change, [`Core::settle`] must be called. It gives what is to be done once the core's
//! mutex is released, and leaves the bytes to send in the store's outbox.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures_channel::oneshot::Sender;
use smallvec::SmallVec;

use super::admin::{AdminRequests, AdminResult};
use super::claims::{Machine, Sleepers};
use crate::clock::Time;
use crate::key::unprefixed;
use crate::observe::Notice;
use crate::store::memory::Memory;
use crate::store::redis::RedisStore;
use crate::store::{Event, Id, NOBODY};

pub(crate) enum Store {
    Memory(Memory),
    Redis(Box<RedisStore>),
}

pub(crate) struct Limits {
    pub(crate) timeout: Duration,
    pub(crate) restart_grace: Duration,
    /// Logs show keys without the prefix.
    pub(crate) prefix_bytes: usize,
}

pub(super) struct Core {
    pub(super) machine: Machine,
    pub(super) admin: AdminRequests,
    pub(super) store: Store,
    prefix_bytes: usize,
    last_id: Id,
    events: Vec<Event>,
}

/// The effects that run other people's code: wakers and log subscribers.
#[derive(Default)]
pub(super) struct News {
    sleepers: SmallVec<Sleepers, 2>,
    results: Vec<(Sender<AdminResult>, AdminResult)>,
    pub(super) notices: Vec<Notice>,
}

impl Core {
    pub(super) fn new(store: Store, limits: &Limits) -> Self {
        Self {
            machine: Machine::new(limits.timeout, limits.restart_grace),
            admin: AdminRequests::new(limits.timeout),
            store,
            prefix_bytes: limits.prefix_bytes,
            last_id: NOBODY,
            events: Vec::new(),
        }
    }

    pub(super) fn next_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn redis(&mut self) -> Option<&mut RedisStore> {
        match &mut self.store {
            Store::Redis(redis) => Some(redis),
            Store::Memory(_) => None,
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Time) {
        self.redis()
            .into_iter()
            .for_each(|redis| redis.handle_timeout(now));
        self.machine.tick(now);
        self.admin.tick(now);
    }

    pub(super) fn next_tick(&self) -> Time {
        let own = self.machine.next_tick().min(self.admin.next_tick());
        match &self.store {
            Store::Redis(redis) => own.min(redis.next_tick()),
            Store::Memory(_) => own,
        }
    }

    /// Passes requests down and answers up, until neither side has more to say.
    pub(super) fn settle(&mut self, now: Time) -> News {
        loop {
            self.submit(now);
            if self.events.is_empty() {
                return self.news();
            }
            for event in self.events.drain(..) {
                match event {
                    Event::Reply(reply) if self.admin.has(reply.id) => self.admin.reply(reply, now),
                    event => self.machine.handle(event, now),
                }
            }
            self.events.shrink_to(1024);
        }
    }

    fn submit(&mut self, now: Time) {
        let effects = &mut self.machine.effects;
        let requests = effects
            .requests
            .drain(..)
            .chain(self.admin.to_send.drain(..));
        let watch = mem::take(&mut effects.watch);
        match &mut self.store {
            Store::Memory(memory) => {
                let replies = requests.map(|request| Event::Reply(memory.reply(&request, now)));
                self.events.extend(replies);
            }
            Store::Redis(redis) => {
                requests.for_each(|request| redis.submit(request, now));
                if watch {
                    redis.watch(now);
                }
                // What the claims make of the answers so far should leave in the same batch.
                if redis.out.events.is_empty() {
                    redis.advance(now);
                }
                mem::swap(&mut self.events, &mut redis.out.events);
            }
        }
        effects.requests.shrink_to(1024);
    }

    fn news(&mut self) -> News {
        let mut notices = self
            .redis()
            .map(|it| mem::take(&mut it.out.notices))
            .unwrap_or_default();
        let effects = &mut self.machine.effects;
        let shown = |key: &str| unprefixed(self.prefix_bytes, key).to_owned();
        for (key, loss) in mem::take(&mut effects.lost) {
            notices.push(Notice::Lost(shown(&key), loss.into()));
        }
        for key in mem::take(&mut effects.shortened) {
            notices.push(Notice::Shortened(shown(&key)));
        }
        News {
            sleepers: mem::take(&mut effects.sleepers),
            results: mem::take(&mut self.admin.results),
            notices,
        }
    }
}

impl News {
    /// A waker that panics must not keep the others from being called.
    pub(super) fn wake(self) {
        for sleepers in self.sleepers {
            _ = catch_unwind(AssertUnwindSafe(|| sleepers.wake()));
        }
        for (caller, result) in self.results {
            _ = catch_unwind(AssertUnwindSafe(|| _ = caller.send(result)));
        }
    }
}
