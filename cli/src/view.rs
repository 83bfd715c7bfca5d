//! What is at a key, as rows of a table or as JSON.

use std::io::{self, Write};
use std::time::Duration;

use fnlock::{Holder, Status, Waiter};
use serde_json::{Value, json};

use crate::text::{brief, escaped};

pub const LOCK_COLUMNS: [&str; 8] = [
    "KEY", "HOLD", "HOST", "PID", "AGE", "LEFT", "WAITERS", "OWNER",
];
pub const RECORD_COLUMNS: [&str; 2] = ["KEY", "LEFT"];

/// Wider cells push their own row along, and no other.
const WIDEST_COLUMN: usize = 60;

/// Prints rows as they come. A column widens when a later page needs it.
pub struct Table {
    header: Option<Vec<String>>,
    widths: Vec<usize>,
}

impl Table {
    pub fn new(columns: &[&str]) -> Self {
        Self {
            header: Some(columns.iter().map(ToString::to_string).collect()),
            widths: vec![0; columns.len()],
        }
    }

    pub fn print(&mut self, out: &mut impl Write, rows: &[Vec<String>]) -> io::Result<()> {
        let header = self.header.take_if(|_| !rows.is_empty());
        for row in header.iter().chain(rows) {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().clamp(*width, WIDEST_COLUMN);
            }
        }
        for row in header.iter().chain(rows) {
            let cells = row.iter().zip(&self.widths);
            let line: String = cells
                .map(|(cell, width)| format!("{cell:width$}  "))
                .collect();
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// The holder's clock may be ahead of this one.
fn age(holder: &Holder) -> Duration {
    holder.since.elapsed().unwrap_or_default()
}

pub fn owner(owner: Option<&str>) -> String {
    owner.map_or_else(|| "-".into(), escaped)
}

/// One for each holder, or one for a record.
pub fn rows(key: &str, status: &Status) -> Vec<Vec<String>> {
    match status {
        Status::Held {
            holders,
            time_left,
            waiters,
            ..
        } => {
            let row = |holder: &Holder| {
                vec![
                    escaped(key),
                    holder.id.clone(),
                    escaped(&holder.host),
                    holder.pid.to_string(),
                    brief(age(holder)),
                    brief(*time_left),
                    waiters.to_string(),
                    owner(holder.owner.as_deref()),
                ]
            };
            holders.iter().map(row).collect()
        }
        Status::Done { time_left, .. } => vec![vec![escaped(key), brief(*time_left)]],
        _ => Vec::new(),
    }
}

pub fn print_queue(out: &mut impl Write, queue: &[Waiter]) -> io::Result<()> {
    let row = |(place, waiter): (u32, &Waiter)| {
        vec![
            place.to_string(),
            escaped(&waiter.host),
            waiter.pid.to_string(),
            owner(waiter.owner.as_deref()),
        ]
    };
    let rows: Vec<_> = (1..).zip(queue).map(row).collect();
    Table::new(&["WAITER", "HOST", "PID", "OWNER"]).print(out, &rows)
}

pub fn holder_json(it: &Holder) -> Value {
    let age = age(it).as_millis();
    json!({"hold": it.id, "host": it.host, "pid": it.pid, "owner": it.owner, "age_ms": age})
}

pub fn json(key: &str, status: &Status, with_queue: bool) -> Value {
    match status {
        Status::Held {
            holders,
            time_left,
            waiters,
            queue,
            ..
        } => {
            let waiter = |it: &Waiter| json!({"host": it.host, "pid": it.pid, "owner": it.owner});
            let mut object = json!({
                "key": key,
                "state": "held",
                "time_left_ms": time_left.as_millis(),
                "holders": holders.iter().map(holder_json).collect::<Value>(),
                "waiters": waiters,
            });
            if with_queue {
                object["queue"] = queue.iter().map(waiter).collect();
            }
            object
        }
        Status::Done { time_left, .. } => {
            json!({"key": key, "state": "done", "time_left_ms": time_left.as_millis()})
        }
        Status::Free => json!({"key": key, "state": "free"}),
        _ => json!({"key": key, "state": "unknown"}),
    }
}
