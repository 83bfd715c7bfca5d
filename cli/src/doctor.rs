//! `fnlock doctor`.

use std::io::{self, Write};

use fnlock::{Locks, Protection};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::text::{json_line, printable};

pub fn doctor(locks: &Locks, json: bool) -> Result<u8, Failure> {
    let out = &mut io::stdout().lock();
    let health = locks.check_blocking().map_err(|error| {
        let message = Some(format!("locks would be refused: {error}"));
        Failure {
            message,
            ..error.into()
        }
    })?;
    let topology = format!("{:?}", health.topology).to_lowercase();
    let round_trip = health.round_trip.as_secs_f64() * 1000.0;
    if json {
        let protection = |it: &Protection| json!({"name": it.name, "on": it.missing.is_none(), "fix": it.missing});
        let report = json!({
            "topology": topology,
            "primaries": health.primaries,
            "round_trip_ms": round_trip,
            "protections": health.protections.iter().map(protection).collect::<Value>(),
        });
        json_line(out, &report)?;
        return Ok(0);
    }
    writeln!(out, "locks are granted\n")?;
    writeln!(out, "topology    {topology}")?;
    writeln!(
        out,
        "primaries   {}",
        printable(&health.primaries.join(", "))
    )?;
    writeln!(out, "round trip  {round_trip:.2} ms\n")?;
    for Protection { name, missing, .. } in &health.protections {
        match missing {
            None => writeln!(out, "on          {name}")?,
            Some(fix) => writeln!(out, "MISSING     {name}: {}", printable(fix))?,
        }
    }
    Ok(0)
}
