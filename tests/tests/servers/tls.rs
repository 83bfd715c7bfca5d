//! A private certificate authority and client certificates, given through the builder.

use fnlock::{Builder, Locks};
use fnlock_tests::{Certificates, Cluster, PATIENCE, Sentinel, Server};

use crate::support::{client, cycle, refusal};
use crate::traffic::LOCK;

#[tokio::test]
async fn a_private_authority_is_trusted_only_when_it_is_given() {
    let certificates = Certificates::generate();
    let settings = Server::builder().tls(&certificates);
    let server = settings.config("tls-auth-clients no").start();

    let error = refusal(&client(server.url()), "order").await;
    assert!(error.to_string().contains("certificate"), "{error}");

    let trusting = Builder::from(certificates.anonymous_client(&server.bare_url()));
    let trusting = trusting.restart_grace(std::time::Duration::ZERO);
    cycle(&trusting.connect().await.unwrap(), "order").await;
}

#[tokio::test]
async fn a_server_that_asks_for_a_client_certificate_gets_one() {
    let certificates = Certificates::generate();
    let server = Server::builder().tls(&certificates).start();
    let using = |client| Locks::builder(server.url()).client(client).build().unwrap();

    refusal(
        &using(certificates.anonymous_client(&server.bare_url())),
        "order",
    )
    .await;
    cycle(&using(certificates.client(&server.bare_url())), "order").await;
}

#[tokio::test]
async fn the_certificates_are_used_for_every_node_of_sentinel_and_cluster() {
    let certificates = Certificates::generate();
    let settings = Server::builder().tls(&certificates);
    let using = |url: String, node: &Server| {
        let client = certificates.client(&node.bare_url());
        Locks::builder(url).client(client).build().unwrap()
    };

    let sentinel = Sentinel::start_with(settings.clone(), settings.clone(), PATIENCE);
    cycle(&using(sentinel.url(), &sentinel.sentinels()[0]), LOCK).await;

    let cluster = Cluster::start_with(settings, PATIENCE);
    let locks = using(cluster.url(), &cluster.nodes()[0]);
    for primary in cluster.primaries() {
        cycle(&locks, &cluster.key_on(primary, "order")).await;
    }
}
