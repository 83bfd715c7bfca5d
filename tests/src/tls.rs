//! A private certificate authority, and the certificates that it signs.

use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use redis::{ClientTlsConfig, TlsCertificates};

use crate::process::Scratch;

/// A new authority with a server and a client certificate for loopback. It must outlive its servers.
pub struct Certificates {
    folder: Scratch,
}

impl Certificates {
    /// Makes the keys and certificates.
    pub fn generate() -> Self {
        let folder = Scratch::new();
        write_certificates(&folder).expect("certificates can be made");
        Self { folder }
    }

    /// The authority's certificate, as a PEM file.
    pub fn authority_file(&self) -> PathBuf {
        self.folder.path().join("ca.crt")
    }

    /// A client for `url` that trusts the authority and shows a client certificate.
    pub fn client(&self, url: &str) -> redis::Client {
        let identity = ClientTlsConfig {
            client_cert: self.read("client.crt"),
            client_key: self.read("client.key"),
        };
        self.build_client(url, Some(identity))
    }

    /// A client for `url` that trusts the authority and shows no certificate.
    pub fn anonymous_client(&self, url: &str) -> redis::Client {
        self.build_client(url, None)
    }

    fn build_client(&self, url: &str, client_tls: Option<ClientTlsConfig>) -> redis::Client {
        let certificates = TlsCertificates {
            client_tls,
            root_cert: Some(self.read("ca.crt")),
        };
        redis::Client::build_with_tls(url, certificates).expect("a rediss:// URL")
    }

    pub(crate) fn server_config(&self) -> String {
        let file = |name| self.folder.path().join(name);
        format!(
            "tls-ca-cert-file {:?}\ntls-cert-file {:?}\ntls-key-file {:?}\ntls-replication yes\ntls-cluster yes",
            self.authority_file(),
            file("server.crt"),
            file("server.key"),
        )
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.folder.path().join(name)).expect("the file was written")
    }
}

fn write_certificates(folder: &Scratch) -> Result<(), rcgen::Error> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    folder.write("ca.crt", &authority.pem());

    for name in ["server", "client"] {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, name);
        folder.write(
            &format!("{name}.crt"),
            &params.signed_by(&key, &authority)?.pem(),
        );
        folder.write(&format!("{name}.key"), &key.serialize_pem());
    }
    Ok(())
}
