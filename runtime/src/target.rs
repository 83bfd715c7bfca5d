//! What a store is given to connect with: the endpoint, its TLS, and who opens the connections.

use redis::{AsyncConnectionConfig, ConnectionAddr, ConnectionInfo};

use crate::Error;
use crate::store::redis::Discovery;
use crate::store::redis::address::Address;
#[cfg(feature = "tls")]
use crate::tls::{self, Tls};
use crate::url::{Endpoint, TlsOptions};

pub(crate) struct Target {
    pub(crate) endpoint: Endpoint,
    /// `None` for plain text, and where the `redis` crate dials.
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<Tls>,
    /// The user gave settings that only the `redis` crate can read: a `connection_config`, or a
    /// client with TLS parameters. `endpoint.info` then carries all of the TLS options.
    pub(crate) dialled_by_redis_crate: bool,
    pub(crate) config: AsyncConnectionConfig,
}

impl Target {
    /// Reads the TLS files, and refuses an option that would have no effect.
    pub(crate) fn new(
        mut endpoint: Endpoint,
        config: Option<AsyncConnectionConfig>,
    ) -> Result<Self, Error> {
        check(&endpoint)?;
        // Without our feature, a client has TLS only through a feature of the `redis` crate.
        let dialled_by_redis_crate = config.is_some()
            || has_tls_parameters(&endpoint.info)
            || (endpoint.has_tls() && !cfg!(feature = "tls"));
        if dialled_by_redis_crate {
            endpoint.info = with_tls_options(&endpoint)?;
        }
        Ok(Self {
            #[cfg(feature = "tls")]
            tls: (endpoint.has_tls() && !dialled_by_redis_crate)
                .then(|| Tls::new(&endpoint.tls, &hosts(&endpoint)))
                .transpose()?,
            endpoint,
            dialled_by_redis_crate,
            config: config.unwrap_or_default(),
        })
    }

    pub(crate) fn discovery(&self) -> Discovery {
        let address = |(host, port): &(String, u16)| Address {
            host: host.clone(),
            port: *port,
        };
        match (&self.endpoint.topology, self.endpoint.info.addr()) {
            #[cfg(feature = "sentinel")]
            (
                crate::url::Topology::Sentinel {
                    sentinels,
                    master,
                    credentials,
                },
                _,
            ) => {
                let sentinels = sentinels.iter().map(address).collect();
                let has_password = credentials.password().is_some();
                let sentinels = crate::store::redis::sentinel::Sentinels::new(
                    sentinels,
                    master.clone(),
                    has_password,
                );
                Discovery::Asking(Box::new(sentinels))
            }
            #[cfg(feature = "cluster")]
            (crate::url::Topology::Cluster { seeds }, _) => {
                let seeds = seeds.iter().map(address).collect();
                Discovery::Asking(Box::new(crate::store::redis::cluster::Cluster::new(seeds)))
            }
            // The parser refuses a topology whose feature is off.
            (_, ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) => {
                Discovery::Fixed(address(&(host.clone(), *port)))
            }
            (_, path) => Discovery::Fixed(address(&(path.to_string(), 0))),
        }
    }
}

fn check(endpoint: &Endpoint) -> Result<(), Error> {
    let options = &endpoint.tls;
    let problem = if !endpoint.has_tls() && *options != TlsOptions::default() {
        "a TLS option is set, but the URL has no TLS; start it with rediss://"
    } else if options.skip_verify && options.ca_file.is_some() {
        "`tls_ca_file` has no effect while verification is skipped; keep one of them"
    } else if options.key_file.is_some() && options.cert_file.is_none() {
        "`tls_key_file` needs its certificate, as `tls_cert_file`"
    } else {
        return Ok(());
    };
    Err(Error::config(problem))
}

fn has_tls_parameters(info: &ConnectionInfo) -> bool {
    matches!(info.addr(), ConnectionAddr::TcpTls { tls_params, .. } if tls_params.is_some())
}

/// The hosts that the user named.
#[cfg(feature = "tls")]
fn hosts(endpoint: &Endpoint) -> Vec<&str> {
    use crate::url::Topology::{Cluster, Sentinel};
    match (&endpoint.topology, endpoint.info.addr()) {
        (Sentinel { sentinels: all, .. } | Cluster { seeds: all }, _) => {
            all.iter().map(|(host, _)| host.as_str()).collect()
        }
        (_, ConnectionAddr::TcpTls { host, .. }) => vec![host],
        _ => Vec::new(),
    }
}

/// Puts the TLS options in the form that the `redis` crate reads.
fn with_tls_options(endpoint: &Endpoint) -> Result<ConnectionInfo, Error> {
    let options = &endpoint.tls;
    if options.server_name.is_some() {
        return Err(Error::config(
            "`tls_server_name` cannot go with `connection_config`, or with a client that has its \
             own certificates: the `redis` crate then connects, and it verifies each node's address",
        ));
    }
    let mut address = endpoint.info.addr().clone();
    if let ConnectionAddr::TcpTls { insecure, .. } = &mut address {
        *insecure = options.skip_verify;
    }
    let info = endpoint.info.clone().set_addr(address);
    if options.ca_file.is_none() && options.cert_file.is_none() {
        return Ok(info);
    }
    if has_tls_parameters(&info) {
        return Err(Error::config(
            "the client given has its own certificates, so `tls_ca_file` and `tls_cert_file` \
             would have no effect; give all of them in one way",
        ));
    }
    cfg_select! {
        feature = "tls" => tls::for_redis_crate(info, options),
        _ => Err(crate::url::feature_needed("tls")),
    }
}

/// Gives `endpoint` a client's credentials, database and TLS settings. Its hosts stay.
pub(crate) fn adopt_client(endpoint: &mut Endpoint, client: &ConnectionInfo) -> Result<(), Error> {
    use ConnectionAddr::{Tcp, TcpTls};
    let mut address = client.addr().clone();
    match (endpoint.info.addr(), &mut address) {
        (
            Tcp(our_host, our_port)
            | TcpTls {
                host: our_host,
                port: our_port,
                ..
            },
            TcpTls {
                host,
                port,
                insecure,
                ..
            },
        ) => {
            (*host, *port) = (our_host.clone(), *our_port);
            endpoint.tls.skip_verify |= *insecure;
        }
        (TcpTls { .. }, _) => {
            return Err(Error::config(
                "the URL asks for TLS, but the client given has none; open it with a `rediss://` URL",
            ));
        }
        (_, TcpTls { .. }) => {
            return Err(Error::config(
                "the client given has TLS, which the URL's unix socket cannot have",
            ));
        }
        (ours, _) => address = ours.clone(),
    }
    endpoint.info = client.clone().set_addr(address);
    Ok(())
}
