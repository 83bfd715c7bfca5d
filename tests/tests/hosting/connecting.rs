//! Services with a quirk that must not keep fnlock from connecting.

use std::net::SocketAddr;
use std::time::Duration;

use fnlock::{ErrorKind, Locks};
use fnlock_tests::{Cluster, Mock, NO_GRACE, Server, eventually, fails_with};

use crate::support::{assert_granted, client, try_call};

/// As twemproxy does.
#[test]
fn a_proxy_that_hangs_up_on_commands_that_it_does_not_know_can_be_used() {
    let servers = [Server::start()];
    let unknown = ["HELLO", "CLIENT", "INFO", "WAIT", "CLUSTER", "SUBSCRIBE"].into_iter();
    let proxy = unknown.fold(Mock::builder(), |proxy, command| proxy.hang_up_on(command));
    let proxy = proxy.start(&servers);
    let url = proxy.url() + "&allow_eviction=true";
    let (holder, waiter) = (client(&url), client(&url));
    assert_granted(&holder, "ready");

    let guard = holder.lock("order").blocking().unwrap();
    let wait = |seconds| {
        waiter
            .lock("order")
            .wait(Duration::from_secs(seconds))
            .blocking()
    };
    fails_with(wait(2), ErrorKind::Busy);
    guard.release_blocking().unwrap();
    drop(wait(20).unwrap());
}

#[test]
fn a_short_timeout_works_without_info() {
    let user = "user app on >secret ~* &* +@all -info";
    let server = Server::builder().config(user).start();
    let url = server.url().replace("://", "://app:secret@") + "&timeout=150ms&allow_eviction=true";
    // A busy machine can miss so short a limit, but not every time.
    let attempt = || try_call(&Locks::builder(&url).connect_blocking()?, "order");
    let outcome = (0..50).fold(attempt(), |last, _| last.or_else(|_| attempt()));
    outcome.unwrap();
}

/// A cluster of one node, which gives out the mock's address as its own.
fn cluster_that_answers_select(line: &str) -> (Mock, [Server; 1]) {
    let servers = [Server::builder().config("cluster-enabled yes").start()];
    let [node] = &servers;
    let mock = Mock::builder().answer("SELECT", line).start(&servers);
    node.run(&[
        "CONFIG",
        "SET",
        "cluster-announce-port",
        &mock.port().to_string(),
    ]);
    // Redis 6.2 reads that setting only as it starts.
    node.run(&["CONFIG", "REWRITE"]);
    node.restart();
    let slots: Vec<u16> = (0..16_384).collect();
    redis::cmd("CLUSTER")
        .arg("ADDSLOTS")
        .arg(slots)
        .exec(&mut node.connection())
        .unwrap();
    eventually("the cluster is up", || {
        node.query::<String>(&["CLUSTER", "INFO"])
            .contains("cluster_state:ok")
    });
    (mock, servers)
}

fn database_3(mock: &Mock) -> String {
    format!("redis-cluster://127.0.0.1:{}/3{NO_GRACE}", mock.port())
}

/// As on Valkey 9.
#[test]
fn a_database_number_is_used_on_a_cluster_that_has_databases() {
    let (mock, _servers) = cluster_that_answers_select("+OK");
    assert_granted(&client(database_3(&mock)), "order");
    assert!(mock.has_seen("SELECT 3"));
}

#[test]
fn a_database_number_is_refused_on_a_cluster_that_has_none() {
    let (mock, _servers) =
        cluster_that_answers_select("-ERR SELECT is not allowed in cluster mode");
    fails_with(
        Locks::builder(database_3(&mock)).connect_blocking(),
        ErrorKind::Config,
    );
}

/// Knows one name, which has only the seed's port, and asks no name server.
struct SeedOnly(u16);

impl redis::io::AsyncDNSResolver for SeedOnly {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        host: &'b str,
        port: u16,
    ) -> redis::RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        let exists = host == "127.0.0.1" || (host, port) == ("localhost", self.0);
        let address = exists.then(|| SocketAddr::from(([127, 0, 0, 1], port)));
        Box::pin(async move { Ok(Box::new(address.into_iter()) as Box<_>) })
    }
}

/// The seed knows no node's host, and its own leads to none of them. Its redirections still name them.
#[test]
fn a_question_mark_in_cluster_slots_is_an_unknown_host() {
    let cluster = Cluster::steady();
    let seed = Mock::builder().replace("CLUSTER SLOTS", "$9\r\n127.0.0.1\r\n", "$1\r\n?\r\n");
    let seed = seed.start(&cluster.nodes()[..1]);
    let config = redis::AsyncConnectionConfig::new().set_dns_resolver(SeedOnly(seed.port()));
    let url = format!("redis-cluster://localhost:{}{NO_GRACE}", seed.port());
    let locks = Locks::builder(url)
        .connection_config(config)
        .build()
        .unwrap();
    for primary in cluster.primaries() {
        let tag = (0..).map(|number| format!("{{{number}}}"));
        let mut tags = tag.filter(|tag| cluster.primary_of(tag).port() == primary.port());
        assert_granted(&locks, &tags.next().unwrap());
    }
}
