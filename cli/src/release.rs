//! `fnlock release`.

use std::io::{self, Write};

use fnlock::{Error, Holder, Locks, Status};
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
    let mut removed = Vec::new();
    let (released, outcome) = match &status {
        _ if record => (locks.delete_record_blocking(key)?, Ok(())),
        Status::Held { holders, .. } => {
            let outcome = remove(locks, key, holders, hold, &mut removed);
            (!removed.is_empty(), outcome)
        }
        _ => (false, Ok(())),
    };
    // What went before an error is still reported.
    if let (false, Err(error)) = (released, &outcome) {
        return Err(error.clone().into());
    }

    let out = &mut io::stdout().lock();
    if json {
        let holders: Value = removed.into_iter().map(view::holder_json).collect();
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
        } in removed
        {
            let (host, owner) = (escaped(host), view::owner(owner.as_deref()));
            writeln!(
                out,
                "removed the hold {id} at {shown}: host {host}, pid {pid}, owner {owner}"
            )?;
        }
        writeln!(out, "{WARNING}")?;
    }
    outcome?;
    Ok(u8::from(!released))
}

/// One by one, so that the report names exactly those that went, even if the key changes hands.
fn remove<'a>(
    locks: &Locks,
    key: &str,
    holders: &'a [Holder],
    only: Option<&str>,
    removed: &mut Vec<&'a Holder>,
) -> Result<(), Error> {
    if holders.is_empty() {
        // Another library's value. This removes nothing, and gives the reason.
        locks.force_release_hold_blocking(key, "")?;
    }
    for holder in holders {
        let is_meant = only.is_none_or(|id| holder.id.eq_ignore_ascii_case(id.trim()));
        if is_meant && locks.force_release_hold_blocking(key, &holder.id)? {
            removed.push(holder);
        }
    }
    Ok(())
}
