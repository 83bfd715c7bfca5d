//! A primary on the small side of a partition grants nothing, though a replica there confirms.

use std::time::Duration;

use fnlock_tests::{Cluster, LONG, NO_GRACE, Network, PATIENCE, Sentinel, Server, eventually};

use crate::support::{assert_granted, assert_unavailable, client, granted_within};

#[test]
fn under_sentinel_a_key_is_not_granted_on_both_sides_of_a_partition() {
    let sentinel = Sentinel::with_a_favourite(Network::sentinel_settings(), Duration::from_secs(1));
    let [primary, near, far] = sentinel.servers() else {
        unreachable!()
    };
    let minority = [primary, near, &sentinel.sentinels()[0]];
    let is_minority = |port| minority.iter().any(|node| node.port() == port);
    let nodes = sentinel.servers().iter().chain(sentinel.sentinels());
    let networks = [(); 2].map(|()| Network::to(nodes.clone().map(Server::port)));
    let [inside, outside] = (networks.each_ref()).map(|it| {
        it.routes()
            .client(&sentinel.signed_url(NO_GRACE))
            .build()
            .unwrap()
    });
    assert_granted(&inside, "before");
    assert_granted(&outside, "before");

    networks[0].silence(|port| !is_minority(port));
    networks[1].silence(is_minority);
    sentinel.partition(&minority);
    eventually("the majority promotes its replica", || far.is_primary());
    assert!(primary.is_primary());
    let _guard = outside
        .lock("order")
        .ttl(LONG)
        .wait(PATIENCE)
        .blocking()
        .unwrap();
    let rival = inside.lock("order").wait(Duration::from_secs(5)).blocking();
    assert!(rival.is_err(), "both sides hold the key");
    assert!(primary.is_primary(), "the partition leaks");

    sentinel.heal();
    networks
        .iter()
        .flat_map(Network::proxies)
        .for_each(|proxy| proxy.restore());
    granted_within(PATIENCE, &inside, "after");
}

/// To those that still run, frozen nodes are the far side of a partition.
#[test]
fn on_a_cluster_a_primary_cut_off_with_one_of_its_two_replicas_grants_nothing() {
    let cluster = Cluster::steady();
    let primary = cluster.primary_of("{order}");
    let near = cluster.add_replica(primary);
    let locks = client(cluster.url());
    assert_granted(&locks, "{order}");

    let far = cluster
        .nodes()
        .iter()
        .filter(|node| node.port() != primary.port());
    far.clone().for_each(Server::pause);
    for _ in 0..3 {
        assert_unavailable(&locks, "{order}");
    }
    far.for_each(Server::resume);
    assert_granted(&locks, "{order}");

    // With the other primaries in reach, one replica of two is enough.
    near.stop();
    assert_granted(&locks, "{order}");
}
