//! Reading a URL. No error from here quotes it, since it may hold a password.

use percent_encoding::percent_decode_str;
use redis::{ConnectionInfo, IntoConnectionInfo};
use url::Url;

use super::dial::Address;
use super::discovery::{Discovery, feature_needed};
use crate::Error;

const SCHEMES: &str =
    "redis://, rediss://, valkey://, unix://, redis-sentinel://, redis-cluster:// or memory://";

/// The query parameters that the `redis` crate or this file reads.
const CONNECTION_OPTIONS: [&str; 6] = [
    "protocol",
    "db",
    "user",
    "pass",
    "sentinel_username",
    "sentinel_password",
];

pub(crate) struct RedisUrl {
    pub(crate) template: ConnectionInfo,
    pub(crate) discovery: Discovery,
}

impl From<ConnectionInfo> for RedisUrl {
    fn from(template: ConnectionInfo) -> Self {
        Self {
            discovery: Discovery::Fixed(Address::of(&template)),
            template,
        }
    }
}

pub(crate) struct ParsedUrl {
    /// `None` for `memory://`.
    pub(crate) redis: Option<RedisUrl>,
    /// The query parameters that are not about the connection.
    pub(crate) options: Vec<(String, String)>,
    /// The query has a password, so an unknown parameter may be the rest of it.
    pub(crate) query_is_secret: bool,
}

fn bad(problem: impl std::fmt::Display) -> Error {
    Error::config(format!("the Redis URL is not valid: {problem}"))
}

pub(crate) fn parse(text: &str) -> Result<ParsedUrl, Error> {
    // Some readers of .env files leave the quotes on.
    let text = text.trim();
    let unquoted = ['"', '\'']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    let Some((scheme, rest)) = unquoted.unwrap_or(text).trim().split_once(':') else {
        return Err(bad(format_args!("it must start with {SCHEMES}")));
    };
    if rest.parse::<u16>().is_ok() {
        return parse(&format!("redis://{scheme}:{rest}"));
    }
    let scheme = scheme.to_ascii_lowercase();
    let (base, topology) = scheme.split_once('-').unwrap_or((&scheme, ""));
    match (base, topology) {
        ("redis" | "rediss" | "valkey" | "valkeys", "" | "sentinel" | "cluster") => {}
        ("memory" | "unix" | "redis+unix" | "valkey+unix", "") => {
            let url = Url::parse(&format!("{base}:{rest}")).map_err(bad)?;
            let redis = (base != "memory")
                .then(|| connection_info(url.clone()))
                .transpose()?;
            return Ok(parsed(redis.map(RedisUrl::from), &url));
        }
        _ => return Err(bad(format_args!("it must start with {SCHEMES}"))),
    }
    if matches!(base, "rediss" | "valkeys") && !cfg!(feature = "tls") {
        return Err(feature_needed("tls"));
    }

    let rest = rest
        .strip_prefix("//")
        .ok_or_else(|| bad(format_args!("it must start with {SCHEMES}")))?;
    let (authority, after) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (credentials, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    // Otherwise the start of such a password would be taken for a host, and shown in errors.
    if after.split('&').any(|part| {
        part.split('=')
            .next()
            .is_some_and(|name| name.contains('@'))
    }) {
        return Err(bad(
            "percent-encode `/`, `?` and `#` in the password, as %2F, %3F and %23",
        ));
    }
    let (after, master) = match topology {
        "sentinel" => after.split_once('#').unwrap_or((after, "")),
        _ => (after, ""),
    };
    // People append options after the master's name, and one of those may be a password.
    let (master, after) = match master.split_once(['?', '&']) {
        Some((master, query)) => (
            master,
            format!(
                "{after}{}{query}",
                if after.contains('?') { '&' } else { '?' }
            ),
        ),
        None => (master, after.to_owned()),
    };
    let mut urls = Vec::new();
    for host in hosts
        .split(',')
        .map(str::trim)
        .filter(|host| !host.is_empty())
    {
        let mut url = Url::parse(&format!("{base}://{credentials}{host}{after}")).map_err(bad)?;
        if topology == "sentinel" && url.port().is_none() {
            _ = url.set_port(Some(26379));
        }
        urls.push(url);
    }
    let url = urls.first().ok_or_else(|| bad("it names no host"))?;
    let infos = urls
        .iter()
        .cloned()
        .map(connection_info)
        .collect::<Result<Vec<_>, _>>()?;
    let addresses: Vec<_> = infos.iter().map(Address::of).collect();
    let template = connection_info(url.clone())?;
    let discovery = match topology {
        "sentinel" => sentinel(
            addresses,
            &percent_decode_str(master).decode_utf8_lossy(),
            url,
        )?,
        "cluster" if template.redis_settings().db() != 0 => {
            return Err(bad("a cluster has only database 0"));
        }
        "cluster" => cluster(addresses)?,
        _ if addresses.len() > 1 => {
            return Err(bad(
                "for several hosts, use redis-cluster:// or redis-sentinel://",
            ));
        }
        _ => Discovery::Fixed(Address::of(&template)),
    };
    Ok(parsed(
        Some(RedisUrl {
            template,
            discovery,
        }),
        url,
    ))
}

fn connection_info(url: Url) -> Result<ConnectionInfo, Error> {
    url.into_connection_info().map_err(|error| {
        let text = error.to_string();
        if text.starts_with("Invalid database number") {
            return bad("the database must be a number, as in `redis://host:6379/0`");
        }
        bad(text)
    })
}

fn parsed(redis: Option<RedisUrl>, url: &Url) -> ParsedUrl {
    let pairs = url.query_pairs().into_owned();
    let options = pairs
        .filter(|(name, _)| !CONNECTION_OPTIONS.contains(&name.as_str()))
        .collect();
    let query_is_secret = url.query_pairs().any(|(name, _)| name.contains("pass"));
    ParsedUrl {
        redis,
        options,
        query_is_secret,
    }
}

#[cfg(feature = "sentinel")]
fn sentinel(addresses: Vec<Address>, master: &str, url: &Url) -> Result<Discovery, Error> {
    if master.is_empty() {
        return Err(bad(
            "end it with the master's name, as in `redis-sentinel://host:26379/0#mymaster`",
        ));
    }
    let mut credentials = redis::RedisConnectionInfo::default();
    for (name, value) in url.query_pairs() {
        credentials = match &*name {
            "sentinel_username" => credentials.set_username(value),
            "sentinel_password" => credentials.set_password(value),
            _ => credentials,
        };
    }
    let master = master.to_owned();
    Ok(Discovery::Sentinel(super::sentinel::Sentinels {
        addresses,
        master,
        credentials,
        epoch: 0,
        successors: super::discovery::Successors::default(),
        peers: Vec::new(),
    }))
}

#[cfg(not(feature = "sentinel"))]
fn sentinel(_: Vec<Address>, _: &str, _: &Url) -> Result<Discovery, Error> {
    Err(feature_needed("sentinel"))
}

#[cfg(feature = "cluster")]
fn cluster(seeds: Vec<Address>) -> Result<Discovery, Error> {
    Ok(Discovery::Cluster(super::cluster::Cluster::new(seeds)))
}

#[cfg(not(feature = "cluster"))]
fn cluster(_: Vec<Address>) -> Result<Discovery, Error> {
    Err(feature_needed("cluster"))
}
