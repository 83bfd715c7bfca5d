//! Private authorities, client certificates and names, given in the URL, the builder or a client.

use fnlock::redis::AsyncConnectionConfig;
use fnlock::{Builder, ErrorKind, Locks};
use fnlock_tests::{
    Certificates, Cluster, NO_GRACE, PATIENCE, Role, Sentinel, Server, ServerBuilder, block_on,
};
use rustls::crypto::CryptoProvider;

use crate::support::{assert_kind, client, cycle, refusal};
use crate::traffic::LOCK;

/// Settings for a server that asks for no client certificate.
fn open_to_all(certificates: &Certificates) -> ServerBuilder {
    Server::builder()
        .tls(certificates)
        .config("tls-auth-clients no")
}

/// `url`, which has a query, with the authority as its CA file.
fn trusting(url: &str, certificates: &Certificates) -> String {
    format!(
        "{url}&tls_ca_file={}",
        certificates.authority_file().display()
    )
}

async fn assert_refused(url: &str, fix: &str) {
    let builder = Locks::builder(url).timeout(PATIENCE);
    let error = refusal(&builder.build().unwrap(), "order").await;
    assert_kind(&error, ErrorKind::Config);
    assert!(error.to_string().contains(fix), "{error}");
}

#[tokio::test]
async fn a_ca_file_in_the_url_is_trusted_and_no_other_authority_is() {
    let certificates = Certificates::generate();
    let server = open_to_all(&certificates).start();
    let url = trusting(&server.url(), &certificates);
    cycle(&client(&url), "order").await;
    cycle(
        &client(url.replace("rediss:", "redis:") + "&ssl=true"),
        "order",
    )
    .await;

    assert_refused(&server.url(), "tls_ca_file").await;
    assert_refused(
        &trusting(&server.url(), &Certificates::generate()),
        "tls_ca_file",
    )
    .await;
}

#[tokio::test]
async fn a_client_certificate_comes_from_the_url_or_the_builder() {
    let certificates = Certificates::generate();
    let server = Server::builder().tls(&certificates).start();
    let url = trusting(&server.url(), &certificates);
    refusal(&client(&url), "order").await;

    let [cert, key] = certificates.client_files();
    let files = format!(
        "&tls_cert_file={}&tls_key_file={}",
        cert.display(),
        key.display()
    );
    cycle(&client(url + &files), "order").await;

    let builder = || {
        Locks::builder(server.url())
            .tls_ca_file(certificates.authority_file())
            .tls_cert_file(&cert)
            .tls_key_file(&key)
    };
    cycle(&builder().build().unwrap(), "order").await;
    let configured = builder().connection_config(AsyncConnectionConfig::new());
    cycle(&configured.build().unwrap(), "order").await;
}

#[tokio::test]
async fn a_certificate_for_another_host_needs_the_name_to_verify() {
    let certificates = Certificates::naming(&["cache.test"]);
    let server = open_to_all(&certificates).start();
    let url = trusting(&server.url(), &certificates);
    cycle(
        &client(format!("{url}&tls_server_name=cache.test")),
        "order",
    )
    .await;

    assert_refused(&url, "tls_server_name").await;
    assert_refused(
        &format!("{url}&tls_server_name=other.test"),
        "tls_server_name",
    )
    .await;
}

#[tokio::test]
async fn a_self_signed_certificate_works_when_it_is_given_or_verification_is_skipped() {
    let certificates = Certificates::self_signed();
    let server = open_to_all(&certificates).start();
    let url = server.url();
    cycle(&client(trusting(&url, &certificates)), "order").await;
    for skip in [
        "&tls_insecure_skip_verify=true",
        "&ssl_cert_reqs=none",
        "#insecure",
    ] {
        cycle(&client(format!("{url}{skip}")), "order").await;
    }

    assert_refused(&url, "tls_ca_file").await;
    assert_refused(&trusting(&url, &Certificates::self_signed()), "tls_ca_file").await;
}

#[tokio::test]
async fn nodes_may_announce_addresses_while_their_certificate_names_only_the_host() {
    let certificates = Certificates::naming(&["localhost"]);
    let settings = open_to_all(&certificates);
    let at = |scheme: &str, node: &Server| {
        let url = format!("{scheme}://localhost:{}{NO_GRACE}", node.port());
        trusting(&url, &certificates)
    };

    let sentinel = Sentinel::start_with(settings.clone(), settings.clone(), PATIENCE);
    let url = at("rediss-sentinel", &sentinel.sentinels()[0]);
    cycle(&client(format!("{url}#{}", Sentinel::NAME)), LOCK).await;

    let cluster = Cluster::start_with(settings, PATIENCE);
    for scheme in ["rediss", "rediss-cluster"] {
        let locks = client(at(scheme, &cluster.nodes()[0]));
        for primary in cluster.primaries() {
            cycle(&locks, &cluster.key_on(primary, "order")).await;
        }
    }
}

#[test]
fn no_process_wide_provider_is_installed() {
    let program = Role::new("program", |args| {
        block_on(cycle(&client(&args[0]), "order"));
        println!("{}", CryptoProvider::get_default().is_some());
    });
    let certificates = Certificates::generate();
    let server = open_to_all(&certificates).start();
    let url = trusting(&server.url(), &certificates);
    assert_eq!(program.spawn(&[&url]).finish(), ["false"]);
}

#[tokio::test]
async fn a_private_authority_is_trusted_only_when_it_is_given() {
    let certificates = Certificates::generate();
    let server = open_to_all(&certificates).start();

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
