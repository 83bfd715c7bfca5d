//! A grant or a renewal counts only once a replica has it.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use fnlock::{ErrorKind, Locks};
use fnlock_tests::{PATIENCE, Proxy, Server, eventually, in_time};
use tokio::task::JoinSet;

use crate::support::{assert_kind, await_renewal, client, cycle, refusal, take};

fn primary_and_replica() -> (Server, Server) {
    let primary = Server::start();
    let replica = primary.add_replica();
    (primary, replica)
}

#[tokio::test]
async fn with_the_only_replica_frozen_no_body_runs_the_grant_is_undone_and_all_recovers() {
    let (primary, replica) = primary_and_replica();
    let locks = client(primary.url());
    let guard = take(&locks, "order").await;
    assert_eq!(replica.get("order"), primary.get("order"));
    guard.release().await.unwrap();

    replica.pause();
    assert_kind(&refusal(&locks, "order").await, ErrorKind::Unavailable);
    eventually("the grant is undone", || primary.get("order").is_none());

    replica.resume();
    cycle(&locks, "order").await;
}

#[tokio::test]
async fn a_renewal_that_no_replica_confirms_does_not_extend_the_lease() {
    let (primary, replica) = primary_and_replica();
    let locks = client(primary.url());
    let request = locks.lock("order").ttl(Duration::from_secs(1));
    let guard = request.wait(PATIENCE).await.unwrap();
    replica.pause();
    in_time(guard.lost()).await;
    assert_kind(&guard.release().await.unwrap_err(), ErrorKind::Lost);
}

#[tokio::test]
async fn a_primary_that_loses_its_replica_does_not_lower_the_requirement() {
    let (primary, replica) = primary_and_replica();
    let proxy = Proxy::start(&primary);
    let locks = client(proxy.url());
    cycle(&locks, "order").await;

    replica.stop();
    eventually("the primary is alone", || {
        primary.count("connected_slaves") == 0
    });
    assert_kind(&refusal(&locks, "a").await, ErrorKind::Unavailable);
    // A new connection asks the server afresh how many replicas it has.
    proxy.cut();
    assert_kind(&refusal(&locks, "b").await, ErrorKind::Unavailable);

    replica.restart();
    cycle(&locks, "order").await;
}

#[tokio::test]
async fn the_number_of_replicas_can_be_fixed_on_the_builder_or_in_the_url() {
    let servers = Server::builder().start_with_replicas(2);
    let url = servers[0].url();
    let with = |count| Locks::builder(&url).replicas(count).build().unwrap();
    let (by_builder, by_url) = (with(2), client(format!("{url}&replicas=2")));
    cycle(&by_url, "order").await;

    servers[2].pause();
    let errors = tokio::join!(refusal(&by_builder, "a"), refusal(&by_url, "b"));
    assert_kind(&errors.0, ErrorKind::Unavailable);
    assert_kind(&errors.1, ErrorKind::Unavailable);
    cycle(&with(1), "order").await;

    servers[1].pause();
    cycle(&with(0), "order").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_replica_does_not_starve_renewals() {
    let primary = Server::start();
    let link = Proxy::start(&primary);
    let following = format!("replicaof 127.0.0.1 {}", link.port());
    let _replica = Server::builder().config(following).start();
    let locks = client(primary.url() + "&replicas=1");
    let request = locks.lock("held").ttl(Duration::from_secs(3));
    let guard = request.wait(PATIENCE).await.unwrap();

    link.delay(Duration::from_millis(200));
    let mut crowd = JoinSet::new();
    for task in 0..500 {
        let locks = locks.clone();
        crowd.spawn(async move {
            for n in 0..u32::MAX {
                let _ = locks.lock(format!("{task}:{n}")).run(|_| async {}).await;
            }
        });
    }
    for _ in 0..4 {
        await_renewal(&primary, "held");
    }
    assert!(guard.is_held());
    crowd.shutdown().await;
    guard.release().await.unwrap();
}

/// A host name that follows the primary, as hosted services provide.
#[derive(Clone)]
struct Endpoint(Arc<AtomicU16>);

impl redis::io::AsyncDNSResolver for Endpoint {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _host: &'b str,
        _port: u16,
    ) -> redis::RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, self.0.load(Ordering::SeqCst)));
        Box::pin(async move { Ok(Box::new([address].into_iter()) as Box<_>) })
    }
}

/// Holds a lock while the replica is promoted, the name is moved, and `retire` deals with the primary.
async fn switch_over(retire: impl FnOnce(&Server, &Server)) {
    let (old, new) = primary_and_replica();
    let endpoint = Endpoint(Arc::new(old.port().into()));
    let config = redis::AsyncConnectionConfig::new().set_dns_resolver(endpoint.clone());
    let locks = Locks::builder(old.url()).connection_config(config);
    let locks = locks.build().unwrap();
    let guard = take(&locks, "held").await;

    new.run(&["REPLICAOF", "NO", "ONE"]);
    endpoint.0.store(new.port(), Ordering::SeqCst);
    retire(&old, &new);

    let _next = take(&locks, "next").await;
    assert!(new.get("next").is_some() && new.get("held").is_some());
    guard.release().await.unwrap();
    assert_eq!(new.get("held"), None);
}

#[tokio::test]
async fn a_primary_demoted_with_our_sockets_open_is_left_for_the_new_one() {
    switch_over(|old, new| old.run(&["REPLICAOF", "127.0.0.1", &new.port().to_string()])).await;
}

#[tokio::test]
async fn a_promoted_replica_serves_alone() {
    switch_over(|old, _| old.stop()).await;
}
