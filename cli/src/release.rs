//! `fnlock release`.

use std::io::{self, Write};

use fnlock::{Locks, Status};
use serde_json::json;

use crate::failure::{BAD_KEY, Failure};
use crate::text::{escaped, json_line};

pub fn release(
    locks: &Locks,
    key: &str,
    hold: Option<&str>,
    record: bool,
    json: bool,
) -> Result<u8, Failure> {
    // The library refuses this too, but cannot name the option.
    if !record && matches!(locks.inspect_blocking(key)?, Status::Done { .. }) {
        let message = format!(
            "{key:?} has the record of finished work, not a lock, so it is left alone; --record \
             deletes it, and lets that work run again"
        );
        return Err(Failure::new(BAD_KEY, message));
    }
    let (released, what) = match hold {
        Some(id) => (
            locks.force_release_hold_blocking(key, id)?,
            format!("hold {}", escaped(id)),
        ),
        None if record => (locks.delete_record_blocking(key)?, "record".into()),
        None => (locks.force_release_blocking(key)?, "lock".into()),
    };
    let out = &mut io::stdout().lock();
    match released {
        _ if json => json_line(out, &json!({"key": key, "released": released}))?,
        true => writeln!(out, "removed the {what} at {}", escaped(key))?,
        false => writeln!(out, "there is no {what} at {}", escaped(key))?,
    }
    Ok(u8::from(!released))
}
