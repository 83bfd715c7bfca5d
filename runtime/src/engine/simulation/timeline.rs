//! Virtual time, what is due when, and the one source of chance.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Duration;

use fastrand::Rng;

use super::network::Packet;
use crate::clock::Time;

#[derive(Debug)]
pub(super) enum Event {
    Wake(Waker),
    /// Arrives on the connection with this number.
    Packet(usize, Packet),
    /// The replica catches up, unless it is stalled.
    Replicate,
    /// A `WAIT` may have timed out.
    Unblock,
    Pause(usize),
    CutOff(usize),
    StallReplica,
    Crash,
}

pub(super) struct Timeline {
    pub(super) now: Time,
    pub(super) rng: Rng,
    /// Events of one instant keep their order.
    events: BTreeMap<(Time, u64), Event>,
    serial: u64,
}

impl Timeline {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            now: Time::ZERO + Duration::from_micros(1_800_000_000_000_000 + rng.u64(..1_000_000)),
            rng,
            events: BTreeMap::new(),
            serial: 0,
        }
    }

    pub(super) fn schedule(&mut self, at: Time, event: Event) {
        self.serial += 1;
        self.events.insert((at, self.serial), event);
    }

    pub(super) fn next_due(&self) -> Time {
        self.events.keys().next().map_or(Time::NEVER, |(at, _)| *at)
    }

    pub(super) fn pop_due(&mut self) -> Option<Event> {
        let first = self.events.first_entry()?;
        (first.key().0 <= self.now).then(|| first.remove())
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    pub(super) fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    /// One of these numbers of milliseconds.
    pub(super) fn millis(&mut self, choices: &[u64]) -> Duration {
        Duration::from_millis(self.pick(choices))
    }

    /// A time that is at most one of these numbers of milliseconds away.
    pub(super) fn within(&mut self, choices: &[u64]) -> Time {
        let most = self.pick(choices) * 1000;
        self.now + Duration::from_micros(self.rng.u64(..=most))
    }
}
