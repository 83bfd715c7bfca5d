//! Reading the query: each option is kept, refused, or left to the library that it belongs to.

use std::path::PathBuf;
use std::time::Duration;

use redis::ProtocolVersion;

use super::names::{self, Meaning, Setting};
use super::parts::{Kind, Parts};
use super::{agree, bad};
use crate::Error;
use crate::duration::parse_duration;

/// The settings of a `Locks` that the query gives.
#[derive(Default)]
pub(crate) struct Options {
    pub(crate) prefix: Option<String>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) restart_grace: Option<Duration>,
    pub(crate) replicas: Option<u32>,
    pub(crate) allow_eviction: Option<bool>,
}

/// What the query says about where and how to connect.
#[derive(Default, PartialEq)]
pub(super) struct ConnectionOptions {
    pub(super) database: Option<u32>,
    /// The database was given as exactly `db`.
    pub(super) has_db: bool,
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    pub(super) protocol: Option<ProtocolVersion>,
    pub(super) cluster: Option<bool>,
    pub(super) master: Option<String>,
    pub(super) sentinel_user: Option<String>,
    pub(super) sentinel_password: Option<String>,
    pub(super) tls: Option<bool>,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) cert_file: Option<PathBuf>,
    pub(super) key_file: Option<PathBuf>,
    pub(super) server_name: Option<String>,
    pub(super) skip_verify: Option<bool>,
    pub(super) check_hostname: Option<bool>,
}

#[derive(Default)]
pub(super) struct Query {
    pub(super) options: Options,
    pub(super) connection: ConnectionOptions,
    pub(super) ignored: Vec<Option<String>>,
}

impl Query {
    pub(super) fn read(parts: &Parts<'_>) -> Result<Self, Error> {
        let pairs = ::url::form_urlencoded::parse(parts.query.as_bytes());
        let mut query = Self::default();
        // A password with a raw `?` or `&` runs on into the names that follow.
        let mut is_secret = parts.query.contains('@');
        for (name, value) in pairs {
            let shown = (!is_secret).then_some(&*name);
            let label = shown.map_or("an option".into(), |name| format!("{name:?}"));
            let meaning = match &*name {
                // ioredis and Sidekiq name the master so. Elsewhere it names the client.
                "name" if parts.kind == Kind::Sentinel => Meaning::Setting(Setting::Master),
                _ => names::meaning(&name),
            };
            match meaning {
                Meaning::Setting(setting) => {
                    query.set(setting, &name, &value)?;
                    is_secret |= matches!(setting, Setting::Password | Setting::SentinelPassword);
                }
                // With `prefix` there too, this one is meant for another library.
                Meaning::NearMiss("prefix") if pairs.clone().any(|(it, _)| it == "prefix") => {
                    query.ignored.push(shown.map(str::to_owned));
                }
                Meaning::NearMiss(ours) => {
                    return Err(bad(format_args!(
                        "it has {label}, which fnlock does not know; did you mean `{ours}`?"
                    )));
                }
                Meaning::Unsupported(advice) => {
                    return Err(bad(format_args!(
                        "it has {label}, which fnlock can neither follow nor safely ignore; {advice}"
                    )));
                }
                Meaning::Tuning if hides_an_option(&name, &value) => {
                    return Err(bad("separate its options with `&`, not `;` or `?`"));
                }
                Meaning::Tuning => query.ignored.push(shown.map(str::to_owned)),
            }
        }
        Ok(query)
    }

    /// `name` is one that we know, so it is safe to show.
    fn set(&mut self, setting: Setting, name: &str, value: &str) -> Result<(), Error> {
        let (options, connection) = (&mut self.options, &mut self.connection);
        let what = &format!("`{name}`");
        let must_be = |wanted: &str| bad(format_args!("{what} must be {wanted}"));
        let word = value.trim().to_ascii_lowercase();
        let flag = || match &*word {
            "" | "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err(must_be("true or false")),
        };
        let number = || word.parse().map_err(|_| must_be("a whole number"));
        let duration = || parse_duration(name, value).map_err(bad);
        // A template whose variable is not set leaves an empty value.
        let text = |slot: &mut Option<String>| match value {
            "" => Ok(()),
            _ => agree(slot, value.into(), what),
        };
        let file = |slot: &mut Option<PathBuf>| match value {
            "" => Err(must_be("the path of a PEM file")),
            _ => agree(slot, value.into(), what),
        };
        match setting {
            Setting::Prefix => agree(&mut options.prefix, value.into(), what),
            Setting::Timeout => agree(&mut options.timeout, duration()?, what),
            Setting::RestartGrace => agree(&mut options.restart_grace, duration()?, what),
            Setting::Replicas => agree(&mut options.replicas, number()?, what),
            Setting::AllowEviction => agree(&mut options.allow_eviction, flag()?, what),
            Setting::Database => {
                connection.has_db |= name == "db";
                agree(&mut connection.database, number()?, "the database")
            }
            Setting::User => text(&mut connection.user),
            Setting::Password => text(&mut connection.password),
            Setting::Protocol => {
                let protocol = match &*word {
                    "2" | "resp2" => ProtocolVersion::RESP2,
                    "3" | "resp3" => ProtocolVersion::RESP3,
                    _ => return Err(must_be("resp2 or resp3")),
                };
                agree(&mut connection.protocol, protocol, what)
            }
            Setting::Role if matches!(&*word, "master" | "primary") => Ok(()),
            Setting::Role => Err(must_be("master, since locks are taken on the primary")),
            Setting::Family if word == "0" => Ok(()),
            Setting::Family => Err(must_be("0, since fnlock tries both IPv4 and IPv6")),
            Setting::Cluster => agree(&mut connection.cluster, flag()?, what),
            Setting::Master => text(&mut connection.master),
            Setting::SentinelUser => text(&mut connection.sentinel_user),
            Setting::SentinelPassword => text(&mut connection.sentinel_password),
            Setting::Tls => agree(&mut connection.tls, flag()?, "TLS"),
            Setting::CaFile => file(&mut connection.ca_file),
            Setting::CertFile => file(&mut connection.cert_file),
            Setting::KeyFile => file(&mut connection.key_file),
            Setting::ServerName => text(&mut connection.server_name),
            // An unset variable must not turn the checks off.
            Setting::SkipVerify if word.is_empty() => Err(must_be("true or false")),
            Setting::SkipVerify => agree(&mut connection.skip_verify, flag()?, VERIFICATION),
            Setting::Verify => {
                // As in `CERT_NONE` and `ssl.CERT_NONE`. To a client, optional is required.
                let verify = match word.rsplit('_').next() {
                    Some("none") => false,
                    Some("required" | "optional" | "peer" | "full" | "2") => true,
                    _ => flag().map_err(|_| must_be("required or none"))?,
                };
                agree(&mut connection.skip_verify, !verify, VERIFICATION)
            }
            Setting::CheckHostname => agree(&mut connection.check_hostname, flag()?, what),
        }
    }
}

pub(super) const VERIFICATION: &str = "whether to verify the certificate";

/// As in `?pool=5;db=3`, `?pool=5?db=3` and `?pool=5&amp;db=3`.
fn hides_an_option(name: &str, value: &str) -> bool {
    let separators = [';', '?'];
    let after = value.split_once(separators);
    name.contains(separators) || after.is_some_and(|(_, rest)| rest.contains('='))
}
