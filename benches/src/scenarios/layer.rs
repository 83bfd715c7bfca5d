//! `IdempotencyLayer` around an axum handler, called over HTTP.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use axum::http::StatusCode;
use axum::http::header::COOKIE;
use axum::http::request::Parts;
use axum::routing::post;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use fnlock::web::IdempotencyLayer;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::load::{Call, Contender};
use crate::ours::FNLOCK;
use crate::peers::axum_idempotent::{self as peer, AXUM_IDEMPOTENT};
use crate::race::Bench;
use crate::report::{ALLOCATIONS, RATE, Report, counted};
use crate::rig::Rig;

const PAYMENT: &str = r#"{"cents":500}"#;
/// Each kind of request, and how often a key is sent to give it.
const KINDS: [(&str, u64); 2] = [("first requests", 1), ("replays", u64::MAX)];

pub fn run(bench: &Bench) -> Result<Report> {
    let mut report = Report::new(
        "Idempotency-Key",
        "A small JSON POST over keep-alive connections on loopback, each with an account of its own. \
         Clients and server share a runtime, and every response is checked to be a replay or not. \
         axum-idempotent takes no lock and does not compare payloads. It needs Redis 7.4 or later, \
         and is left out on an older server.",
    );
    let mut rig = Rig::start()?;
    let routes = Router::new().route("/payments", post(pay));
    let layer = IdempotencyLayer::new(rig.ours.locks.clone(), |request: &Parts| {
        let cookie = request.headers.get(COOKIE);
        let cookie = cookie.and_then(|cookie| cookie.to_str().ok());
        cookie.unwrap_or_default().to_owned()
    });
    let mut routers = vec![(FNLOCK, "idempotent-replayed", routes.clone().layer(layer))];
    let field_expiry = ["HEXPIRE", "probe", "1", "FIELDS", "1", "field"];
    if rig.server.try_query::<redis::Value>(&field_expiry).is_ok() {
        let router = bench.runtime.block_on(peer::around(routes, &rig.url))?;
        routers.push((AXUM_IDEMPOTENT, peer::REPLAYED, router));
    }
    let mut servers = Vec::new();
    for (name, replay_header, router) in routers {
        servers.push((name, replay_header, bench.runtime.block_on(serve(router))?));
    }

    for connections in [1, 256] {
        for (kind, sends_per_key) in KINDS {
            let mut field = Vec::new();
            for &(name, replay_header, address) in &servers {
                let connect = || Client::connect(address, replay_header, sends_per_key);
                let clients = (0..connections).map(|_| bench.runtime.block_on(connect()));
                let clients = clients.collect::<Result<_>>()?;
                field.push(Contender::tasks(name, &bench.runtime, clients, Client::pay));
            }
            let work = format!("{}, {kind}", counted(connections, "connection"));
            let race = bench.race(&work, &mut rig.meter, field)?;
            report.compare(&race, &RATE, &[AXUM_IDEMPOTENT]);
            report.compare(&race, &ALLOCATIONS, &[AXUM_IDEMPOTENT]);
            report.headline(&race, &RATE, &[AXUM_IDEMPOTENT]);
        }
    }
    Ok(report)
}

#[derive(Deserialize)]
struct Payment {
    cents: u64,
}

#[derive(Serialize)]
struct Receipt {
    id: u64,
    cents: u64,
}

async fn pay(Json(Payment { cents }): Json<Payment>) -> (StatusCode, Json<Receipt>) {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let id = NEXT.fetch_add(1, Ordering::Relaxed);
    (StatusCode::CREATED, Json(Receipt { id, cents }))
}

async fn serve(router: Router) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(address)
}

/// Does as little as it can, since it shares the cores with the server.
struct Client {
    stream: TcpStream,
    cookie: String,
    replay_header: &'static str,
    sends_per_key: u64,
    response: Vec<u8>,
}

impl Client {
    async fn connect(
        address: SocketAddr,
        replay_header: &'static str,
        sends_per_key: u64,
    ) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            cookie: peer::new_session(),
            replay_header,
            sends_per_key,
            response: Vec::with_capacity(1024),
        })
    }

    async fn pay(&mut self, call: Call) -> Result<()> {
        let (cookie, key) = (&self.cookie, call.id_repeated(self.sends_per_key));
        let request = format!(
            "POST /payments HTTP/1.1\r\nHost: shop\r\nCookie: {cookie}\r\nIdempotency-Key: {key}\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{PAYMENT}",
            PAYMENT.len()
        );
        self.stream.write_all(request.as_bytes()).await?;
        self.response.clear();
        let head = loop {
            let read = self.stream.read_buf(&mut self.response).await?;
            ensure!(read > 0, "the server closed the connection");
            if let Some(head) = head_of_whole(&self.response)? {
                break head;
            }
        };
        ensure!(head.starts_with("HTTP/1.1 201"), "the response is {head}");
        let is_retry = !call.sequence.is_multiple_of(self.sends_per_key);
        ensure!(
            head.contains(self.replay_header) == is_retry,
            "a retry was run again, or a first request was replayed"
        );
        Ok(())
    }
}

/// The response's head, once its body has arrived too.
fn head_of_whole(response: &[u8]) -> Result<Option<&str>> {
    let Some((head, body)) = str::from_utf8(response)?.split_once("\r\n\r\n") else {
        return Ok(None);
    };
    let length = (head.lines()).find_map(|line| line.strip_prefix("content-length: "));
    let length: usize = length.context("the response has no length")?.parse()?;
    Ok((body.len() >= length).then_some(head))
}
