//! Cutting a URL into its parts. The `url` crate cannot, since ours may name several hosts.

use super::bad;
use crate::Error;

/// What the scheme says that the URL names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Memory,
    Unix,
    Single,
    Sentinel,
    Cluster,
}

/// The text is still percent-encoded.
pub(super) struct Parts<'a> {
    pub(super) kind: Kind,
    pub(super) tls: bool,
    /// `user:password`.
    pub(super) credentials: &'a str,
    /// `host:port,host:port`.
    pub(super) hosts: &'a str,
    pub(super) path: &'a str,
    pub(super) query: String,
    pub(super) fragment: &'a str,
}

impl<'a> Parts<'a> {
    pub(super) fn split(text: &'a str) -> Result<Self, Error> {
        // Some readers of .env files leave the quotes on.
        let text = text.trim();
        let unquoted = ['"', '\'']
            .into_iter()
            .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
        let (kind, tls, rest) = scheme(unquoted.unwrap_or(text).trim()).ok_or_else(|| {
            bad(
                "it must start with redis://, rediss://, valkey://, unix://, redis-sentinel://, \
                 redis-cluster:// or memory://",
            )
        })?;

        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        // Otherwise the start of such a password would be taken for a host, and shown in errors.
        let has_stray_at = |part: &str| part.split('=').take(1).any(|name| name.contains('@'));
        if !matches!(kind, Kind::Memory | Kind::Unix) && rest.split('&').any(has_stray_at) {
            return Err(bad(
                "percent-encode `/`, `?` and `#` in the password, as %2F, %3F and %23",
            ));
        }

        let (rest, fragment) = rest.split_once('#').unwrap_or((rest, ""));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        // People append options after the master's name.
        let (fragment, late_query) = fragment.split_once(['?', '&']).unwrap_or((fragment, ""));
        Ok(Self {
            kind,
            tls,
            credentials,
            hosts,
            path,
            query: format!("{query}&{late_query}"),
            fragment,
        })
    }
}

/// The kind, whether it has TLS, and what follows the scheme.
fn scheme(text: &str) -> Option<(Kind, bool, &str)> {
    let (scheme, rest) = text.split_once(':')?;
    if rest.parse::<u16>().is_ok() {
        return Some((Kind::Single, false, text));
    }
    let scheme = scheme.to_ascii_lowercase();
    let (base, topology) = scheme.split_once('-').unwrap_or((&scheme, ""));
    let after_slashes = rest.strip_prefix("//");
    let local = |kind| Some((kind, false, after_slashes.unwrap_or(rest)));
    let tls = match (base, topology) {
        ("memory", "") => return local(Kind::Memory),
        ("unix" | "redis+unix" | "valkey+unix", "") => return local(Kind::Unix),
        ("redis" | "valkey", _) => false,
        ("rediss" | "valkeys", _) => true,
        _ => return None,
    };
    let kind = match topology {
        "" => Kind::Single,
        "sentinel" => Kind::Sentinel,
        "cluster" => Kind::Cluster,
        _ => return None,
    };
    Some((kind, tls, after_slashes?))
}
