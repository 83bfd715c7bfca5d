//! `fnlock release`.

use std::io::{self, Write};

use fnlock::{Holder, Locks, Status};
use serde_json::{Value, json};

use crate::failure::{BAD_KEY, Failure};
use crate::key::look_up;
use crate::text::{escaped, json_line};
use crate::view;

const WARNING: &str = "a holder that is still alive runs on until its next renewal at least, and an idempotent run can then repeat";

pub fn release(
    locks: &Locks,
    typed: &str,
    hold: Option<&str>,
    record: bool,
    json: bool,
) -> Result<u8, Failure> {
    let (key, status) = look_up(locks, typed)?;
    let (key, shown) = (&key, escaped(&key));
    // The library refuses this too, but cannot name the option.
    if !record && matches!(status, Status::Done { .. }) {
        let message = format!(
            "{shown} has the record of finished work, not a lock, so it is left alone; --record \
             deletes it, and lets that work run again"
        );
        return Err(Failure::new(BAD_KEY, message));
    }
    let removed = match &status {
        // By their ids, so that whoever has come since keeps the key.
        Status::Held { holders, .. } if !record => match hold {
            Some(id) => locks.force_release_holds_blocking(key, [id])?,
            None => locks.force_release_holds_blocking(key, holders.iter().map(|it| &it.id))?,
        },
        _ => Vec::new(),
    };
    let released = !removed.is_empty() || (record && locks.delete_record_blocking(key)?);

    let out = &mut io::stdout().lock();
    if json {
        let holders: Value = removed.iter().map(view::holder_json).collect();
        json_line(
            out,
            &json!({"key": key, "released": released, "holders": holders}),
        )?;
    } else if !released {
        match (hold, &status) {
            _ if record => writeln!(out, "there is no record at {shown}")?,
            (Some(id), _) => writeln!(out, "there is no hold {} at {shown}", escaped(id))?,
            (None, Status::Free) => writeln!(out, "there is no lock at {shown}")?,
            (None, _) => writeln!(out, "the lock at {shown} ended by itself; look again")?,
        }
    } else if record {
        writeln!(out, "removed the record at {shown}")?;
    } else {
        for Holder {
            id,
            host,
            pid,
            owner,
            ..
        } in &removed
        {
            let (host, owner) = (escaped(host), view::owner(owner.as_deref()));
            writeln!(
                out,
                "removed the hold {id} at {shown}: host {host}, pid {pid}, owner {owner}"
            )?;
        }
        writeln!(out, "{WARNING}")?;
    }
    Ok(u8::from(!released))
}
