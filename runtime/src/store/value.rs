//! The stored form of locks and records. `lua/keys.lua` reads the same form.
//!
//! A lock is `fnlock1:L:<token>:<since>:<pid>:<host>`, and a record is `fnlock1:R:<token>:<body>`.
//! Ownership is decided by the head: the part up to the end of the token.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Token;
use crate::Holder;

const LOCK: &[u8; 10] = b"fnlock1:L:";
const RECORD: &[u8; 10] = b"fnlock1:R:";
const HEAD_BYTES: usize = 42;

static HOST: LazyLock<String> =
    LazyLock::new(|| gethostname::gethostname().to_string_lossy().into_owned());

fn head(kind: &[u8; 10], token: Token) -> [u8; HEAD_BYTES] {
    let mut head = [0; HEAD_BYTES];
    let (start, rest) = head.split_at_mut(kind.len());
    start.copy_from_slice(kind);
    token.simple().encode_lower(rest);
    head
}

pub(crate) fn lock_head(token: Token) -> [u8; HEAD_BYTES] {
    head(LOCK, token)
}

pub(crate) fn record_head(token: Token) -> [u8; HEAD_BYTES] {
    head(RECORD, token)
}

/// This process, as of now.
pub(crate) fn own_holder() -> Holder {
    Holder {
        host: HOST.clone(),
        pid: std::process::id(),
        since: SystemTime::now(),
    }
}

/// What follows the head of a lock that this process takes now.
pub(crate) fn lock_tail() -> String {
    let Holder { host, pid, since } = own_holder();
    let since = since.duration_since(UNIX_EPOCH).unwrap_or_default();
    format!(":{}:{pid}:{host}", since.as_millis())
}

fn split<'a>(kind: &[u8; 10], value: &'a [u8]) -> Option<(Token, &'a [u8])> {
    let (token, rest) = value.strip_prefix(kind)?.split_first_chunk::<32>()?;
    Some((
        Token::try_parse_ascii(token).ok()?,
        rest.strip_prefix(b":")?,
    ))
}

pub(crate) fn parse_record(value: &[u8]) -> Option<(Token, &[u8])> {
    split(RECORD, value)
}

pub(crate) fn parse_lock(value: &[u8]) -> Option<(Token, Holder)> {
    let (token, tail) = split(LOCK, value)?;
    let mut fields = str::from_utf8(tail).ok()?.splitn(3, ':');
    let holder = Holder {
        since: UNIX_EPOCH.checked_add(Duration::from_millis(fields.next()?.parse().ok()?))?,
        pid: fields.next()?.parse().ok()?,
        host: fields.next()?.to_owned(),
    };
    Some((token, holder))
}
