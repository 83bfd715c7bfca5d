//! `fnlock ls`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::time::{Duration, Instant};

use fnlock::Locks;

use crate::failure::{Failure, note};
use crate::text::json_line;
use crate::view::{self, LOCK_COLUMNS, RECORD_COLUMNS, Table};

const BETWEEN_REPORTS: Duration = Duration::from_secs(2);

pub fn ls(locks: &Locks, prefix: &str, records: bool, json: bool) -> Result<u8, Failure> {
    let (mut listing, mut table, what) = match records {
        true => (
            locks.list(prefix).only_records(),
            Table::new(&RECORD_COLUMNS),
            "records",
        ),
        false => (
            locks.list(prefix).only_locks(),
            Table::new(&LOCK_COLUMNS),
            "locks",
        ),
    };
    let mut out = BufWriter::new(io::stdout().lock());
    let (mut found, mut reported) = (0, Instant::now());
    while let Some(page) = listing.next_page_blocking()? {
        found += page.len();
        if json {
            for (key, status) in &page {
                json_line(&mut out, &view::json(key, status, false))?;
            }
        } else {
            let rows = page
                .iter()
                .flat_map(|(key, status)| view::rows(key, status));
            table.print(&mut out, &rows.collect::<Vec<_>>())?;
        }
        out.flush()?;
        // Rows that scroll by show the progress well enough.
        if !page.is_empty() && io::stdout().is_terminal() {
            reported = Instant::now();
        } else if reported.elapsed() >= BETWEEN_REPORTS {
            note(format!(
                "{} keys scanned, {found} found so far",
                listing.scanned()
            ));
            reported = Instant::now();
        }
    }
    if found == 0 && !json {
        note(format!("no {what} among {} keys", listing.scanned()));
    }
    Ok(0)
}
