//! Spans and events. The subscriber is global, since some events come from fnlock's own thread, so
//! each test looks only at the lines that name its key or its server.

use std::io;
use std::sync::{Mutex, Once};

use fnlock::{ErrorKind, Locks};
use fnlock_tests::{Proxy, Server, eventually};
use tracing::Level;
use tracing_subscriber::fmt::format::FmtSpan;

use crate::{charge, ship};

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Sink;

impl io::Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn listen() {
    static ONCE: Once = Once::new();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(Level::DEBUG)
        .with_span_events(FmtSpan::NEW);
    ONCE.call_once(|| subscriber.without_time().with_writer(|| Sink).init());
}

fn lines(parts: &[&str]) -> usize {
    let log = String::from_utf8(LOG.lock().unwrap().clone()).unwrap();
    log.lines()
        .filter(|line| parts.iter().all(|part| line.contains(part)))
        .count()
}

#[test]
fn calls_that_go_well_or_are_busy_stay_at_the_debug_level() {
    listen();
    let server = Server::start();
    let locks = Locks::builder(server.url()).build().unwrap();
    ship(&locks, "quiet", || tracing::debug!("in the body")).unwrap();
    let guard = locks.lock("order:quiet").blocking().unwrap();
    assert_eq!(
        ship(&locks, "quiet", || ()).unwrap_err().kind(),
        ErrorKind::Busy
    );
    guard.release_blocking().unwrap();
    charge(&locks, "quiet").unwrap();
    charge(&locks, "quiet").unwrap();

    assert!(lines(&["fnlock.wait", "order:<id>", "order:quiet"]) > 0);
    assert_eq!(lines(&["fnlock.hold", "order:quiet", "in the body"]), 1);
    assert_eq!(lines(&["order:quiet", "busy"]), 1);
    assert_eq!(lines(&["charge:quiet", "duplicate"]), 1);
    assert_eq!(lines(&[":quiet"]), lines(&[":quiet", "DEBUG"]));
    assert_eq!(lines(&[&server.address()]), 0);
}

#[test]
fn a_loss_is_one_warning() {
    listen();
    let server = Server::start();
    let locks = Locks::builder(server.url())
        .prefix("shop:")
        .build()
        .unwrap();
    let lost = ship(&locks, "stolen", || {
        server.run(&["DEL", "shop:order:stolen"])
    });
    assert_eq!(lost.unwrap_err().kind(), ErrorKind::Lost);
    eventually("the warning", || {
        lines(&["WARN", "order:stolen", "lost"]) > 0
    });
    assert_eq!(lines(&["WARN", "order:stolen"]), 1);
    assert_eq!(lines(&["shop:order:stolen"]), 0);
}

#[test]
fn an_outage_is_one_warning_and_its_end_is_told() {
    listen();
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = Locks::builder(proxy.url()).connect_blocking().unwrap();
    let address = format!("address=127.0.0.1:{}", proxy.port());
    proxy.refuse();
    proxy.cut();
    assert_eq!(
        ship(&locks, "outage", || ()).unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    assert_eq!(lines(&["WARN", &address]), 1);
    proxy.restore();
    ship(&locks, "outage", || ()).unwrap();
    assert_eq!(lines(&["INFO", "reconnected", &address]), 1);
}
