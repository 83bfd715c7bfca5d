//! One run: its clients, its faults, and the loop that does the drivers' work.

use std::cell::RefCell;
use std::mem;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use super::caller::Caller;
use super::history::{History, Tally};
use super::network::{Inbound, Network};
use super::server::Server;
use super::timeline::{Event, Timeline};
use crate::Error;
use crate::clock::Time;
use crate::engine::core::{Core, Limits, Store};
use crate::store::Token;
use crate::store::redis::address::Address;
use crate::store::redis::connection::Input;
use crate::store::redis::{Discovery, RedisStore, Settings};

pub(super) const CLIENTS: usize = 4;
pub(super) const TIMEOUT: Duration = Duration::from_millis(2500);
pub(super) const GRACE: Duration = Duration::from_secs(2);
/// The most milliseconds for which a client is paused or cut off.
const ABSENCES: [u64; 3] = [2000, 6000, 8000];
const CALLS: usize = 32;
const LONGEST_RUN: Duration = Duration::from_secs(200);
const MOST_STEPS: usize = 30_000;

/// The last two come on top of a bad network.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Faults {
    None,
    Network,
    Restart,
    Failover,
}

pub(super) struct World {
    pub(super) time: Timeline,
    pub(super) network: Network,
    pub(super) clients: [Client; CLIENTS],
    pub(super) history: History,
    pub(super) faults: Faults,
    /// It waits for the worst moment: when a grant is on its way.
    is_crash_due: bool,
    is_traced: bool,
}

pub(super) struct Client {
    pub(super) core: Core,
    /// All the time for which it has been paused.
    pub(super) paused_for: Duration,
    paused_until: Time,
    tasks: Vec<Task>,
}

struct Task(Pin<Box<dyn Future<Output = ()>>>, Arc<Woken>);

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Client {
    fn new(identity: Token) -> Self {
        let settings = Settings {
            prefix: String::new(),
            limit: TIMEOUT / 3,
            restart_grace: GRACE,
            replicas: None,
            allow_eviction: false,
            sees_bytes: true,
            identity,
        };
        let address = Address {
            host: "redis".into(),
            port: 6379,
        };
        let store = Box::new(RedisStore::new(settings, Discovery::Fixed(address)));
        let limits = Limits {
            timeout: TIMEOUT,
            restart_grace: GRACE,
            prefix_bytes: 0,
        };
        Self {
            core: Core::new(Store::Redis(store), &limits),
            paused_for: Duration::ZERO,
            paused_until: Time::ZERO,
            tasks: Vec::new(),
        }
    }

    pub(super) fn spawn(&mut self, task: impl Future<Output = ()> + 'static) {
        self.tasks
            .push(Task(Box::pin(task), Arc::new(Woken(true.into()))));
    }

    fn next_due(&self, has_mail: bool) -> Time {
        let has_work = has_mail || self.tasks.iter().any(|task| task.1.0.load(Relaxed));
        let due = if has_work {
            Time::ZERO
        } else {
            self.core.next_tick()
        };
        due.max(self.paused_until)
    }
}

pub(super) fn run(seed: u64, faults: Faults, is_traced: bool) -> Tally {
    let mut time = Timeline::new(seed);
    // Some runs are a burst on hot keys, and some a trickle.
    let span = time.pick(&[5, 200, 5000]);
    let end = time.now + LONGEST_RUN;
    let shared = Rc::new(RefCell::new(World::new(time, faults, span, is_traced)));
    Caller::start_calls(&shared, CALLS, span);
    let mut has_ended = false;
    for step in 0..MOST_STEPS {
        let mut world = shared.borrow_mut();
        if !world.advance() {
            assert!(has_ended, "a call or a request is never answered");
            for client in 0..CLIENTS {
                assert!(world.clients[client].core.machine.has_nothing_left());
                assert!(
                    world.network.open_connections(client) <= 1,
                    "connections pile up"
                );
            }
            world.history.tally.insert("steps", step);
            return mem::take(&mut world.history.tally);
        }
        assert!(world.time.now < end, "the run does not end");
        drop(world);
        (0..CLIENTS).for_each(|client| take_turn(&shared, client));
        let world = &mut *shared.borrow_mut();
        let keyspace = &world.network.server.keyspace;
        world.history.check_leases(keyspace, world.time.now);
        let is_calm =
            faults == Faults::None || world.time.now > world.network.calm_from + 2 * TIMEOUT;
        world
            .history
            .check_waiters(keyspace, is_calm, world.time.now);
        let is_done = |it: &Client| it.tasks.is_empty() && it.core.machine.is_idle();
        if world.clients.iter().all(is_done)
            && !mem::replace(&mut has_ended, true)
            && faults == Faults::None
        {
            world.history.check_leftovers(keyspace, world.time.now);
        }
    }
    panic!("a busy loop: the run takes over {MOST_STEPS} steps");
}

/// Has a client read, look at the time and run its callers. After a pause, any may come first.
fn take_turn(shared: &RefCell<World>, index: usize) {
    let mut world = shared.borrow_mut();
    let now = world.time.now;
    if now < world.next_due(index) {
        return;
    }
    let first = world.time.rng.u8(..3);
    for part in first..first + 3 {
        match part % 3 {
            0 => world.read(index),
            1 if now >= world.clients[index].core.next_tick() => {
                world.change(index, |core, now| core.handle_timeout(now));
            }
            1 => {}
            _ => {
                let mut tasks = mem::take(&mut world.clients[index].tasks);
                drop(world);
                tasks.retain_mut(|Task(future, woken)| {
                    let waker = Waker::from(woken.clone());
                    !woken.0.swap(false, Relaxed)
                        || future
                            .as_mut()
                            .poll(&mut Context::from_waker(&waker))
                            .is_pending()
                });
                world = shared.borrow_mut();
                world.clients[index].tasks.append(&mut tasks);
            }
        }
    }
    if world.clients[index].core.redis().unwrap().is_gathering() {
        world.change(index, |core, _| core.redis().unwrap().stop_gathering());
    }
}

impl World {
    fn new(mut time: Timeline, faults: Faults, span: u64, is_traced: bool) -> Self {
        let has_replica = faults == Faults::Failover || time.one_in(4);
        let server = Server::new(time.now - Duration::from_secs(3600), has_replica);
        let mut calm_from = Time::ZERO;
        if faults != Faults::None {
            calm_from = time.now + Duration::from_secs(12);
            let [a, b] = [(); 2].map(|()| time.rng.usize(..CLIENTS));
            let crash = match faults {
                Faults::Network => Event::Pause(b),
                _ => Event::Crash,
            };
            for event in [
                Event::Pause(a),
                Event::CutOff(b),
                Event::StallReplica,
                crash,
            ] {
                let at = time.within(&[span + 20, span + 1000, 5000]);
                time.schedule(at, event);
            }
        }
        Self {
            network: Network::new(server, calm_from, time.pick(&[12, 40, 400])),
            clients: [(); CLIENTS].map(|()| Client::new(Token::from_u128(time.rng.u128(..)))),
            history: History::default(),
            time,
            faults,
            is_crash_due: false,
            is_traced,
        }
    }

    pub(super) fn trace(&self, what: impl FnOnce() -> String) {
        if self.is_traced {
            println!(
                "{:.4} {:.700}",
                (self.time.now - Time::ZERO).as_secs_f64() % 1000.0,
                what()
            );
        }
    }

    /// Changes a client's core, and does what that leaves to do.
    pub(super) fn change<T>(
        &mut self,
        client: usize,
        change: impl FnOnce(&mut Core, Time) -> T,
    ) -> T {
        let core = &mut self.clients[client].core;
        let result = change(core, self.time.now);
        core.settle(self.time.now).wake();
        let transmits = mem::take(&mut core.redis().unwrap().out.transmits);
        self.network.carry_out(client, transmits, &mut self.time);
        result
    }

    fn read(&mut self, client: usize) {
        while let Some((id, mut inbound)) = self.network.inboxes[client].pop_front() {
            let input = match &mut inbound {
                Inbound::Connected => Input::Connected,
                Inbound::Replies(replies) => Input::Progress(replies),
                Inbound::Closed => Input::Closed(Error::unavailable("the connection was cut")),
            };
            self.change(client, |core, now| {
                core.redis().unwrap().handle_input(id, input, now)
            });
        }
    }

    fn next_due(&self, client: usize) -> Time {
        self.clients[client].next_due(!self.network.inboxes[client].is_empty())
    }

    /// Goes to the next time at which anything is due, if there is one.
    fn advance(&mut self) -> bool {
        let clients = (0..CLIENTS).map(|client| self.next_due(client));
        let next = clients.fold(self.time.next_due(), Time::min);
        if next == Time::NEVER {
            return false;
        }
        self.time.now = self.time.now.max(next);
        self.network.server.keyspace.set_time(self.time.now);
        if let Some(event) = self.time.pop_due() {
            self.happen(event);
        }
        true
    }

    fn happen(&mut self, event: Event) {
        if !matches!(event, Event::Wake(_) | Event::Unblock) {
            self.trace(|| super::network::describe(&event));
        }
        let (time, network) = (&mut self.time, &mut self.network);
        match event {
            Event::Wake(waker) => waker.wake(),
            Event::Packet(number, packet) => network.arrive(number, packet, time),
            Event::Replicate | Event::Unblock => {
                network.server.replicate(time.now);
                network.unblock(time);
            }
            Event::Pause(client) => {
                let (client, until) = (&mut self.clients[client], time.within(&ABSENCES));
                client.paused_for += until - client.paused_until.max(time.now);
                client.paused_until = client.paused_until.max(until);
            }
            Event::CutOff(client) => network.cut_off_until[client] = time.within(&ABSENCES),
            Event::StallReplica => {
                if let Some(replica) = &mut network.server.replica {
                    replica.stalled_until = time.within(&[100, 3000]);
                    time.schedule(replica.stalled_until, Event::Replicate);
                }
            }
            Event::Crash if time.one_in(2) => self.is_crash_due = true,
            Event::Crash => {
                let running = self.history.bodies.iter().find(|body| body.end.is_none());
                let absence = time.pick(&[Event::Pause, Event::CutOff, Event::CutOff]);
                self.crash(absence(running.map_or(0, |body| body.client)));
            }
        }
        if !self.is_crash_due {
            return;
        }
        let Network {
            inboxes, server, ..
        } = &self.network;
        let has_mail = |client: &usize| !inboxes[*client].is_empty();
        let grantee = self.history.grantees(&server.keyspace).find(has_mail);
        if let Some(client) = grantee {
            self.crash(Event::Pause(client));
        }
    }

    /// A restart or a failover. The hard case is a client that misses all of it.
    fn crash(&mut self, absence: Event) {
        let (server, time) = (&mut self.network.server, &mut self.time);
        let (is_restart, up_at) = (self.faults == Faults::Restart, time.within(&[1, 500]));
        self.history
            .note_crash(is_restart.then_some(&server.keyspace), time.now);
        if is_restart {
            *server = Server::new(up_at, server.replica.is_some());
        } else {
            server.fail_over(up_at);
        }
        self.is_crash_due = false;
        self.network.calm_from = self
            .network
            .calm_from
            .max(time.now + Duration::from_millis(ABSENCES[2]));
        self.network.end_sessions(time);
        self.trace(|| "the server is gone".into());
        self.happen(absence);
    }
}
