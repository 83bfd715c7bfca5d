//! Handles and tokens, where it takes a server or a process of their own to see them.

use fnlock::{ErrorKind, Locks};
use fnlock_tests::{LONG, Server, fails_with};

use crate::support::client;

#[test]
fn a_full_server_still_hands_a_held_lock_over() {
    let server = Server::start();
    let (giver, taker) = (client(server.url()), client(server.url()));
    let guards = [giver.lock("order"), giver.lock("pool").permits(2)].map(|it| it.blocking());
    taker.check_blocking().unwrap();
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    for guard in guards {
        let token = guard.unwrap().into_token_blocking(LONG).unwrap();
        let resumed = taker.resume_blocking(token).unwrap();
        resumed.release_blocking().unwrap();
    }
}

#[test]
fn two_hundred_tenants_share_their_parents_connections() {
    let server = Server::start();
    let locks = client(server.url());
    let lock = |tenant| locks.with_prefix(format!("{tenant}:")).lock("order");
    let _guards: Vec<_> = (0..200).map(|n| lock(n).blocking().unwrap()).collect();
    assert!(server.count("connected_clients") < 10);
}

/// No other test in this program uses the default `Locks`.
#[test]
fn an_installed_handle_gives_way_to_no_other_prefix() {
    let locks = Locks::memory();
    locks.with_prefix("a:").install().unwrap();
    locks.with_prefix("a").with_prefix(":").install().unwrap();
    fails_with(locks.install(), ErrorKind::Config);
    fails_with(locks.with_prefix("b:").install(), ErrorKind::Config);
    let _guard = Locks::current().unwrap().lock("order").blocking().unwrap();
    fails_with(locks.lock("a:order").blocking(), ErrorKind::Busy);
}
