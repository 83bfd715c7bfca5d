//! A write counts only if the replica that would be promoted has it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering};
use std::thread::{scope, sleep};
use std::time::Duration;

use fnlock::Locks;
use fnlock_tests::{
    Gateway, LONG, Mock, NO_GRACE, Network, PATIENCE, Proxy, Sentinel, Server, eventually,
};

use crate::support::{assert_granted, assert_unavailable, charge, client, try_call};

/// Sentinels that notice no outage by themselves, and that would promote the second server.
fn with_a_favourite() -> Sentinel {
    Sentinel::with_a_favourite(Network::sentinel_settings(), PATIENCE)
}

#[test]
fn two_processes_that_start_behind_haproxy_during_a_planned_failover_do_not_both_hold_a_key() {
    let sentinel = Sentinel::steady();
    let haproxy = Gateway::haproxy(sentinel.servers(), Duration::from_millis(200));
    let url = haproxy.bare_url() + NO_GRACE;
    assert_granted(&client(&url), "before");

    let old = sentinel.primary();
    let new = sentinel.failover();
    haproxy.await_up(new);
    assert!(
        old.is_primary(),
        "the old primary was demoted before the test began"
    );
    // HAProxy takes turns between the two.
    let guards: Vec<_> = scope(|scope| {
        let take = || client(&url).lock("order").ttl(LONG).blocking();
        let takers: Vec<_> = (0..4).map(|_| scope.spawn(take)).collect();
        takers
            .into_iter()
            .flat_map(|taker| taker.join().unwrap())
            .collect()
    });
    assert!(guards.len() <= 1, "{} holders", guards.len());
    assert!(guards.is_empty() || new.get("order").is_some());

    old.run(&["REPLICAOF", "127.0.0.1", &new.port().to_string()]);
    assert_granted(&client(&url), "after");
}

#[test]
fn a_record_is_not_repeated_when_the_favourite_replica_stalls_and_the_primary_dies() {
    let sentinel = with_a_favourite();
    let [primary, favourite, _] = sentinel.servers() else {
        unreachable!()
    };
    let (locks, runs) = (client(sentinel.signed_url(NO_GRACE)), AtomicU32::new(0));
    assert_granted(&locks, "before");

    primary.stall(favourite);
    // It may refuse, but then its body has not run.
    let _ = charge(&locks, &runs);
    primary.stop();
    favourite.resume();
    for voter in sentinel.sentinels() {
        voter.run(&[
            "SENTINEL",
            "SET",
            Sentinel::NAME,
            "down-after-milliseconds",
            "1000",
        ]);
    }
    sentinel.primary();
    eventually("the new primary serves", || charge(&locks, &runs).is_ok());
    assert_eq!(runs.load(Ordering::SeqCst), 1);
}

#[test]
fn with_equal_priorities_a_frozen_replica_of_two_holds_calls_up_only_briefly() {
    let sentinel = Sentinel::steady();
    let locks = Locks::builder(sentinel.url())
        .timeout(PATIENCE / 12)
        .build()
        .unwrap();
    assert_granted(&locks, "before");
    sentinel.replicas()[0].pause();
    // The sentinels take a minute to notice, so a client that waited for them would fail.
    for _ in 0..5 {
        try_call(&locks, "during").unwrap();
    }
}

/// Takes keys from before `promote` until well after, and requires that `heir` has them all.
fn assert_loses_no_grant(locks: &Locks, heir: &Server, promote: impl FnOnce() + Send) {
    assert_granted(locks, "before");
    let mut guards = Vec::new();
    scope(|scope| {
        let promotion = scope.spawn(|| {
            promote();
            eventually("the heir is promoted", || heir.is_primary());
            sleep(Duration::from_secs(3));
        });
        for number in (0..).take_while(|_| !promotion.is_finished()) {
            guards.extend(locks.lock(format!("order:{number}")).ttl(LONG).blocking());
            sleep(Duration::from_millis(20));
        }
    });
    let lost = guards
        .iter()
        .filter(|guard| heir.get(guard.key()).is_none());
    assert_eq!(lost.count(), 0, "of {} grants", guards.len());
}

/// Has `leader` promote the favourite. The news is held up, as it is for a moment in any failover:
/// the other sentinels do not hear it, and the other replica goes on confirming.
fn order_failover(sentinel: &Sentinel, leader: &Server) {
    sentinel.servers()[2].run(&["ACL", "SETUSER", "default", "-slaveof", "-replicaof"]);
    leader.run(&[
        "SENTINEL",
        "SET",
        Sentinel::NAME,
        "rename-command",
        "PUBLISH",
        "UNHEARD",
    ]);
    eventually("the sentinel begins a failover", || {
        leader
            .try_query::<()>(&["SENTINEL", "FAILOVER", Sentinel::NAME])
            .is_ok()
    });
}

fn assert_loses_no_grant_with_the_leader(hinder: impl FnOnce(&Proxy) + Send) {
    let sentinel = with_a_favourite();
    let [_, favourite, _] = sentinel.servers() else {
        unreachable!()
    };
    let leader = &sentinel.sentinels()[2];
    let nodes = sentinel.servers().iter().chain(sentinel.sentinels());
    let network = Network::to(nodes.map(Server::port));
    let locks = network
        .routes()
        .client(&sentinel.signed_url(NO_GRACE))
        .build()
        .unwrap();
    assert_loses_no_grant(&locks, favourite, || {
        hinder(network.proxy(leader.port()));
        order_failover(&sentinel, leader);
    });
}

#[test]
fn a_planned_failover_whose_leader_is_out_of_reach_loses_no_grant() {
    assert_loses_no_grant_with_the_leader(|proxy| proxy.silence());
}

#[test]
fn a_planned_failover_whose_leader_answers_late_loses_no_grant() {
    assert_loses_no_grant_with_the_leader(|proxy| proxy.delay(Duration::from_millis(300)));
}

#[test]
fn a_planned_failover_to_a_replica_that_was_just_down_loses_no_grant() {
    let sentinel = Sentinel::with_a_favourite(Network::sentinel_settings(), Duration::from_secs(1));
    let [primary, favourite, _] = sentinel.servers() else {
        unreachable!()
    };
    let locks = client(sentinel.signed_url(NO_GRACE));
    assert_loses_no_grant(&locks, favourite, || {
        primary.stall(favourite);
        sleep(Duration::from_secs(4));
        favourite.resume();
        order_failover(&sentinel, &sentinel.sentinels()[0]);
    });
}

/// As on Kvrocks.
#[test]
fn a_replica_that_is_listed_without_a_state_is_waited_for() {
    let servers = Server::builder().start_with_replicas(1);
    let service = Mock::builder().info(|line| {
        let is_missing = |field: &&str| field.starts_with("state=") || field.starts_with("lag=");
        let fields: Vec<_> = line.split(',').filter(|field| !is_missing(field)).collect();
        (!line.starts_with("repl_backlog")).then(|| fields.join(","))
    });
    let service = service.start(&servers[..1]);
    let locks = client(service.url());
    assert_granted(&locks, "before");
    servers[1].pause();
    assert_unavailable(&locks, "during");
    servers[1].resume();
    assert_granted(&locks, "after");
}

/// Sentinel promotes a replica whose link has been down for less than ten `down-after-milliseconds`.
#[test]
fn nothing_is_granted_while_the_favourite_replica_is_up_without_its_link() {
    let sentinel = with_a_favourite();
    let [primary, favourite, _] = sentinel.servers() else {
        unreachable!()
    };
    let url = sentinel.signed_url(NO_GRACE);
    let old = client(&url);
    assert_granted(&old, "before");

    let (_, password): (String, String) = favourite.query(&["CONFIG", "GET", "masterauth"]);
    favourite.run(&["CONFIG", "SET", "masterauth", "wrong"]);
    favourite.run(&["CONFIG", "SET", "masteruser", "nobody"]);
    favourite.run(&["CLIENT", "KILL", "TYPE", "master"]);
    eventually("every sentinel sees that the link is down", || {
        sentinel.sentinels().iter().all(|voter| {
            let replicas: Vec<Vec<String>> = voter.query(&["SENTINEL", "REPLICAS", Sentinel::NAME]);
            replicas.concat().iter().any(|word| word == "err")
        })
    });
    assert_eq!(primary.count("connected_slaves"), 1);
    assert_unavailable(&old, "during");
    assert_unavailable(&client(&url), "during");

    favourite.run(&["CONFIG", "SET", "masteruser", ""]);
    favourite.run(&["CONFIG", "SET", "masterauth", &password]);
    assert_granted(&old, "after");
}

#[test]
fn a_process_that_was_idle_while_a_replica_came_and_took_over_is_granted_nothing() {
    let primary = Server::start();
    let idle = client(primary.url());
    assert_granted(&idle, "before");

    let replica = primary.add_replica();
    let busy = client(primary.url());
    eventually("a process has marked the replica", || {
        assert_granted(&busy, "meanwhile");
        primary.get("fnlock:replicas").is_some()
    });
    // Longer than a process goes on trusting its own last look.
    sleep(Duration::from_millis(3100));
    replica.run(&["REPLICAOF", "NO", "ONE"]);
    eventually("the replica has left", || {
        primary.count("connected_slaves") == 0
    });
    assert_unavailable(&idle, "after");
}

/// Leads each new connection to whichever port it has then, as a proxy's address does.
#[derive(Clone)]
struct Endpoint(Arc<AtomicU16>);

impl redis::io::AsyncDNSResolver for Endpoint {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _host: &'b str,
        _port: u16,
    ) -> redis::RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        let address = SocketAddr::from(([127, 0, 0, 1], self.0.load(Ordering::SeqCst)));
        Box::pin(async move { Ok(Box::new([address].into_iter()) as Box<_>) })
    }
}

#[test]
fn once_a_large_record_has_found_the_new_primary_nothing_is_granted_on_the_old() {
    let servers = Server::builder().start_with_replicas(1);
    let [old, new] = &servers[..] else {
        unreachable!()
    };
    let endpoint = Endpoint(Arc::new(old.port().into()));
    let config = redis::AsyncConnectionConfig::new().set_dns_resolver(endpoint.clone());
    let locks = Locks::builder(old.url())
        .connection_config(config)
        .build()
        .unwrap();
    eventually("the replica confirms", || {
        assert_granted(&locks, "before");
        new.get("fnlock:replicas").is_some()
    });

    let report = locks.idempotent("report").name("report").run_blocking(|_| {
        new.run(&["REPLICAOF", "NO", "ONE"]);
        endpoint.0.store(new.port(), Ordering::SeqCst);
        Ok::<_, fnlock::Error>("r".repeat(200_000))
    });
    report.unwrap();
    let _guard = locks.lock("order").wait(PATIENCE).blocking().unwrap();
    assert!(new.get("order").is_some());
}

#[test]
fn nothing_is_granted_just_after_the_sentinels_have_given_up_a_stalled_favourite() {
    let sentinel = Sentinel::with_a_favourite(Server::builder(), Duration::from_secs(1));
    let [primary, favourite, _] = sentinel.servers() else {
        unreachable!()
    };
    let locks = client(sentinel.url());
    assert_granted(&locks, "before");

    primary.stall(favourite);
    eventually("every sentinel takes it to be down", || {
        sentinel.sentinels().iter().all(|voter| {
            let replicas: Vec<Vec<String>> = voter.query(&["SENTINEL", "REPLICAS", Sentinel::NAME]);
            replicas.concat().iter().any(|word| word.contains("s_down"))
        })
    });
    assert_unavailable(&locks, "during");
    assert_granted(&locks, "once it counts as gone");
    favourite.resume();
}
