//! Which key an operator means.

use fnlock::{Error, Locks, Status};

use crate::text::unescaped;

/// Reads `typed` as `ls` shows keys or, if nothing is there, as the key's exact text.
pub fn look_up(locks: &Locks, typed: &str) -> Result<(String, Status), Error> {
    let key = unescaped(typed);
    let status = locks.inspect_blocking(&key)?;
    if key != typed && status == Status::Free {
        match locks.inspect_blocking(typed) {
            Ok(Status::Free) => {}
            // With its escapes, the text may be too long for a key.
            Err(error) if error.kind() == fnlock::ErrorKind::InvalidKey => {}
            exact => return Ok((typed.into(), exact?)),
        }
    }
    Ok((key, status))
}
