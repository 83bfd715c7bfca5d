//! The `http_service` example as two processes on one Redis, called over TCP.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use fnlock::Locks;
use fnlock_tests::{PATIENCE, Role, Server, Worker, block_on, eventually, read_line};

use crate::client::{Request, Response};
use crate::http_service::{App, serve};

/// Each call to the provider prints a line as it starts, which is when a bank would take the money.
/// It lasts until the test sends a line or, with a second argument, for a few milliseconds.
fn service_role() -> Role {
    Role::new("service", |args| {
        block_on(async {
            let app = App {
                locks: Locks::connect(&args[0]).await.unwrap(),
                call_provider: match args.get(1) {
                    None => |request| {
                        println!("{request}");
                        Box::pin(async { drop(tokio::task::spawn_blocking(read_line).await) })
                    },
                    Some(_) => |request| {
                        println!("{request}");
                        let seed = request.bytes().map(u64::from).sum();
                        let millis = fastrand::Rng::with_seed(seed).u64(..60);
                        Box::pin(tokio::time::sleep(Duration::from_millis(millis)))
                    },
                },
            };
            serve(app, "127.0.0.1:0").await.unwrap();
        });
    })
}

struct Service {
    worker: Worker,
    address: String,
}

impl Service {
    fn start(role: &Role, args: &[&str]) -> Self {
        let worker = role.spawn(args);
        let address = worker.line().replace("Listening on http://", "");
        Self { worker, address }
    }

    fn ship(&self, order: u64) -> Request {
        let request = Request::new(&self.address, &format!("POST /orders/{order}/ship"));
        request.header("Authorization", "Bearer ada").body("")
    }

    fn let_provider_answer(&self) {
        self.worker.send("done");
    }

    /// Sends SIGTERM, and gives the calls to the provider that are yet unread.
    fn stop(self) -> Vec<String> {
        self.worker.terminate();
        self.worker.finish()
    }
}

fn payment(address: &str, invoice: u64) -> Request {
    Request::new(address, "POST /payments")
        .header("Authorization", "Bearer ada")
        .header("Content-Type", "application/json")
        .key(&format!("invoice-{invoice}"))
        .body(format!(r#"{{"invoice": {invoice}, "cents": 500}}"#))
}

fn charge(invoice: u64) -> String {
    format!("charging ada 500 cents for invoice {invoice}")
}

#[test]
fn one_server_at_a_time_ships_an_order() {
    let role = service_role();
    let redis = Server::start();
    let [a, b] = [(); 2].map(|()| Service::start(&role, &[&redis.url()]));

    let first = a.ship(7).send();
    a.worker.expect("shipping order 7");
    let refused = b.ship(7).expect(409);
    assert_eq!(refused.header("retry-after"), ["1"]);
    assert!(!refused.text().contains("order:7"));
    b.let_provider_answer();
    b.ship(8).expect(200);

    a.let_provider_answer();
    first.expect(200);
    b.let_provider_answer();
    b.ship(7).expect(200);

    redis.stop();
    assert!(!b.ship(9).expect(503).text().contains("127.0.0.1"));
    b.worker.expect("shipping order 8");
    b.worker.expect("shipping order 7");
    assert_eq!(b.worker.lines_so_far(), [""; 0]);
}

#[test]
fn a_payment_survives_a_hang_up_and_then_sigterm() {
    let role = service_role();
    let redis = Server::start();
    let [a, b] = [(); 2].map(|()| Service::start(&role, &[&redis.url()]));

    let first = payment(&a.address, 1).send();
    a.worker.expect(&charge(1));
    first.hang_up();
    a.worker.terminate();
    eventually("the server stops listening", || {
        std::net::TcpStream::connect(&a.address).is_err()
    });
    payment(&b.address, 1).expect(409);
    a.let_provider_answer();
    a.worker.finish();

    assert!(payment(&b.address, 1).expect(201).is_replay());
    assert_eq!(b.stop(), [""; 0]);
}

const PAYMENTS: u64 = 2000;
const CLIENTS: usize = 32;
const RESTARTS: u64 = 10;

/// Pays as an impatient client behind a load balancer does, and then asks once more.
fn pay_until_answered(invoice: u64, addresses: &Mutex<[String; 2]>) -> [Response; 2] {
    let mut random = fastrand::Rng::with_seed(invoice);
    let deadline = Instant::now() + PATIENCE;
    [(); 2].map(|()| {
        loop {
            assert!(Instant::now() < deadline, "invoice {invoice} has no answer");
            let address = addresses.lock().unwrap()[random.usize(..2)].clone();
            let call = payment(&address, invoice).try_send();
            let patience = Duration::from_millis(random.u64(..20));
            match call {
                Ok(call) if random.u8(..3) == 0 => {
                    thread::sleep(patience);
                    // With a reset, or else in good order.
                    if random.bool() {
                        call.hang_up();
                    }
                }
                call => match call.ok().and_then(|call| call.response()) {
                    Some(response) if response.header("retry-after").is_empty() => break response,
                    _ => thread::sleep(patience),
                },
            }
        }
    })
}

#[test]
fn every_payment_is_charged_once_through_hang_ups_retries_and_rolling_restarts() {
    let role = service_role();
    let redis = Server::start();
    let start = || Service::start(&role, &[&redis.url(), "quick"]);
    let mut services = [start(), start()].map(Some);
    let address = |service: &Option<Service>| service.as_ref().unwrap().address.clone();
    let addresses = Mutex::new(services.each_ref().map(address));
    let (next, mut charges) = (AtomicU64::new(0), Vec::new());

    let answers: Vec<_> = thread::scope(|scope| {
        let client = || {
            let invoices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let invoices = invoices.take_while(|invoice| *invoice < PAYMENTS);
            Vec::from_iter(invoices.map(|invoice| pay_until_answered(invoice, &addresses)))
        };
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        for (restart, side) in (1..=RESTARTS).zip([0, 1].into_iter().cycle()) {
            eventually("the clients get on", || {
                next.load(Ordering::Relaxed) >= restart * PAYMENTS / (RESTARTS + 1)
            });
            // The new address comes first, since another test may be given the old one.
            let old = services[side].replace(start());
            addresses.lock().unwrap()[side] = address(&services[side]);
            charges.extend(old.unwrap().stop());
        }
        let answers = clients.into_iter().map(|client| client.join().unwrap());
        answers.flatten().collect()
    });
    charges.extend(services.into_iter().flatten().flat_map(Service::stop));

    let mut times_charged = HashMap::<_, u32>::new();
    for charge in charges {
        *times_charged.entry(charge).or_default() += 1;
    }
    for invoice in 0..PAYMENTS {
        assert_eq!(
            times_charged.remove(&charge(invoice)),
            Some(1),
            "invoice {invoice}"
        );
    }
    assert_eq!(answers.len() as u64, PAYMENTS);
    for [answer, again] in &answers {
        assert_eq!(
            (answer.status, again.status),
            (201, 201),
            "{answer:?} {again:?}"
        );
        assert!(again.is_replay() && again.body == answer.body);
    }
    let left_behind = answers.iter().filter(|[answer, _]| answer.is_replay());
    assert!(
        left_behind.count() > 100,
        "too few hang-ups came in mid-payment"
    );
}
