//! The run's hold on its workers: starting them, their networks, and collecting what they report.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard};

use fastrand::Rng;
use fnlock_tests::{Network, Proxy, Role, Worker, eventually, wait_for};

use crate::deployment::Deployment;
use crate::history::{
    Call, CallId, Event, Fault, FaultKind, History, Kind, MILLISECOND, Outcome, Request, SECOND,
    Span, Time, WorkerId, duration, now,
};
use crate::worker::{Client, Order, Settings};

const WORKERS: usize = 4;

pub fn linger(rng: &mut Rng, milliseconds: std::ops::Range<u64>) {
    std::thread::sleep(duration(rng.u64(milliseconds) * MILLISECOND));
}

/// The history so far, in memory and in a file.
struct Journal {
    history: History,
    file: BufWriter<File>,
    /// The last call to have entered its body, for each key.
    last_entered: HashMap<String, CallId>,
    /// When each worker's last successful call began.
    last_success: HashMap<WorkerId, Time>,
}

impl Journal {
    fn add_line(&mut self, line: &str) {
        writeln!(self.file, "{line}").unwrap();
        let event = serde_json::from_str(line).unwrap_or_else(|_| panic!("a worker said {line}"));
        match &event {
            Event::Stepped(id, _) if self.history.calls[id].steps.is_empty() => {
                let key = self.history.calls[id].request.keys[0].clone();
                self.last_entered.insert(key, *id);
            }
            Event::Ended(id, _, Outcome::Ran) => {
                let call = &self.history.calls[id];
                self.last_success.insert(call.worker, call.began);
            }
            _ => {}
        }
        self.history.add(event);
    }
}

/// A place for one worker, with its own proxy to each server.
pub struct Seat {
    process: Mutex<Option<(WorkerId, Worker)>>,
    pub network: Network,
    /// Held while a fault is aimed here.
    aimed_at: Mutex<()>,
}

impl Seat {
    pub fn id(&self) -> WorkerId {
        self.process.lock().unwrap().as_ref().unwrap().0
    }

    pub fn process<T>(&self, act: impl FnOnce(&mut Worker) -> T) -> T {
        act(&mut self.process.lock().unwrap().as_mut().unwrap().1)
    }

    pub fn each_proxy(&self, change: impl Fn(&Proxy)) {
        self.network.proxies().for_each(change);
    }

    pub fn order(&self, order: &Order) {
        self.process(|worker| worker.send(&serde_json::to_string(order).unwrap()));
    }
}

pub struct Crew<'a> {
    role: &'a Role,
    client: Client,
    seed: u64,
    discovery_url: Option<String>,
    pub seats: Vec<Seat>,
    networks: Mutex<()>,
    journal: Mutex<Journal>,
    next_id: AtomicU32,
}

impl<'a> Crew<'a> {
    pub fn start(role: &'a Role, client: Client, seed: u64, on: &Deployment, file: File) -> Self {
        let seat = |_| Seat {
            network: on.network(),
            process: Mutex::default(),
            aimed_at: Mutex::default(),
        };
        let crew = Self {
            role,
            client,
            seed,
            discovery_url: on.discovery_url(),
            networks: Mutex::default(),
            seats: (0..WORKERS).map(seat).collect(),
            journal: Mutex::new(Journal {
                history: History::default(),
                file: BufWriter::new(file),
                last_entered: HashMap::new(),
                last_success: HashMap::new(),
            }),
            next_id: AtomicU32::new(0),
        };
        crew.seats.iter().for_each(|seat| crew.replace(seat));
        crew.await_progress();
        crew
    }

    /// Puts a new worker in the seat, killing the one that was there.
    pub fn replace(&self, seat: &Seat) {
        let only_proxy = || seat.network.proxies().next().unwrap().bare_url();
        let settings = Settings {
            id: self.next_id.fetch_add(1, Ordering::SeqCst),
            client: self.client,
            seed: self.seed,
            url: self.discovery_url.clone().unwrap_or_else(only_proxy),
            routes: self.discovery_url.as_ref().map(|_| seat.network.routes().0),
        };
        let mut process = seat.process.lock().unwrap();
        if let Some((_, old)) = process.as_mut() {
            self.add_lines(old.kill());
        }
        // With more threads, the test runner prints a notice among the worker's lines after a minute.
        let quiet = [("RUST_TEST_THREADS", "1")];
        let arguments = serde_json::to_string(&settings).unwrap();
        let worker = self.role.spawn_with_env(&[&arguments], &quiet);
        *process = Some((settings.id, worker));
    }

    /// Picks a seat at which no other fault is aimed.
    pub fn aim(&self, rng: &mut Rng) -> (&Seat, MutexGuard<'_, ()>) {
        let seats = self.seats.iter().cycle().skip(rng.usize(..WORKERS));
        let mut free = seats.take(WORKERS).filter_map(|seat| {
            let claim = seat.aimed_at.try_lock().ok()?;
            Some((seat, claim))
        });
        free.next().expect("there are more seats than faults")
    }

    /// Keeps a worker's fault, which ends by restoring its network, out of a partition.
    pub fn claim_networks(&self) -> MutexGuard<'_, ()> {
        self.networks.lock().unwrap()
    }

    /// Carries out a fault, and writes down when it began and ended.
    pub fn inflict(&self, kind: FaultKind, seat: Option<&Seat>, fault: impl FnOnce()) {
        let (worker, from) = (seat.map(Seat::id), now());
        fault();
        let span = Span::new(from, now());
        self.note(&Event::Fault(Fault { kind, worker, span }));
    }

    pub fn note(&self, event: &Event) {
        self.add_lines([serde_json::to_string(event).unwrap()]);
    }

    /// Has the seat's worker hold `key`, fenced and in mid-body, for as long as `during` runs.
    pub fn holding(
        &self,
        seat: &Seat,
        key: &str,
        ttl: Time,
        cancellable: bool,
        during: impl FnOnce(CallId),
    ) {
        let request = Request {
            kind: Kind::Lock,
            keys: vec![key.into()],
            ttl,
            wait: 3 * SECOND,
            cancellable,
        };
        let id = wait_for("a worker gets the key", || {
            let id = CallId::from(self.next_id.fetch_add(1, Ordering::SeqCst));
            seat.order(&Order::Hold(id, request.clone()));
            self.await_call(id, |call| call.steps.len() > 1 || call.ended.is_some());
            self.read().history.calls[&id].ended.is_none().then_some(id)
        });
        during(id);
        seat.order(&Order::Leave);
        self.await_call(id, |call| call.ended.is_some());
    }

    pub fn await_call(&self, id: CallId, reached: impl Fn(&Call) -> bool) {
        eventually("the call moves on", || {
            self.read().history.calls.get(&id).is_some_and(&reached)
        });
    }

    /// Waits until a later call has entered its body on the key of call `id`.
    pub fn await_rival(&self, id: CallId) {
        eventually("a rival gets the key", || {
            let journal = self.read();
            let calls = &journal.history.calls;
            let last = &calls[&journal.last_entered[&calls[&id].request.keys[0]]];
            last.steps[0].at > calls[&id].steps[0].at && last.steps.len() > 1
        });
    }

    /// Waits until every worker has made a new call that succeeded.
    pub fn await_progress(&self) {
        let from = now();
        for worker in self.seats.iter().map(Seat::id) {
            eventually("the worker makes progress", || {
                self.read().last_success.get(&worker) > Some(&from)
            });
        }
    }

    /// Lets the workers end their calls and exit.
    pub fn finish(&self) {
        self.seats.iter().for_each(|s| s.order(&Order::Finish));
        for seat in &self.seats {
            let (_, worker) = seat.process.lock().unwrap().take().unwrap();
            self.add_lines(worker.finish());
        }
    }

    pub fn into_history(self) -> History {
        self.journal.into_inner().unwrap().history
    }

    /// The journal, brought up to date.
    fn read(&self) -> MutexGuard<'_, Journal> {
        for seat in &self.seats {
            seat.process(|worker| self.add_lines(worker.lines_so_far()));
        }
        self.journal.lock().unwrap()
    }

    fn add_lines(&self, lines: impl IntoIterator<Item = String>) {
        let mut journal = self.journal.lock().unwrap();
        lines.into_iter().for_each(|line| journal.add_line(&line));
    }
}
