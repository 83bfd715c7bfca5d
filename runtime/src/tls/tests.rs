//! Handshakes in memory, with settings that come from a URL.

use std::io::Write;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use redis::{AsyncConnectionConfig, Client, ConnectionAddr};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{Connection, RootCertStore, ServerConfig, ServerConnection};
use tempfile::NamedTempFile;

use super::*;
use crate::target::{Target, adopt_client};
use crate::{ErrorKind, url};

/// A certificate with its key, in memory and in files.
struct Party {
    signed: CertifiedIssuer<'static, KeyPair>,
    files: [NamedTempFile; 2],
}

fn file(text: &str) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

fn naming(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Party {
    fn new(params: CertificateParams, issuer: Option<&Self>) -> Self {
        let key = KeyPair::generate().unwrap();
        let key_file = file(&key.serialize_pem());
        let signed = match issuer {
            Some(issuer) => CertifiedIssuer::signed_by(params, key, &issuer.signed),
            None => CertifiedIssuer::self_signed(params, key),
        };
        let signed = signed.unwrap();
        let files = [file(&signed.pem()), key_file];
        Self { signed, files }
    }

    fn authority_with(mut params: CertificateParams) -> Self {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self::new(params, None)
    }

    fn authority() -> Self {
        Self::authority_with(naming("authority.test"))
    }

    fn issue(&self, name: &str) -> Self {
        Self::new(naming(name), Some(self))
    }

    fn certificate(&self) -> &str {
        self.files[0].path().to_str().unwrap()
    }

    fn key(&self) -> &str {
        self.files[1].path().to_str().unwrap()
    }

    /// Settings that trust this certificate. `rest` is more of the query.
    fn trusted(&self, rest: &str) -> Tls {
        tls(&format!("tls_ca_file={}&{rest}", self.certificate()))
    }

    fn server(&self) -> Server<'_> {
        Server {
            certificate: self,
            key: self,
            client_authority: None,
        }
    }
}

struct Server<'a> {
    certificate: &'a Party,
    key: &'a Party,
    client_authority: Option<&'a Party>,
}

impl Server<'_> {
    fn start(&self, version: &'static rustls::SupportedProtocolVersion) -> ServerConnection {
        let builder = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[version])
            .unwrap();
        let builder = builder.with_client_cert_verifier(match self.client_authority {
            Some(authority) => {
                let mut roots = RootCertStore::empty();
                roots.add(authority.signed.der().clone()).unwrap();
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
                verifier.build().unwrap()
            }
            None => WebPkiClientVerifier::no_client_auth(),
        });
        let key = self.key.signed.key().serialize_der().try_into().unwrap();
        let key = provider().key_provider.load_private_key(key).unwrap();
        let chain = vec![self.certificate.signed.der().clone()];
        let shown = SingleCertAndKey::from(CertifiedKey::new(chain, key));
        ServerConnection::new(builder.with_cert_resolver(Arc::new(shown)).into()).unwrap()
    }

    /// The outcome in TLS 1.2 and 1.3: the name that the server was sent, or either side's error.
    fn meet(&self, tls: &Tls, host: &str) -> [Result<Option<String>, rustls::Error>; 2] {
        [&TLS12, &TLS13].map(|version| {
            let mut client = Connection::from(tls.session(host).unwrap());
            let mut server = Connection::from(self.start(version));
            for _ in 0..3 {
                deliver(&mut client, &mut server)?;
                deliver(&mut server, &mut client)?;
            }
            assert!(!client.is_handshaking() && !server.is_handshaking());
            let Connection::Server(server) = server else {
                unreachable!()
            };
            Ok(server.server_name().map(str::to_owned))
        })
    }

    #[track_caller]
    fn assert_accepted(&self, tls: &Tls, host: &str, sent_name: &str) {
        for outcome in self.meet(tls, host) {
            assert_eq!(outcome.unwrap().unwrap(), sent_name);
        }
    }

    #[track_caller]
    fn assert_refused(&self, tls: &Tls, host: &str, why: &str) {
        for outcome in self.meet(tls, host) {
            let error = format!("{:?}", outcome.unwrap_err());
            assert!(error.contains(why), "{error}");
        }
    }
}

fn deliver(from: &mut Connection, to: &mut Connection) -> Result<(), rustls::Error> {
    let mut bytes = Vec::new();
    while from.wants_write() {
        from.write_tls(&mut bytes).unwrap();
    }
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        to.read_tls(&mut rest).unwrap();
        to.process_new_packets()?;
    }
    Ok(())
}

const HOST: &str = "cache.test";

fn endpoint(query: &str) -> url::Endpoint {
    let parsed = url::parse(&format!("rediss://{HOST}?{query}"));
    parsed.unwrap().endpoint.unwrap()
}

fn tls(query: &str) -> Tls {
    let target = Target::new(endpoint(query), None).unwrap();
    assert!(!target.dialled_by_redis_crate);
    target.tls.unwrap()
}

#[track_caller]
fn assert_config_error(outcome: Result<Target, Error>, words: &[&str]) {
    let error = outcome.err().expect("it is refused");
    assert_eq!(error.kind(), ErrorKind::Config);
    let text = error.to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
    assert!(!text.contains("hunter2"), "{text}");
}

#[test]
fn a_private_authority_is_trusted_only_when_given_and_no_provider_is_installed() {
    let authority = Party::authority();
    let node = authority.issue(HOST);
    let server = node.server();
    server.assert_accepted(&authority.trusted(""), HOST, HOST);
    server.assert_refused(&tls(""), HOST, "UnknownIssuer");
    server.assert_refused(&Party::authority().trusted(""), HOST, "BadSignature");
    assert!(CryptoProvider::get_default().is_none());
}

#[test]
fn a_node_may_show_the_url_s_host_or_its_own_address_but_no_other() {
    let authority = Party::authority();
    let tls = authority.trusted("");
    for (name, host, sent) in [
        (HOST, "10.0.0.1", HOST),
        (HOST, "node.test", "node.test"),
        ("10.0.0.1", "10.0.0.1", HOST),
        ("::1", "::1", HOST),
        ("node.test", "node.test", "node.test"),
    ] {
        let node = authority.issue(name);
        node.server().assert_accepted(&tls, host, sent);
    }
    for (name, host) in [("other.test", HOST), ("10.0.0.2", "10.0.0.1")] {
        let node = authority.issue(name);
        node.server().assert_refused(&tls, host, "NotValidForName");
    }
}

#[test]
fn a_name_to_verify_replaces_all_others() {
    let authority = Party::authority();
    let tls = authority.trusted("tls_server_name=inner.test");
    let (named, other) = (authority.issue("inner.test"), authority.issue(HOST));
    named.server().assert_accepted(&tls, HOST, "inner.test");
    other.server().assert_refused(&tls, HOST, "NotValidForName");
}

#[test]
fn a_self_signed_certificate_is_pinned_whatever_it_names() {
    for make in [Party::authority_with, |params| Party::new(params, None)] {
        let (node, twin) = (make(naming("other.test")), make(naming("other.test")));
        let tls = node.trusted("");
        node.server().assert_accepted(&tls, HOST, HOST);
        twin.server().assert_refused(&tls, HOST, "Certificate");
        let without_the_key = Server {
            key: &twin,
            ..node.server()
        };
        without_the_key.assert_refused(&tls, HOST, "BadSignature");

        let mut old = naming(HOST);
        old.not_after = rcgen::date_time_ymd(2001, 1, 1);
        let old = make(old);
        let tls = old.trusted("");
        old.server().assert_refused(&tls, HOST, "Expired");
    }
}

#[test]
fn skipping_verification_accepts_any_certificate() {
    let tls = tls("tls_insecure_skip_verify=true");
    let node = Party::authority();
    node.server().assert_accepted(&tls, HOST, HOST);
}

#[test]
fn a_client_certificate_comes_from_two_files_or_one() {
    let authority = Party::authority();
    let (node, client) = (authority.issue(HOST), authority.issue("client.test"));
    let server = Server {
        client_authority: Some(&authority),
        ..node.server()
    };
    let both = file(&(client.signed.pem() + &client.signed.key().serialize_pem()));
    for files in [
        format!("{}&tls_key_file={}", client.certificate(), client.key()),
        both.path().display().to_string(),
    ] {
        let tls = authority.trusted(&format!("tls_cert_file={files}"));
        server.assert_accepted(&tls, HOST, HOST);
    }
    server.assert_refused(&authority.trusted(""), HOST, "NoCertificates");
}

#[test]
fn a_failed_handshake_names_the_option_that_mends_it() {
    let authority = Party::authority();
    let node = authority.issue("other.test");
    for (tls, option) in [
        (Party::authority().trusted(""), "`tls_ca_file`"),
        (authority.trusted(""), "`tls_server_name`"),
    ] {
        let [_, outcome] = node.server().meet(&tls, HOST);
        let error = failure(HOST, outcome.unwrap_err());
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(option), "{error}");
    }
    let alert = |alert| failure(HOST, rustls::Error::AlertReceived(alert));
    let anonymous = alert(AlertDescription::CertificateRequired).to_string();
    assert!(anonymous.contains("`tls_cert_file`"), "{anonymous}");
    assert!(alert(AlertDescription::InternalError).is_retryable());
}

#[test]
fn a_bad_file_is_named_with_the_fix() {
    let (party, other) = (Party::authority(), Party::authority());
    let (cert, key) = (party.certificate(), party.key());
    for (query, words) in [
        (format!("tls_ca_file={cert}.gone"), [cert, "check the path"]),
        (format!("tls_ca_file={key}"), [key, "BEGIN CERTIFICATE"]),
        (format!("tls_cert_file={cert}"), [cert, "`tls_key_file`"]),
        (format!("tls_key_file={key}"), ["needs", "`tls_cert_file`"]),
        (format!("tls_ca_file={cert}#insecure"), ["skipped", "keep"]),
        ("tls_cert_file=-----BEGIN hunter2".into(), ["path", "not"]),
        ("tls_server_name=a:1".into(), ["tls_server_name", ""]),
    ] {
        for config in [None, Some(AsyncConnectionConfig::new())] {
            assert_config_error(Target::new(endpoint(&query), config), &words);
        }
    }
    let mixed = endpoint(&format!(
        "tls_cert_file={cert}&tls_key_file={}",
        other.key()
    ));
    assert_config_error(Target::new(mixed, None), &[cert, other.key(), "own key"]);
}

#[test]
fn where_the_redis_crate_dials_an_option_is_carried_over_or_refused() {
    let authority = Party::authority();
    let ca_file = format!("tls_ca_file={}", authority.certificate());
    let configured = |query| Target::new(endpoint(query), Some(AsyncConnectionConfig::new()));
    let carried = configured(&ca_file).unwrap();
    assert!(carried.dialled_by_redis_crate && carried.tls.is_none());
    std::assert_matches!(
        configured("#insecure").unwrap().endpoint.info.addr(),
        ConnectionAddr::TcpTls { insecure: true, .. }
    );

    let with_client = |query, client: &Client| {
        let mut endpoint = endpoint(query);
        adopt_client(&mut endpoint, client.get_connection_info())?;
        Target::new(endpoint, None)
    };
    let own = Client::open(carried.endpoint.info).unwrap();
    assert!(with_client("", &own).unwrap().dialled_by_redis_crate);
    assert_config_error(with_client(&ca_file, &own), &["own certificates"]);
    assert_config_error(with_client("sni=a.test", &own), &["tls_server_name"]);

    let plain = Client::open("rediss://elsewhere.test:1/2").unwrap();
    let target = with_client(&ca_file, &plain).unwrap();
    assert!(target.tls.is_some());
    assert_eq!(target.endpoint.info.addr().to_string(), "cache.test:6379");
    assert_eq!(target.endpoint.info.redis_settings().db(), 2);
}
