//! Where and how to connect, put together from a URL's parts, which must agree.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo};
use url::Url;

use super::parts::{Kind, Parts};
use super::query::{ConnectionOptions, VERIFICATION};
use super::{agree, bad, feature_needed};
use crate::Error;

/// A Redis deployment.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    /// The first host, and the credentials, database and transport of every data server.
    pub(crate) info: ConnectionInfo,
    pub(crate) topology: Topology,
    pub(crate) tls: TlsOptions,
}

#[derive(Clone, Debug)]
pub(crate) enum Topology {
    /// One address, which may turn out to be a node of a cluster.
    Single,
    #[cfg_attr(not(feature = "sentinel"), allow(dead_code))]
    Sentinel {
        sentinels: Vec<(String, u16)>,
        master: String,
        /// The sentinels' own, which may be none.
        credentials: RedisConnectionInfo,
    },
    #[cfg_attr(not(feature = "cluster"), allow(dead_code))]
    Cluster { seeds: Vec<(String, u16)> },
}

/// Whom to trust and what to show. Whether there is TLS at all is in [`Endpoint::info`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TlsOptions {
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) cert_file: Option<PathBuf>,
    pub(crate) key_file: Option<PathBuf>,
    pub(crate) server_name: Option<String>,
    pub(crate) skip_verify: bool,
}

impl From<ConnectionInfo> for Endpoint {
    fn from(info: ConnectionInfo) -> Self {
        let skip_verify = matches!(info.addr(), ConnectionAddr::TcpTls { insecure: true, .. });
        Self {
            info,
            topology: Topology::Single,
            tls: TlsOptions {
                skip_verify,
                ..TlsOptions::default()
            },
        }
    }
}

impl Endpoint {
    /// `None` for `memory://`.
    pub(super) fn new(
        parts: &Parts<'_>,
        mut query: ConnectionOptions,
    ) -> Result<Option<Self>, Error> {
        match (parts.kind, parts.fragment) {
            (_, "") => {}
            (Kind::Sentinel, master) => agree(&mut query.master, decode(master)?, "the master")?,
            (_, "insecure") => agree(&mut query.skip_verify, true, VERIFICATION)?,
            _ => {
                return Err(bad(
                    "only a redis-sentinel:// URL has a name after `#`; in a value, write `#` as %23",
                ));
            }
        }
        if parts.kind == Kind::Memory {
            return (query == ConnectionOptions::default())
                .then_some(None)
                .ok_or_else(|| bad("memory:// takes no options about a connection"));
        }

        if parts.tls {
            agree(&mut query.tls, true, "TLS")?;
        }
        let (hosts, address) = address(parts, query.tls == Some(true))?;
        let settings = settings(parts, &mut query)?;
        let info = address.into_connection_info().map_err(bad)?;
        Ok(Some(Self {
            info: info.set_redis_settings(settings),
            topology: topology(parts.kind, hosts, &query)?,
            tls: tls_options(query)?,
        }))
    }

    pub(crate) fn has_tls(&self) -> bool {
        matches!(self.info.addr(), ConnectionAddr::TcpTls { .. })
    }
}

fn decode(text: &str) -> Result<String, Error> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded
        .map(Into::into)
        .map_err(|_| bad("a `%` escape in it is not UTF-8; write `%` itself as %25"))
}

/// Has the `redis` crate check one address.
fn parse_address(url: &str) -> Result<ConnectionAddr, Error> {
    let info = Url::parse(url).map_err(bad)?.into_connection_info();
    Ok(info.map_err(bad)?.addr().clone())
}

/// Every host, and the address of the first.
fn address(parts: &Parts<'_>, tls: bool) -> Result<(Vec<(String, u16)>, ConnectionAddr), Error> {
    if parts.kind == Kind::Unix {
        if tls {
            return Err(bad("a unix socket cannot have TLS"));
        }
        let socket = parse_address(&format!("unix://{}{}", parts.hosts, parts.path))?;
        return Ok((Vec::new(), socket));
    }
    if tls && !cfg!(feature = "tls") {
        return Err(feature_needed("tls"));
    }
    let mut hosts = Vec::new();
    let listed = parts.hosts.split(',').map(str::trim);
    for host in listed.filter(|host| !host.is_empty()) {
        let host = host.trim_end_matches(':');
        let has_port = host.contains(':') && !host.ends_with(']');
        let is_sentinel = parts.kind == Kind::Sentinel;
        let port = if is_sentinel && !has_port {
            ":26379"
        } else {
            ""
        };
        if let ConnectionAddr::Tcp(host, port) = parse_address(&format!("redis://{host}{port}"))? {
            hosts.push((host, port));
        }
    }
    let first = hosts.first().cloned();
    let (host, port) = first.ok_or_else(|| bad("it names no host"))?;
    let address = if tls {
        ConnectionAddr::TcpTls {
            host,
            port,
            insecure: false,
            tls_params: None,
        }
    } else {
        ConnectionAddr::Tcp(host, port)
    };
    Ok((hosts, address))
}

fn settings(
    parts: &Parts<'_>,
    query: &mut ConnectionOptions,
) -> Result<RedisConnectionInfo, Error> {
    let both = parts.credentials;
    let (user, password) = both.split_once(':').unwrap_or((both, ""));
    if !user.is_empty() {
        agree(&mut query.user, decode(user)?, "the user")?;
    }
    if !password.is_empty() {
        agree(&mut query.password, decode(password)?, "the password")?;
    }
    Ok(credentials(query.user.as_ref(), query.password.as_ref())
        .set_db(database(parts, query)?.into())
        .set_protocol(query.protocol.unwrap_or_default()))
}

fn credentials(user: Option<&String>, password: Option<&String>) -> RedisConnectionInfo {
    let mut settings = RedisConnectionInfo::default();
    if let Some(user) = user {
        settings = settings.set_username(user);
    }
    if let Some(password) = password {
        settings = settings.set_password(password);
    }
    settings
}

/// The database has one place in a URL, and the query may only repeat it.
///
/// Libraries differ on `?db=3`: some follow it, and others use 0, as fnlock 0.1.0 does. Either
/// guess would put two programs with one URL in different databases, each holding the same lock.
fn database(parts: &Parts<'_>, query: &mut ConnectionOptions) -> Result<u32, Error> {
    let (place, given) = match (parts.kind, parts.path.trim_matches('/')) {
        (Kind::Unix, _) => ("?db=", query.has_db),
        (_, "") => ("/", false),
        (_, path) => {
            let number = path
                .parse()
                .map_err(|_| bad("the database must be a number, as in `redis://host:6379/0`"))?;
            agree(&mut query.database, number, "the database")?;
            ("/", true)
        }
    };
    match query.database {
        Some(number @ 1..) if !given => Err(bad(format_args!(
            "write the database as `{place}{number}` after the address; some clients, fnlock 0.1.0 \
             among them, ignore this option and use database 0"
        ))),
        number => Ok(number.unwrap_or(0)),
    }
}

fn topology(
    kind: Kind,
    hosts: Vec<(String, u16)>,
    query: &ConnectionOptions,
) -> Result<Topology, Error> {
    let kind = match (kind, query.cluster) {
        (Kind::Single, Some(true)) => Kind::Cluster,
        (_, Some(cluster)) if cluster != (kind == Kind::Cluster) => {
            return Err(bad("its scheme and its `cluster` option disagree"));
        }
        _ => kind,
    };
    let (user, password) = (&query.sentinel_user, &query.sentinel_password);
    let example = "as in `redis-sentinel://host:26379/0#mymaster`";
    match kind {
        Kind::Sentinel if !cfg!(feature = "sentinel") => Err(feature_needed("sentinel")),
        Kind::Sentinel => Ok(Topology::Sentinel {
            sentinels: hosts,
            master: (query.master.clone())
                .ok_or_else(|| bad(format_args!("end it with the master's name, {example}")))?,
            credentials: credentials(user.as_ref(), password.as_ref()),
        }),
        _ if query.master.is_some() || user.is_some() || password.is_some() => Err(bad(
            format_args!("it has an option for Sentinel, so name the sentinels, {example}"),
        )),
        Kind::Cluster if !cfg!(feature = "cluster") => Err(feature_needed("cluster")),
        Kind::Cluster => Ok(Topology::Cluster { seeds: hosts }),
        _ if hosts.len() > 1 => Err(bad(
            "for several hosts, use redis-cluster:// or redis-sentinel://",
        )),
        _ => Ok(Topology::Single),
    }
}

fn tls_options(mut query: ConnectionOptions) -> Result<TlsOptions, Error> {
    match query.check_hostname {
        Some(true) => agree(&mut query.skip_verify, false, VERIFICATION)?,
        Some(false) if query.skip_verify != Some(true) => {
            return Err(bad(
                "fnlock always checks the name in a certificate that it verifies; in place of \
                 `ssl_check_hostname`, give that name as `tls_server_name`",
            ));
        }
        _ => {}
    }
    if query.skip_verify == Some(false) && query.tls != Some(true) {
        return Err(bad(
            "it asks to verify a certificate, but has no TLS; start it with rediss://",
        ));
    }
    Ok(TlsOptions {
        ca_file: query.ca_file,
        cert_file: query.cert_file,
        key_file: query.key_file,
        server_name: query.server_name,
        skip_verify: query.skip_verify == Some(true),
    })
}
