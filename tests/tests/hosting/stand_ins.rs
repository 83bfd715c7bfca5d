//! Only something that has confirmed a write is a replica. What merely looks like one stops no grant.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use fnlock::Locks;
use fnlock_tests::{Mock, Server, eventually};

use crate::support::{assert_granted, client, try_call, watch};

/// Both a client that was there before and a new one, for longer than either takes to look again.
fn assert_grants_go_on(old: &Locks, url: &str) {
    let (new, started) = (client(url), Instant::now());
    while started.elapsed() < Duration::from_secs(4) {
        try_call(&new, "new").unwrap();
        try_call(old, "old").unwrap();
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn patient_url(server: &Server) -> String {
    server.url() + "&timeout=5s"
}

fn await_online(primary: &Server) {
    eventually("the primary lists it as online", || {
        primary
            .info("slave0")
            .is_some_and(|line| line.contains("state=online"))
    });
}

/// Asks for a copy of the data as `redis-cli` does, and never acknowledges anything.
fn start_copy(primary: &Server, options: &[&str]) -> TcpStream {
    let mut copy = TcpStream::connect(primary.address()).unwrap();
    for option in options {
        write!(copy, "REPLCONF {option}\r\n").unwrap();
        copy.read_exact(&mut [0; 5]).unwrap();
    }
    copy.write_all(b"SYNC\r\n").unwrap();
    copy
}

#[test]
fn grants_go_on_while_a_first_replica_loads_its_snapshot() {
    let primary = Server::start();
    let fill = "for i = 1, 600 do redis.call('SET', 'data:' .. i, string.rep(i, 40)) end";
    primary.run(&["EVAL", fill, "0"]);
    let old = client(patient_url(&primary));
    assert_granted(&old, "before");
    // A tenth of a second for each key, and it answers nobody meanwhile.
    let replica = Server::builder().config("key-load-delay 100000").start();
    replica.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
    await_online(&primary);
    assert_grants_go_on(&old, &patient_url(&primary));
}

#[test]
fn grants_go_on_during_and_after_redis_cli_replica() {
    let primary = Server::start();
    let old = client(patient_url(&primary));
    assert_granted(&old, "before");
    let copy = start_copy(&primary, &[]);
    await_online(&primary);
    assert_grants_go_on(&old, &patient_url(&primary));
    drop(copy);
    assert_grants_go_on(&old, &patient_url(&primary));
}

#[test]
fn under_sentinel_grants_go_on_after_redis_cli_rdb() {
    let sentinel = watch(vec![Server::start()]);
    let url = sentinel.url_with("?restart_grace=0s&timeout=5s");
    let (old, primary) = (client(&url), sentinel.primary());
    assert_granted(&old, "before");
    let mut copy = start_copy(primary, &["capa eof", "rdb-only 1"]);
    copy.read_exact(&mut [0; 100]).unwrap();
    drop(copy);
    eventually("the copy is over", || {
        primary.count("connected_slaves") == 0
    });
    assert_eq!(primary.count("repl_backlog_active"), 1);
    assert_grants_go_on(&old, &url);
}

/// As on Azure Managed Redis.
#[test]
fn a_placeholder_replica_that_never_confirms_stops_no_grant() {
    const PLACEHOLDER: &str =
        "connected_slaves:1\r\nslave0:ip=0.0.0.0,port=0,state=online,offset=0,lag=0";
    let servers = [Server::start()];
    let service =
        Mock::builder().info(|line| Some(line.replace("connected_slaves:0", PLACEHOLDER)));
    let service = service.start(&servers);
    let url = service.url() + "&timeout=5s";
    assert_grants_go_on(&client(&url), &url);
}

/// `WAIT` counts anything that is listed, on a connection that has written nothing.
#[test]
fn a_refused_call_does_not_make_a_replica_of_redis_cli() {
    let primary = Server::start();
    let locks = client(patient_url(&primary));
    let _held = locks.lock("held").blocking().unwrap();
    let rival = client(patient_url(&primary));
    assert_granted(&rival, "before");
    let _copy = start_copy(&primary, &[]);
    await_online(&primary);
    // Longer than the time between two looks at the replicas.
    std::thread::sleep(Duration::from_millis(1100));
    fnlock_tests::fails_with(rival.lock("held").blocking(), fnlock::ErrorKind::Busy);
    try_call(&rival, "after").unwrap();
}
