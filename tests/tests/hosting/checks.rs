//! `check()` fails where a lock would, and names each protection that is missing.

use std::time::Duration;

use fnlock::{ErrorKind, Health, Locks, Topology};
use fnlock_tests::{Cluster, Sentinel, Server, fails_with, wait_for};

use crate::support::client;

const REPLICA: &str = "confirmation by a replica";
const GRACE: &str = "grace after a restart";

fn missing(health: &Health) -> Vec<&'static str> {
    let missing = health.protections.iter().filter(|it| it.missing.is_some());
    missing.map(|protection| protection.name).collect()
}

#[track_caller]
fn assert_fix(health: &Health, name: &str, words: &str) {
    let protection = health.protections.iter().find(|it| it.name == name);
    let fix = protection.unwrap().missing.as_deref();
    assert!(fix.is_some_and(|fix| fix.contains(words)), "{health:?}");
}

#[test]
fn a_server_with_a_replica_has_every_protection_at_the_first_check() {
    let servers = Server::builder().start_with_replicas(1);
    let health = client(servers[0].bare_url()).check_blocking().unwrap();
    assert_eq!(
        (health.topology, missing(&health)),
        (Topology::Single, vec![])
    );
    assert_eq!(health.primaries, [servers[0].address()]);
    assert_eq!(health.protections.len(), 4);
    assert!(health.round_trip > Duration::ZERO);
    assert!(!servers[0].keys().iter().any(|key| key.contains("check")));

    let unconfirmed = client(servers[0].url() + "&replicas=0").check_blocking();
    assert_fix(&unconfirmed.unwrap(), REPLICA, "`replicas` is 0");
}

#[test]
fn a_lone_server_without_a_grace_lacks_those_two() {
    let server = Server::start();
    let health = client(server.url()).check_blocking().unwrap();
    assert_eq!(missing(&health), [GRACE, REPLICA]);
    assert_fix(&health, GRACE, "`restart_grace` is 0");
    assert_fix(&health, REPLICA, "add one");
}

#[test]
fn a_server_that_evicts_fails_the_check_unless_that_is_allowed() {
    let settings = Server::builder().config("maxmemory 100mb");
    let server = settings.config("maxmemory-policy allkeys-lru").start();
    fails_with(client(server.url()).check_blocking(), ErrorKind::Config);
    let allowed = client(server.url() + "&allow_eviction=true").check_blocking();
    assert_fix(&allowed.unwrap(), "no eviction", "noeviction");
}

#[test]
fn denied_commands_show_as_missing_protections() {
    let servers = Server::builder().start_with_replicas(1);
    servers[0].run(&["ACL", "SETUSER", "default", "-subscribe", "-wait"]);
    let health = client(servers[0].url()).check_blocking().unwrap();
    assert_fix(&health, "waiters are woken", "+subscribe");
    assert_fix(&health, REPLICA, "+wait");
}

#[test]
fn a_full_server_fails_the_check_until_it_has_room() {
    let server = Server::start();
    let locks = client(server.url());
    locks.check_blocking().unwrap();
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    fails_with(locks.check_blocking(), ErrorKind::Unavailable);
    server.run(&["CONFIG", "SET", "maxmemory", "0"]);
    wait_for("the check passes", || locks.check_blocking().ok());
}

#[test]
fn a_missing_replica_and_a_stopped_server_fail_the_check() {
    let servers = Server::builder().start_with_replicas(1);
    let locks = client(servers[0].url());
    assert_eq!(missing(&locks.check_blocking().unwrap()), [GRACE]);
    for server in servers.iter().rev() {
        server.stop();
        let error = locks.check_blocking().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    }
}

#[test]
fn sentinel_is_named_with_its_primary() {
    let sentinel = Sentinel::steady();
    let health = client(sentinel.url()).check_blocking().unwrap();
    assert_eq!(
        (health.topology, missing(&health)),
        (Topology::Sentinel, vec![GRACE])
    );
    assert_eq!(health.primaries, [sentinel.primary().address()]);
}

#[test]
fn every_primary_of_a_cluster_is_checked() {
    let cluster = Cluster::steady();
    let (locks, primaries) = (client(cluster.url()), cluster.primaries());
    let health = locks.check_blocking().unwrap();
    assert_eq!(
        (health.topology, missing(&health)),
        (Topology::Cluster, vec![GRACE])
    );
    assert_eq!(health.primaries.len(), primaries.len());
    for primary in primaries {
        assert!(health.primaries.contains(&primary.address()));
        primary.run(&["CONFIG", "SET", "maxmemory", "1"]);
        fails_with(locks.check_blocking(), ErrorKind::Unavailable);
        primary.run(&["CONFIG", "SET", "maxmemory", "0"]);
        wait_for("the check passes", || locks.check_blocking().ok());
    }
}

#[test]
fn the_memory_store_passes_outside_an_outage() {
    let locks = Locks::memory();
    assert_eq!(locks.check_blocking().unwrap().topology, Topology::Memory);
    locks.simulator().unwrap().outage(true);
    fails_with(locks.check_blocking(), ErrorKind::Unavailable);
}
