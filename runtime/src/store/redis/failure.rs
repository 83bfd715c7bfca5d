//! Redis's errors as ours: what happened, and what to do.

use redis::{ServerError, ServerErrorKind, Value};

use super::address::Address;
use crate::Error;
use crate::store::Failure;

pub(crate) const TOO_MANY_CLIENTS: &str = "max number of clients";

pub(super) fn error_of(value: &Value) -> Option<&ServerError> {
    match value {
        Value::ServerError(error) => Some(error),
        _ => None,
    }
}

pub(super) fn text_of(error: &ServerError) -> String {
    format!("{} {}", error.code(), error.details().unwrap_or_default())
}

pub(crate) fn error_text(value: &Value) -> Option<String> {
    error_of(value).map(text_of)
}

/// Some proxies give it under the code `ERR`.
pub(super) fn is_cross_slot(error: &ServerError) -> bool {
    error.kind() == Some(ServerErrorKind::CrossSlot)
        || error
            .details()
            .is_some_and(|text| text.starts_with("CROSSSLOT"))
}

/// Whether the node that gave this error is not, or not yet, the primary to talk to. Inside a script
/// the code is part of the text.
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
        "disabled",
        "not allowed",
    ]
    .iter()
    .any(|sign| text.contains(sign))
        && !text.contains("OOM")
        && !text.contains("MISCONF")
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

pub(crate) fn silent(address: &Address) -> Error {
    Error::unavailable(format!(
        "Redis at {address} did not answer in time; check the server and the network, or raise \
         `timeout` for a slow link"
    ))
}

pub(crate) fn garbled() -> Error {
    Error::unavailable("the server sent a reply that fnlock does not understand")
}

#[cfg(feature = "cluster")]
pub(super) fn unknown_host(address: &Address) -> Error {
    Error::unavailable(format!(
        "the cluster node at {address} gives `?` as another's host; set `cluster-announce-hostname` \
         on every node, or `cluster-preferred-endpoint-type ip`"
    ))
}

pub(super) fn no_scripts(text: &str) -> Error {
    if !is_denied(text) {
        return from_reply(text).error;
    }
    let text = text.split(", with args").next().unwrap_or(text);
    Error::config(format!(
        "Redis does not run fnlock's Lua scripts ({text}), so no lock could be released; turn \
         scripting on, and allow this user EVAL, EVALSHA and the commands that fnlock needs"
    ))
}

pub(super) fn overloaded() -> Error {
    Error::unavailable("more locks are being asked for than Redis can grant in time; shed load")
}

pub(super) fn unreadable_record() -> Error {
    Error::unavailable(
        "the work is done, but Redis drops the connection each time that it sends the record; \
         raise `client-output-buffer-limit`",
    )
}

pub(crate) fn bad_credentials(address: &Address) -> Error {
    Error::config(format!(
        "Redis at {address} did not accept the credentials; check the user name and password in the URL"
    ))
}

/// An error in reply to a new connection's first commands.
pub(crate) fn from_greeting(text: &str, address: &Address) -> Error {
    if text.contains(TOO_MANY_CLIENTS) {
        return Error::unavailable(format!(
            "Redis at {address} has too many clients; raise `maxclients`"
        ));
    }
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
