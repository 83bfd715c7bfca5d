//! Holders that were out of contact while Redis may have restarted without its data.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fnlock::{Error, ErrorKind, Locks};
use fnlock_tests::{Gateway, LONG, Mock, PATIENCE, Proxy, Server, eventually, fails_with};

use crate::support::{GRACE, assert_granted, client};

/// Runs a body that is cut off as it starts, and that then does `meanwhile`. If `comes_back`, the
/// network returns after the body has ended, and later than the default `timeout`.
fn cut_off_call(
    ttl: Duration,
    comes_back: bool,
    meanwhile: impl FnOnce(&Server),
) -> Result<(), Error> {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = client(proxy.bare_url());
    assert_granted(&locks, "ready");
    std::thread::scope(|scope| {
        locks.lock("order").ttl(ttl).run_blocking(|_| {
            proxy.refuse();
            meanwhile(&server);
            if comes_back {
                scope.spawn(|| {
                    sleep(2 * GRACE);
                    proxy.restore();
                });
            }
        })
    })
}

fn restart_and_let_a_rival_run(server: &Server) {
    server.restart();
    let rival = client(server.bare_url());
    rival
        .lock("order")
        .wait(PATIENCE)
        .run_blocking(|_| ())
        .unwrap();
}

#[test]
fn a_holder_that_missed_a_restart_is_told_lost_when_it_gets_through() {
    fails_with(
        cut_off_call(LONG, true, restart_and_let_a_rival_run),
        ErrorKind::Lost,
    );
}

#[test]
fn a_holder_that_missed_a_restart_is_told_lost_at_its_deadline_if_it_never_gets_through() {
    fails_with(
        cut_off_call(5 * GRACE, false, restart_and_let_a_rival_run),
        ErrorKind::Lost,
    );
}

#[test]
fn a_long_outage_that_the_key_survived_is_a_success() {
    cut_off_call(LONG, true, |_| sleep(2 * GRACE)).unwrap();
}

#[test]
fn an_outage_that_begins_as_the_body_ends_is_a_success() {
    cut_off_call(LONG, false, |_| ()).unwrap();
}

/// No request is in flight when the network goes quiet, so nothing tells the holder.
#[test]
fn a_holder_whose_network_was_silent_through_a_restart_is_told_lost() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = client(proxy.bare_url());
    assert_granted(&locks, "ready");
    let result = locks.lock("order").ttl(6 * GRACE).run_blocking(|_| {
        proxy.silence();
        restart_and_let_a_rival_run(&server);
    });
    fails_with(result, ErrorKind::Lost);
}

/// `let_in` ends an outage, and gives a time at which clients could not yet get through.
fn assert_grace_counts_from_contact(
    holder: &Locks,
    rival: &Locks,
    let_in: impl FnOnce() -> Instant,
) {
    assert_granted(holder, "ready");
    assert_granted(rival, "ready");
    let guard = holder.lock("order").ttl(LONG).blocking().unwrap();
    let shut_out = let_in();
    let body = |_| (shut_out.elapsed(), guard.is_held());
    let (waited, overlapped) = rival
        .lock("order")
        .wait(PATIENCE)
        .run_blocking(body)
        .unwrap();
    assert!(waited >= GRACE, "granted after {waited:?}");
    assert!(!overlapped);
}

#[test]
fn behind_haproxy_the_grace_counts_from_when_clients_are_let_in() {
    let servers = [Server::start()];
    let [server] = &servers;
    let haproxy = Gateway::haproxy(&servers, 2 * GRACE);
    let (holder, rival) = (client(haproxy.bare_url()), client(haproxy.bare_url()));
    assert_grace_counts_from_contact(&holder, &rival, || {
        server.stop();
        haproxy.await_down(server);
        let mut shut_out = Instant::now();
        server.restart();
        eventually("HAProxy admits the server", || {
            let (now, is_up) = (Instant::now(), haproxy.is_up(server));
            if !is_up {
                // HAProxy lets clients in a moment before it logs that it does.
                shut_out = shut_out.max(now - Duration::from_millis(300));
            }
            is_up
        });
        shut_out
    });
}

#[test]
fn where_info_has_no_uptime_the_grace_counts_from_the_new_connection() {
    let servers = [Server::start()];
    let service = Mock::builder()
        .info_without(&["uptime", "run_id"])
        .start(&servers);
    let proxy = Proxy::to_port(service.port());
    let (holder, rival) = (client(proxy.bare_url()), client(proxy.bare_url()));
    assert_grace_counts_from_contact(&holder, &rival, || {
        proxy.refuse();
        servers[0].restart();
        let shut_out = Instant::now();
        proxy.restore();
        shut_out
    });
}
