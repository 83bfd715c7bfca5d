//! Seeded runs of several state machines against one store, over a network that delays, loses and
//! repeats messages, with callers that time out, cancel and are paused.

mod model;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use self::model::Model;
use super::machine::Machine;
use super::{ClaimHandle, ClaimStatus, CloseAction, Terms};
use crate::clock::Time;
use crate::key::Key;
use crate::store::{Answer, Failure, Id, Reply, Request, Share, Token};
use crate::{Error, ErrorKind};

const CLIENTS: usize = 3;
const CALLS: usize = 60;
const TIMEOUT: Duration = Duration::from_millis(2500);
const ATTEMPT: Duration = Duration::from_millis(833);
const KEYS: [&str; 3] = ["plain", "permits", "readers"];

enum Event {
    Call,
    End(Id),
    /// Reaches the store. With a send time, its answer gets back.
    Request(Request, Option<Time>),
    Reply(Reply),
    Offer(Id),
    Pause,
}

struct Call {
    client: usize,
    handle: Arc<ClaimHandle>,
    waits_for_ever: bool,
    granted: bool,
}

struct World {
    rng: Rng,
    seed: u64,
    now: Time,
    /// Faults stop then.
    calm_from: Time,
    machines: Vec<Machine>,
    paused_until: [Time; CLIENTS],
    /// A healthy connection delivers in order.
    last_arrival: [Time; CLIENTS],
    store: Model,
    events: BTreeMap<(Time, u64), (usize, Event)>,
    calls: BTreeMap<Id, Call>,
    serial: u64,
    grants: usize,
}

impl World {
    fn new(seed: u64, faulty: bool) -> Self {
        let mut world = Self {
            rng: Rng::with_seed(seed),
            seed,
            now: Time::ZERO + Duration::from_secs(1000),
            calm_from: Time::ZERO,
            machines: (0..CLIENTS).map(|_| Machine::new(TIMEOUT)).collect(),
            paused_until: [Time::ZERO; CLIENTS],
            last_arrival: [Time::ZERO; CLIENTS],
            store: Model::default(),
            events: BTreeMap::new(),
            calls: BTreeMap::new(),
            serial: 0,
            grants: 0,
        };
        // Some runs are a burst on hot keys, and some a trickle.
        let span = world.pick(&[5, 200, 5000]);
        for _ in 0..CALLS {
            let (client, at) = (world.rng.usize(..CLIENTS), world.within(span));
            world.schedule(at, client, Event::Call);
        }
        if faulty {
            world.calm_from = world.now + Duration::from_secs(10);
            for client in 0..CLIENTS {
                let at = world.within(span);
                world.schedule(at, client, Event::Pause);
            }
        }
        world
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// A time in the next `millis` milliseconds.
    fn within(&mut self, millis: u64) -> Time {
        self.now + Duration::from_micros(self.rng.u64(..=millis * 1000))
    }

    fn fault(&mut self) -> bool {
        self.now < self.calm_from && self.rng.u8(..12) == 0
    }

    fn schedule(&mut self, at: Time, client: usize, event: Event) {
        self.serial += 1;
        self.events.insert((at, self.serial), (client, event));
    }

    fn run(&mut self) {
        let end = self.now + Duration::from_secs(300);
        loop {
            let ticks = (0..CLIENTS).map(|client| {
                self.machines[client]
                    .next_tick()
                    .max(self.paused_until[client])
            });
            let next_event = self.events.keys().next().map_or(Time::NEVER, |(at, _)| *at);
            let next = ticks.fold(next_event, Time::min);
            if next == Time::NEVER {
                break;
            }
            assert!(next < end, "seed {}: a waiter is stranded", self.seed);
            self.now = self.now.max(next);
            self.check_holders();
            if next == next_event {
                let (_, (client, event)) = self.events.pop_first().unwrap();
                self.happen(client, event);
            }
            for client in 0..CLIENTS {
                if self.now >= self.paused_until[client] {
                    self.machines[client].tick(self.now);
                    self.carry_out(client);
                }
            }
            self.check_holders();
        }
        assert!(
            self.calls.is_empty(),
            "seed {}: a call never ended",
            self.seed
        );
        assert!(
            self.machines.iter().all(Machine::has_nothing_left),
            "seed {}",
            self.seed
        );
    }

    fn happen(&mut self, client: usize, event: Event) {
        let now = self.now;
        match event {
            Event::Request(request, sent) => self.serve(client, &request, sent),
            event if now < self.paused_until[client] => {
                self.schedule(self.paused_until[client], client, event)
            }
            Event::Call => self.call(client),
            Event::End(id) => {
                if let Some(call) = self.calls.remove(&id) {
                    self.machines[client].close(&call.handle, CloseAction::Release, now);
                }
            }
            Event::Reply(reply) => self.machines[client].reply(reply, now),
            Event::Offer(id) => self.machines[client].offer(id, true, now),
            Event::Pause => {
                let length = self.pick(&[0, 100, 3000]);
                self.paused_until[client] = self.within(length);
            }
        }
    }

    fn call(&mut self, client: usize) {
        let key = self.pick(&["plain", "plain", "permits", "readers"]);
        let share = match key {
            "permits" => Share::Permits(2),
            "readers" if self.rng.u8(..4) > 0 => Share::Readers,
            _ => Share::EXCLUSIVE,
        };
        let mut terms = Terms {
            share,
            ttl: Duration::from_millis(self.pick(&[200, 2000, 2000, 2000])),
            ..Terms::DEFAULT
        };
        if self.rng.u8(..10) == 0 {
            terms.max_hold = Duration::from_millis(self.pick(&[50, 700]));
        }
        let wait = self.pick(&[
            Duration::ZERO,
            Duration::from_millis(3),
            TIMEOUT,
            Duration::MAX,
            Duration::MAX,
        ]);
        self.serial += 1;
        let handle = ClaimHandle::new(self.serial, key.into(), share, None);
        let token = Token::from_u128(self.rng.u128(..));
        self.machines[client].open(handle.clone(), token, terms, wait, self.now);
        if self.rng.u8(..5) == 0 {
            let patience = self.pick(&[1, 10, 1000]);
            let at = self.within(patience);
            self.schedule(at, client, Event::End(handle.id));
        }
        self.calls.insert(
            handle.id,
            Call {
                client,
                handle,
                waits_for_ever: wait == Duration::MAX,
                granted: false,
            },
        );
    }

    fn carry_out(&mut self, client: usize) {
        let effects = mem::take(&mut self.machines[client].effects);
        for request in effects.requests {
            self.send(client, request);
        }
        let is_answered = |call: &&Call| {
            let waits = call
                .handle
                .update(|status| matches!(status, ClaimStatus::Waiting));
            call.client == client && !call.granted && !waits
        };
        let answered = self
            .calls
            .values()
            .filter(is_answered)
            .map(|call| call.handle.clone());
        for handle in answered.collect::<Vec<_>>() {
            let call = self.calls.get_mut(&handle.id).unwrap();
            let refusal = handle.update(|status| match status {
                ClaimStatus::Refused(error) => Some(error.kind()),
                _ => None,
            });
            if let Some(kind) = refusal {
                assert!(
                    !call.waits_for_ever,
                    "seed {}: gave up with {kind:?}",
                    self.seed
                );
                assert!(
                    kind == ErrorKind::Busy || self.calm_from > Time::ZERO,
                    "seed {}: {kind:?}",
                    self.seed
                );
                self.calls.remove(&handle.id);
            } else {
                call.granted = true;
                self.grants += 1;
                let length = self.pick(&[0, 1, 1, 20, 1500]);
                let at = self.within(length);
                self.schedule(at, client, Event::End(handle.id));
            }
        }
    }

    fn send(&mut self, client: usize, request: Request) {
        let (id, sent) = (request.id, self.now);
        if self.fault() {
            // No answer comes. The request may still arrive, late, and more than once.
            for _ in 0..self.rng.u8(..3) {
                let delay = self.pick(&[1, 3000]);
                let at = self.within(delay);
                self.schedule(at, client, Event::Request(request.clone(), None));
            }
            let answer = Answer::Failed(Failure::in_doubt(Error::no_answer()));
            let noticed = self.pick(&[Duration::from_millis(1), ATTEMPT]);
            return self.schedule(
                sent + noticed,
                client,
                Event::Reply(Reply { id, sent, answer }),
            );
        }
        let at = self.within(1).max(self.last_arrival[client]);
        self.last_arrival[client] = at;
        self.schedule(at, client, Event::Request(request, Some(sent)));
    }

    fn serve(&mut self, client: usize, request: &Request, sent: Option<Time>) {
        let answer = self.store.apply(client, request, self.now);
        if let Some(sent) = sent {
            let at = self.arrival();
            self.schedule(
                at,
                client,
                Event::Reply(Reply {
                    id: request.id,
                    sent,
                    answer,
                }),
            );
        }
        for (client, id) in mem::take(&mut self.store.offers) {
            let copies = if self.fault() { self.pick(&[0, 2]) } else { 1 };
            for _ in 0..copies {
                let at = self.arrival();
                self.schedule(at, client, Event::Offer(id));
            }
        }
    }

    fn arrival(&mut self) -> Time {
        let delay = if self.fault() { 2000 } else { 1 };
        self.within(delay)
    }

    /// Every caller that would find its lease good right now is within the key's limit, and has
    /// its token in the store.
    fn check_holders(&mut self) {
        for key in KEYS.map(Key::from) {
            let tokens = self.store.tokens(&key, self.now);
            let holders: Vec<_> = self
                .calls
                .values()
                .filter(|call| call.handle.key == key && call.handle.loss(self.now).is_none())
                .collect();
            for (earlier, holder) in holders.iter().enumerate() {
                let fits = holders[0]
                    .handle
                    .share
                    .has_room(earlier, holder.handle.share);
                assert!(fits, "seed {}: too many holders of {key}", self.seed);
                let token = self.machines[holder.client].token(holder.handle.id);
                assert!(
                    tokens.contains(&token),
                    "seed {}: a lease outlives {key}",
                    self.seed
                );
            }
        }
    }

    fn assert_store_is_clear(&mut self, at: Time) {
        for key in KEYS.map(Key::from) {
            assert!(
                self.store.is_clear(&key, at),
                "seed {}: {key} is left",
                self.seed
            );
        }
    }
}

#[test]
fn without_faults_every_call_is_served_or_busy_and_nothing_is_left() {
    for seed in 0..150 {
        let mut world = World::new(seed, false);
        world.run();
        assert!(world.grants > CALLS / 6, "seed {seed}");
        world.assert_store_is_clear(world.last_arrival.into_iter().max().unwrap());
    }
}

#[test]
fn under_faults_no_lease_outlives_its_key_and_no_waiter_is_stranded() {
    for seed in 0..400 {
        let mut world = World::new(seed, true);
        world.run();
        assert!(world.grants > CALLS / 6, "seed {seed}");
        // A request that arrives late may orphan a key for one ttl.
        world.assert_store_is_clear(world.now + Duration::from_secs(2));
    }
}
