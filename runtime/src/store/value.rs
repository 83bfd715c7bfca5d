//! The stored form of locks and records. `lua/keys.lua` reads the same form.
//!
//! A lock is `fnlock1:L:<token>:<since>:<pid>:<host>`, with its owner after a space if it has one,
//! and a record is `fnlock1:R:<token>:<body>`. Ownership is decided by the head: the part up to the end of the token.

use core::fmt::NumBuffer;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sha2::{Digest, Sha256};

use super::Token;
use crate::{Holder, Waiter};

const LOCK: &[u8; 10] = b"fnlock1:L:";
const RECORD: &[u8; 10] = b"fnlock1:R:";
const HEAD_BYTES: usize = 42;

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

/// Short enough to type, and of no use as the token.
pub(crate) fn hold_id(token: Token) -> String {
    let digest = Sha256::digest(token.as_bytes());
    let start = digest.iter().take(6);
    start.map(|byte| format!("{byte:02x}")).collect()
}

/// This process, as of now and without a hold.
pub(crate) fn own_holder() -> Holder {
    Holder {
        id: String::new(),
        host: gethostname::gethostname()
            .to_string_lossy()
            .replace(' ', "_"),
        pid: std::process::id(),
        since: SystemTime::now(),
        owner: None,
    }
}

/// Writes what follows the head of a lock that this process takes.
pub(crate) struct Tail {
    process: String,
    text: Vec<u8>,
}

impl Tail {
    pub(crate) fn new() -> Self {
        let Holder { host, pid, .. } = own_holder();
        Self {
            process: format!(":{pid}:{host}"),
            text: Vec::new(),
        }
    }

    /// The time in it is a label for people: nothing is decided by it.
    pub(crate) fn as_of_now(&mut self) -> &[u8] {
        let since = UNIX_EPOCH.elapsed().unwrap_or_default();
        let millis = since.as_secs() * 1000 + u64::from(since.subsec_millis());
        self.text.clear();
        self.text.push(b':');
        self.text
            .extend(millis.format_into(&mut NumBuffer::new()).as_bytes());
        self.text.extend(self.process.as_bytes());
        &self.text
    }
}

/// What follows the tail.
pub(crate) fn owner_parts(owner: Option<&str>) -> [&[u8]; 2] {
    owner.map_or([b"", b""], |owner| [b" ", owner.as_bytes()])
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
    let tail = tail.strip_suffix(b"\n").unwrap_or(tail);
    let id = hold_id(token);
    Some((
        token,
        Holder {
            id,
            ..parse_tail(tail)?
        },
    ))
}

/// Reads the tail that a place in a queue keeps.
pub(crate) fn parse_waiter(tail: &[u8]) -> Option<Waiter> {
    let Holder {
        host, pid, owner, ..
    } = parse_tail(tail.strip_prefix(b":")?)?;
    Some(Waiter { host, pid, owner })
}

fn parse_tail(tail: &[u8]) -> Option<Holder> {
    let mut halves = str::from_utf8(tail).ok()?.splitn(2, ' ');
    let mut fields = halves.next()?.splitn(3, ':');
    Some(Holder {
        id: String::new(),
        since: UNIX_EPOCH.checked_add(Duration::from_millis(fields.next()?.parse().ok()?))?,
        pid: fields.next()?.parse().ok()?,
        host: fields.next()?.to_owned(),
        owner: halves.next().map(str::to_owned),
    })
}
