//! Redis's errors as ours: what happened, and what to do.

use redis::{RedisError, Value};

use crate::Error;
use crate::store::Failure;

pub(super) const TOO_MANY_CLIENTS: &str = "max number of clients";

pub(super) fn error_text(value: &Value) -> Option<String> {
    let Value::ServerError(error) = value else {
        return None;
    };
    Some(format!(
        "{} {}",
        error.code(),
        error.details().unwrap_or_default()
    ))
}

/// Whether the node that gave this error is not, or not yet, the primary to talk to.
pub(super) fn is_wrong_node(text: &str) -> bool {
    ["READONLY", "MASTERDOWN", "UNBLOCKED", "NOAUTH"]
        .iter()
        .any(|code| text.contains(code))
}

/// Whether a command is denied or unknown, so that asking again is of no use.
pub(super) fn is_denied(text: &str) -> bool {
    [
        "NOPERM",
        "ACL failure",
        "can't run this command",
        "can't access",
        "nknown command",
        "nknown Redis command",
        "not supported",
        "nsupported command",
        "is disabled",
        "not allowed",
    ]
    .iter()
    .any(|sign| text.contains(sign))
        && !text.contains("OOM")
}

/// An error reply. Inside a script, Redis wraps the original code in text of its own.
pub(super) fn from_reply(text: &str) -> Failure {
    // The server echoes the arguments of an unknown command, and a script's are long.
    let text = text.split(", with args").next().unwrap_or(text);
    let error = if is_denied(text) {
        Error::config(format!(
            "Redis denied a command ({text}); allow this user the commands and keys that fnlock needs"
        ))
    } else if text.contains("OOM") {
        Error::unavailable("Redis is out of memory; raise `maxmemory`, or free some")
    } else {
        Error::unavailable(format!("Redis cannot serve the request: {text}"))
    };
    // Only a script can fail half-way.
    if text.contains("script") {
        Failure::in_doubt(error)
    } else {
        Failure::refused(error)
    }
}

/// A connection that could not be made, or that broke.
pub(super) fn from_connection(error: RedisError, address: &str, password: Option<&str>) -> Error {
    use redis::ErrorKind::{AuthenticationFailed, InvalidClientConfig};

    let text = error.to_string();
    let says = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
    if says(&[TOO_MANY_CLIENTS]) {
        return Error::unavailable(format!(
            "Redis at {address} has too many clients; raise `maxclients`"
        ));
    }
    if error.kind() == AuthenticationFailed || says(&["NOAUTH", "WRONGPASS"]) {
        // No source: a server may echo what it was sent.
        return Error::config(format!(
            "Redis at {address} did not accept the credentials; check the user name and password in the URL"
        ));
    }
    if password.is_some_and(|password| !password.is_empty() && text.contains(password))
        && !error.is_io_error()
    {
        return Error::config(format!(
            "Redis at {address} refused the connection's set-up"
        ));
    }
    let ours = if error.kind() == InvalidClientConfig
        || says(&[
            "DB index",
            "SELECT",
            "NOPERM",
            "DENIED",
            "certificate",
            "Certificate",
        ]) {
        Error::config(format!("cannot use Redis at {address}: {text}"))
    } else {
        Error::unavailable(format!("cannot reach Redis at {address}: {text}"))
    };
    ours.with_source(error)
}

pub(super) fn silent(address: &str) -> Error {
    Error::unavailable(format!(
        "Redis at {address} did not answer in time; check the server and the network, or raise \
         `timeout` for a slow link"
    ))
}

pub(super) fn unconfirmed(address: &str, replicas: u32) -> Error {
    Error::unavailable(format!(
        "the write was not confirmed by {replicas} replica(s) of Redis at {address}; bring them \
         back, or set `replicas` to the number that there are"
    ))
}

pub(super) fn perhaps_replaced(address: &str) -> Error {
    Error::unavailable(format!(
        "a replica did not confirm the write, and the Sentinels do not vouch for {address} as the \
         primary; a failover is under way, or they cannot be reached"
    ))
}

pub(super) fn evicts(policy: &str) -> Error {
    Error::config(format!(
        "Redis has a memory limit and the policy `{policy}`, so it may evict a held lock; set \
         `maxmemory-policy noeviction`, or accept the risk with `allow_eviction` on the builder or \
         `?allow_eviction=true` in the URL"
    ))
}

pub(super) fn overloaded() -> Error {
    Error::unavailable("more locks are being asked for than Redis can grant in time; shed load")
}

/// An error in reply to a new connection's first commands.
pub(super) fn from_greeting(text: &str, address: &str) -> Error {
    if text.starts_with("NOAUTH") {
        return Error::config(format!(
            "Redis at {address} needs a password; put it in the URL after a colon, as in \
             `redis://:password@host` or `redis://user:password@host`"
        ));
    }
    if text.starts_with("DENIED") {
        return Error::config(format!("cannot use Redis at {address}: {text}"));
    }
    from_reply(text).error
}
