//! TLS sessions for a deployment's nodes. No sockets, and no change to rustls's global state.

mod files;
#[cfg(test)]
mod tests;
mod verifier;

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError, ClientConfig, ClientConnection};

pub(crate) use self::files::for_redis_crate;
use self::verifier::Verifier;
use crate::Error;
use crate::url::TlsOptions;

/// The TLS settings that every node of a deployment shares. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Tls(Arc<Shared>);

struct Shared {
    config: ClientConfig,
    /// Its names are `tls_server_name`, or else the URL's hosts.
    verifier: Verifier,
    /// Whether a node's certificate may name just that node.
    accepts_own_name: bool,
}

impl Tls {
    /// Reads the files that `options` names. `hosts` are the URL's.
    pub(crate) fn new(options: &TlsOptions, hosts: &[&str]) -> Result<Self, Error> {
        let provider = provider();
        let names = match &options.server_name {
            Some(name) => vec![server_name(name).ok_or_else(|| {
                Error::config(
                    "`tls_server_name` must be a host name or an IP address, with no port",
                )
            })?],
            None => hosts.iter().copied().filter_map(server_name).collect(),
        };
        let verifier = Verifier {
            trust: files::trust(options)?.map(Arc::new),
            names,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier.clone()));
        let mut config = match files::Identity::read(options)? {
            Some(identity) => identity.add_to(builder)?,
            None => builder.with_no_client_auth(),
        };
        // Nodes share a name but not their sessions, and connections are few and long.
        config.resumption = Resumption::disabled();
        Ok(Self(Arc::new(Shared {
            config,
            verifier,
            accepts_own_name: options.server_name.is_none(),
        })))
    }

    /// A new session with the node at `host`, which is a name or an IP address.
    ///
    /// Nodes often announce bare addresses while they all show a certificate for the URL's host.
    /// So either name will do.
    pub(crate) fn session(&self, host: &str) -> Result<ClientConnection, Error> {
        let mut verifier = self.0.verifier.clone();
        if self.0.accepts_own_name {
            verifier.names.splice(..0, server_name(host));
        }
        // An IP address cannot be sent as SNI, which some proxies route by.
        let names = &verifier.names;
        let dns_name = names.iter().find(|it| matches!(it, ServerName::DnsName(_)));
        let sent = dns_name.or(names.first()).cloned().ok_or_else(|| {
            Error::config(format!(
                "no certificate can name the host {host:?}; set `tls_server_name`"
            ))
        })?;
        let mut config = self.0.config.clone();
        config
            .dangerous()
            .set_certificate_verifier(Arc::new(verifier));
        ClientConnection::new(Arc::new(config), sent).map_err(unusable)
    }
}

/// The error for a session with `address` that failed. A fault of a certificate names its fix.
pub(crate) fn failure(address: &str, error: rustls::Error) -> Error {
    use AlertDescription::{
        BadCertificate, CertificateExpired, CertificateRequired, CertificateUnknown, UnknownCA,
    };
    use CertificateError::{NotValidForName, NotValidForNameContext};
    use rustls::Error::{AlertReceived, InvalidCertificate};
    let fix = match &error {
        InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "give a name that it has as `tls_server_name`"
        }
        _ if verifier::is_about_dates(&error) => "renew it, or correct this machine's clock",
        InvalidCertificate(_) => {
            "give its authority's certificate, or the server's if it is self-signed, as `tls_ca_file`"
        }
        AlertReceived(
            BadCertificate | CertificateExpired | CertificateRequired | CertificateUnknown
            | UnknownCA,
        ) => "give a client certificate that it accepts as `tls_cert_file` and `tls_key_file`",
        _ => {
            let message = format!("cannot reach Redis at {address} over TLS: {error}");
            return Error::unavailable(message).with_source(error);
        }
    };
    Error::config(format!("cannot use Redis at {address}: {error}; {fix}")).with_source(error)
}

/// The `redis` crate panics without a process-wide provider. This does nothing if there is one.
pub(crate) fn provide_for_redis_crate() {
    _ = Arc::unwrap_or_clone(provider()).install_default();
}

/// The application's choice, if it has made one.
fn provider() -> Arc<CryptoProvider> {
    #[expect(
        deprecated,
        reason = "ring builds everywhere; a program can install another"
    )]
    let ring = || Arc::new(rustls::crypto::ring::default_provider());
    CryptoProvider::get_default().map_or_else(ring, Arc::clone)
}

fn server_name(host: &str) -> Option<ServerName<'static>> {
    host.to_owned().try_into().ok()
}

fn unusable(error: rustls::Error) -> Error {
    Error::config(format!(
        "cannot use this program's rustls provider: {error}"
    ))
    .with_source(error)
}
