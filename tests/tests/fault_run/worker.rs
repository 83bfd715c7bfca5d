//! A worker process: a few threads making calls, and the orders that the run can give it.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use fastrand::Rng;
use fnlock::Locks;
use fnlock_tests::read_line;
use serde::{Deserialize, Serialize};

use crate::body::{Body, LEAVE, report};
use crate::history::{
    CallId, Event, Fault, FaultKind, MILLISECOND, Request, Span, WorkerId, duration, now,
};
use crate::workload::{self, Job};

const CALLERS: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Client {
    Fnlock,
    Recipe,
}

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub id: WorkerId,
    pub client: Client,
    pub seed: u64,
    pub url: String,
    pub routes: Routes,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Make this call, and stay in its body.
    Hold(CallId, Request),
    Leave,
    Finish,
}

/// From each server's port to this worker's own proxy for it. Servers announce their real
/// addresses, so the detour is made when an address is resolved.
#[derive(Clone, Serialize, Deserialize)]
pub struct Routes(pub HashMap<u16, u16>);

impl redis::io::AsyncDNSResolver for Routes {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _host: &'b str,
        port: u16,
    ) -> redis::RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        let proxy = SocketAddr::from((Ipv4Addr::LOCALHOST, self.0[&port]));
        Box::pin(async move { Ok(Box::new([proxy].into_iter()) as Box<_>) })
    }
}

enum Backend {
    Fnlock(Locks, tokio::runtime::Runtime),
    Recipe(redis::Client),
}

impl Backend {
    fn new(settings: &Settings) -> Self {
        if settings.client == Client::Recipe {
            let proxy = settings.routes.0.values().next().unwrap();
            return Self::Recipe(redis::Client::open(("127.0.0.1", *proxy)).unwrap());
        }
        let config = redis::AsyncConnectionConfig::new().set_dns_resolver(settings.routes.clone());
        let locks = Locks::builder(&settings.url).connection_config(config);
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_time().build();
        Self::Fnlock(locks.build().unwrap(), runtime.unwrap())
    }

    fn call(&self, worker: WorkerId, id: CallId, job: Job) {
        report(&Event::Began(id, worker, now(), job.request.clone()));
        let body = Body { id, job };
        let outcome = match self {
            Self::Fnlock(locks, runtime) => body.run(locks, runtime),
            Self::Recipe(client) => crate::recipe::run(&body, client),
        };
        report(&Event::Ended(id, now(), outcome));
    }
}

pub fn work(args: &[String]) {
    let settings: Settings = serde_json::from_str(&args[0]).unwrap();
    let backend = Backend::new(&settings);
    let finishing = AtomicBool::new(false);
    let (settings, backend, finishing) = (&settings, &backend, &finishing);
    thread::scope(|scope| {
        scope.spawn(|| watch_for_stalls(settings.id, finishing));
        for caller in 0..CALLERS {
            scope.spawn(move || make_calls(settings, backend, caller, finishing));
        }
        loop {
            match serde_json::from_str(&read_line()).unwrap() {
                Order::Hold(id, request) => {
                    LEAVE.store(false, Ordering::SeqCst);
                    let job = Job {
                        request,
                        length: None,
                        fails: false,
                    };
                    scope.spawn(move || backend.call(settings.id, id, job));
                }
                Order::Leave => LEAVE.store(true, Ordering::SeqCst),
                Order::Finish => return finishing.store(true, Ordering::SeqCst),
            }
        }
    });
    if let Backend::Fnlock(locks, _) = backend {
        locks.shutdown_blocking();
    }
}

fn make_calls(settings: &Settings, backend: &Backend, caller: u64, finishing: &AtomicBool) {
    // Ids below a million are the run's own.
    let first_id = (u64::from(settings.id) * CALLERS + caller + 1) * 1_000_000;
    let mut rng = Rng::with_seed(settings.seed ^ first_id);
    for id in (first_id..).take_while(|_| !finishing.load(Ordering::SeqCst)) {
        let job = match settings.client {
            Client::Fnlock => workload::any(&mut rng),
            Client::Recipe => workload::plain_lock(&mut rng),
        };
        backend.call(settings.id, id, job);
        thread::sleep(duration(rng.u64(..150) * MILLISECOND));
    }
}

/// An overloaded machine pauses a process as surely as SIGSTOP does, so that is written down too.
fn watch_for_stalls(worker: WorkerId, finishing: &AtomicBool) {
    let mut last = now();
    while !finishing.load(Ordering::SeqCst) {
        thread::sleep(duration(50 * MILLISECOND));
        let span = Span::new(last, now());
        last = span.to;
        if span.len() > 450 * MILLISECOND {
            let (kind, worker) = (FaultKind::Stall, Some(worker));
            report(&Event::Fault(Fault { kind, worker, span }));
        }
    }
}
