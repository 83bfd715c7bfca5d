//! Reading certificates and keys. An error names the option and the file, never its contents.

use std::fmt::Display;
use std::path::Path;

use redis::{Client, ClientTlsConfig, ConnectionInfo, TlsCertificates};
use rustls::client::WantsClientCert;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};

use super::verifier::Trust;
use crate::Error;
use crate::url::TlsOptions;

struct PemFile<'a> {
    option: &'static str,
    path: &'a Path,
    bytes: Vec<u8>,
}

impl<'a> PemFile<'a> {
    fn read(option: &'static str, path: &'a Path) -> Result<Self, Error> {
        // Its error would otherwise show a private key.
        if path.to_string_lossy().contains("-----BEGIN") {
            return Err(Error::config(format!(
                "`{option}` takes the path of a file, not its contents"
            )));
        }
        let mut file = Self {
            option,
            path,
            bytes: Vec::new(),
        };
        file.bytes = std::fs::read(path).map_err(|error| {
            file.error(format_args!(
                "cannot be read: {error}; check the path and its permissions"
            ))
        })?;
        Ok(file)
    }

    fn error(&self, problem: impl Display) -> Error {
        Error::config(format!("`{}` {:?} {problem}", self.option, self.path))
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.bytes).collect();
        all.ok().filter(|all| !all.is_empty()).ok_or_else(|| {
            self.error("has no readable certificate; give a PEM file, with `BEGIN CERTIFICATE`")
        })
    }

    fn trust(&self) -> Result<Trust, Error> {
        let pinned = self.certificates()?;
        let mut roots = RootCertStore::empty();
        for certificate in &pinned {
            roots.add(certificate.clone()).map_err(|error| {
                self.error(format_args!(
                    "has a damaged certificate ({error}); remove or replace it"
                ))
            })?;
        }
        Ok(Trust { roots, pinned })
    }
}

fn ca_file(options: &TlsOptions) -> Result<Option<PemFile<'_>>, Error> {
    let path = options.ca_file.as_deref();
    path.map(|path| PemFile::read("tls_ca_file", path))
        .transpose()
}

/// The CA file's certificates, or else the system's. `None` if nothing is verified.
pub(super) fn trust(options: &TlsOptions) -> Result<Option<Trust>, Error> {
    if options.skip_verify {
        return Ok(None);
    }
    if let Some(file) = ca_file(options)? {
        return file.trust().map(Some);
    }
    let found = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        let cause = found.errors.first().map(|error| format!(" ({error})"));
        return Err(Error::config(format!(
            "this system has no root certificates{}; install its ca-certificates package, or set \
             `tls_ca_file`",
            cause.unwrap_or_default()
        )));
    }
    let pinned = Vec::new();
    Ok(Some(Trust { roots, pinned }))
}

/// A client certificate and its key, which may share a file.
pub(super) struct Identity<'a> {
    certificate: PemFile<'a>,
    key: PemFile<'a>,
}

impl<'a> Identity<'a> {
    pub(super) fn read(options: &'a TlsOptions) -> Result<Option<Self>, Error> {
        let Some(path) = &options.cert_file else {
            return Ok(None);
        };
        Ok(Some(Self {
            certificate: PemFile::read("tls_cert_file", path)?,
            key: match &options.key_file {
                Some(path) => PemFile::read("tls_key_file", path)?,
                None => PemFile::read("tls_cert_file", path)?,
            },
        }))
    }

    fn parse(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), Error> {
        let chain = self.certificate.certificates()?;
        let key = PrivateKeyDer::from_pem_slice(&self.key.bytes).map_err(|_| {
            self.key.error(
                "has no readable private key; give a PEM file without a passphrase as `tls_key_file`",
            )
        })?;
        Ok((chain, key))
    }

    pub(super) fn add_to(
        &self,
        builder: ConfigBuilder<ClientConfig, WantsClientCert>,
    ) -> Result<ClientConfig, Error> {
        let (chain, key) = self.parse()?;
        builder.with_client_auth_cert(chain, key).map_err(|error| {
            self.certificate.error(format_args!(
                "cannot be used with the key in {:?} ({error}); give an X.509 v3 certificate and \
                 its own key",
                self.key.path
            ))
        })
    }
}

/// Adds the files of `options` to `info`, for connections that the `redis` crate opens.
pub(crate) fn for_redis_crate(
    info: ConnectionInfo,
    options: &TlsOptions,
) -> Result<ConnectionInfo, Error> {
    let (authority, identity) = (ca_file(options)?, Identity::read(options)?);
    // The crate's own errors name no file, and it accepts one without a certificate.
    authority.as_ref().map(PemFile::trust).transpose()?;
    identity.as_ref().map(Identity::parse).transpose()?;
    let certificates = TlsCertificates {
        root_cert: authority.map(|file| file.bytes),
        client_tls: identity.map(|identity| ClientTlsConfig {
            client_cert: identity.certificate.bytes,
            client_key: identity.key.bytes,
        }),
    };
    let client = Client::build_with_tls(info, certificates)
        .map_err(|error| Error::config(format!("cannot use the TLS files: {error}")))?;
    Ok(client.get_connection_info().clone())
}
