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
        Self::naming(&["localhost", "127.0.0.1"])
    }

    /// Makes them for these hosts only.
    pub fn naming(hosts: &[&str]) -> Self {
        let folder = Scratch::new();
        write_certificates(&folder, hosts).expect("certificates can be made");
        Self { folder }
    }

    /// The server shows the authority's own certificate, which names no host.
    pub fn self_signed() -> Self {
        let certificates = Self::generate();
        for (from, to) in [("ca.crt", "server.crt"), ("ca.key", "server.key")] {
            std::fs::copy(certificates.file(from), certificates.file(to))
                .expect("the file was written");
        }
        certificates
    }

    /// The authority's certificate, as a PEM file.
    pub fn authority_file(&self) -> PathBuf {
        self.file("ca.crt")
    }

    /// The client's certificate and its key, as PEM files.
    pub fn client_files(&self) -> [PathBuf; 2] {
        ["client.crt", "client.key"].map(|name| self.file(name))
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
        format!(
            "tls-ca-cert-file {:?}\ntls-cert-file {:?}\ntls-key-file {:?}\ntls-replication yes\ntls-cluster yes",
            self.authority_file(),
            self.file("server.crt"),
            self.file("server.key"),
        )
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.file(name)).expect("the file was written")
    }
}

fn write_certificates(folder: &Scratch, hosts: &[&str]) -> Result<(), rcgen::Error> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    folder.write("ca.crt", &authority.pem());
    folder.write("ca.key", &authority.key().serialize_pem());
    let hosts: Vec<String> = hosts.iter().map(|&host| host.into()).collect();

    for name in ["server", "client"] {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new(hosts.clone())?;
        params.distinguished_name.push(DnType::CommonName, name);
        folder.write(
            &format!("{name}.crt"),
            &params.signed_by(&key, &authority)?.pem(),
        );
        folder.write(&format!("{name}.key"), &key.serialize_pem());
    }
    Ok(())
}
