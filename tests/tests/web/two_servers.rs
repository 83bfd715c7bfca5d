//! The `http_service` example as two processes on one Redis, called over TCP.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use fnlock::Locks;
use fnlock_tests::{PATIENCE, Role, Server, Worker, block_on, read_line};

use crate::http_service::{App, router};

/// Each call to the provider prints a line, and lasts until the test sends one.
fn service_role() -> Role {
    Role::new("service", |args| {
        block_on(async {
            let app = App {
                locks: Locks::connect(&args[0]).await.unwrap(),
                call_provider: |request| {
                    println!("{request}");
                    Box::pin(async { drop(tokio::task::spawn_blocking(read_line).await) })
                },
            };
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            println!("{}", listener.local_addr().unwrap());
            axum::serve(listener, router(app)).await.unwrap();
        });
    })
}

struct Service {
    worker: Worker,
    address: String,
}

impl Service {
    fn start(role: &Role, redis: &Server) -> Self {
        let worker = role.spawn(&[&redis.url()]);
        let address = worker.line();
        Self { worker, address }
    }

    fn post(&self, path: &str, headers: &str, body: &str) -> Call {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let request = format!(
            "POST {path} HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n{headers}\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes()).unwrap();
        Call(stream)
    }

    fn ship(&self, order: u64) -> Call {
        self.post(&format!("/orders/{order}/ship"), "", "")
    }

    fn pay(&self, account: u64, key: &str, cents: u64) -> Call {
        self.post(
            &format!("/accounts/{account}/payments"),
            &format!("Idempotency-Key: {key}\r\n"),
            &format!(r#"{{"cents": {cents}}}"#),
        )
    }

    fn let_provider_answer(&self) {
        self.worker.send("done");
    }
}

struct Call(TcpStream);

impl Call {
    /// Reads the response, checks its status, and gives its head and body.
    #[track_caller]
    fn expect(mut self, status: u16) -> (String, String) {
        let mut response = String::new();
        self.0.read_to_string(&mut response).unwrap();
        assert!(
            response.starts_with(&format!("HTTP/1.1 {status} ")),
            "{response}"
        );
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.to_owned(), body.to_owned())
    }

    /// Hangs up, and returns once the server has dropped the handler and closed its side.
    fn disconnect(mut self) {
        self.0.shutdown(Shutdown::Write).unwrap();
        assert_eq!(self.0.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn one_server_at_a_time_ships_an_order() {
    let role = service_role();
    let redis = Server::start();
    let (a, b) = (Service::start(&role, &redis), Service::start(&role, &redis));

    let first = a.ship(7);
    a.worker.expect("shipping order 7");
    let (head, body) = b.ship(7).expect(409);
    assert!(
        head.contains("retry-after: ") && !body.contains("order:7"),
        "{head} {body}"
    );
    b.let_provider_answer();
    b.ship(8).expect(200);

    a.let_provider_answer();
    first.expect(200);
    b.let_provider_answer();
    b.ship(7).expect(200);

    redis.stop();
    let (_, body) = b.ship(9).expect(503);
    assert!(!body.contains("127.0.0.1"), "{body}");
    b.worker.expect("shipping order 8");
    b.worker.expect("shipping order 7");
    assert_eq!(b.worker.lines_so_far(), [""; 0]);
}

#[test]
fn a_retried_payment_gets_the_first_receipt_from_either_server() {
    let role = service_role();
    let redis = Server::start();
    let (a, b) = (Service::start(&role, &redis), Service::start(&role, &redis));

    let first = a.pay(1, "k", 500);
    a.worker.expect("charging account 1 500 cents");
    let concurrent = b.pay(1, "k", 500);
    a.let_provider_answer();
    let (head, receipt) = first.expect(201);
    assert!(head.contains("idempotent-replayed: false"), "{head}");
    for retry in [concurrent, a.pay(1, "k", 500), b.pay(1, "k", 500)] {
        let (head, body) = retry.expect(201);
        assert!(head.contains("idempotent-replayed: true"), "{head}");
        assert_eq!(body, receipt);
    }

    b.pay(1, "k", 900).expect(422);
    b.pay(1, "", 500).expect(400);
    b.post("/accounts/1/payments", "", r#"{"cents": 500}"#)
        .expect(400);
    b.let_provider_answer();
    assert_ne!(b.pay(2, "k", 500).expect(201).1, receipt);
    b.worker.expect("charging account 2 500 cents");
}

#[test]
fn a_payment_survives_its_clients_disconnect() {
    let role = service_role();
    let redis = Server::start();
    let (a, b) = (Service::start(&role, &redis), Service::start(&role, &redis));

    let first = a.pay(1, "k", 500);
    a.worker.expect("charging account 1 500 cents");
    first.disconnect();
    a.let_provider_answer();
    // If `b` does charge again, it answers at once and the test fails rather than hangs.
    b.let_provider_answer();

    let (head, _) = b.pay(1, "k", 500).expect(201);
    assert!(head.contains("idempotent-replayed: true"), "{head}");
}
