//! `fnlock show`.

use std::io::{self, Write};

use fnlock::{Locks, Status};

use crate::failure::Failure;
use crate::key::look_up;
use crate::text::{brief, escaped, json_line};
use crate::view::{self, LOCK_COLUMNS, Table};

pub fn show(locks: &Locks, typed: &str, json: bool) -> Result<u8, Failure> {
    let (key, status) = look_up(locks, typed)?;
    let (key, out) = (&key, &mut io::stdout().lock());
    let shown = escaped(key);
    match &status {
        _ if json => json_line(out, &view::json(key, &status, true))?,
        Status::Held {
            holders,
            time_left,
            queue,
            ..
        } => {
            if holders.is_empty() {
                let left = brief(*time_left);
                writeln!(
                    out,
                    "{shown} has a value that fnlock did not write, such as another library's lock, for {left} more"
                )?;
            }
            Table::new(&LOCK_COLUMNS).print(out, &view::rows(key, &status))?;
            if !queue.is_empty() {
                writeln!(out)?;
                view::print_queue(out, queue)?;
            }
        }
        Status::Done { time_left, .. } => {
            let left = brief(*time_left);
            writeln!(
                out,
                "{shown} has the record of a finished run, for {left} more"
            )?;
        }
        Status::Free => writeln!(out, "{shown} is free")?,
        _ => writeln!(out, "{shown} is in a state that this version does not know")?,
    }
    Ok(0)
}
