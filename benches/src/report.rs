//! Judges figures against their targets, and shows them as Markdown.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::load::Failures;
use crate::ours::FNLOCK;
use crate::race::{Entry, Race, Round};

/// Stands for a figure that was not measured.
const ABSENT: &str = "–";

/// A figure on which contenders are compared.
pub struct Measure {
    pub name: &'static str,
    pub of: fn(&Round) -> f64,
    pub lower_is_better: bool,
}

pub const RATE: Measure = Measure {
    name: "calls/s",
    of: Round::calls_per_second,
    lower_is_better: false,
};

/// How many times better than a peer fnlock was; under 1 is a loss.
#[derive(Serialize, Deserialize)]
pub struct Ratio {
    pub label: String,
    pub value: f64,
    pub target: Option<f64>,
}

#[derive(Serialize, Deserialize)]
struct Table {
    columns: Vec<String>,
    rows: Vec<Vec<String>>,
}

/// All that one scenario found.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub title: String,
    pub ratios: Vec<Ratio>,
    method: String,
    tables: Vec<Table>,
    errors: Vec<String>,
}

impl Report {
    pub fn new(title: &str, method: &str) -> Self {
        Self {
            title: title.to_owned(),
            method: method.to_owned(),
            ..Self::default()
        }
    }

    /// Adds a row to the table that has these columns.
    pub fn row<const N: usize>(&mut self, columns: [&str; N], cells: [&str; N]) {
        let cells = cells.map(str::to_owned).to_vec();
        match self
            .tables
            .iter_mut()
            .find(|table| table.columns == columns)
        {
            Some(table) => table.rows.push(cells),
            None => self.tables.push(Table {
                columns: columns.map(str::to_owned).to_vec(),
                rows: vec![cells],
            }),
        }
    }

    /// Sets fnlock against the best of `peers`. `target` is the least ratio that will do.
    pub fn compare(&mut self, race: &Race, measure: &Measure, peers: &[&str], target: Option<f64>) {
        self.race_errors(race);
        let figure = |entry: &Entry| entry.median(measure.of);
        let merit = |entry: &Entry| match measure.lower_is_better {
            true => figure(entry).recip(),
            false => figure(entry),
        };
        let ours = race.entry(FNLOCK);
        let peer = (peers.iter().filter_map(|name| race.entry(name)))
            .max_by(|a, b| merit(a).total_cmp(&merit(b)));
        if ours.is_none() && peer.is_none() {
            return;
        }
        let ratio = ours
            .zip(peer)
            .map_or(f64::NAN, |(ours, peer)| merit(ours) / merit(peer));
        let peer_name = peer.map_or(ABSENT, |peer| peer.name);
        let failed = ours.is_some_and(|ours| ours.failures.count > 0);
        self.row(
            [
                "Work",
                "Measure",
                "fnlock",
                "Peer",
                "Peer's figure",
                "Ratio",
                "Target",
                "Result",
            ],
            [
                &race.work,
                measure.name,
                &number(ours.map_or(f64::NAN, figure)),
                peer_name,
                &number(peer.map_or(f64::NAN, figure)),
                &times(ratio),
                &target.map_or(ABSENT.to_owned(), |target| format!("≥ {target}x")),
                target.map_or(ABSENT, |target| verdict(ratio, ratio >= target, failed)),
            ],
        );
        if ratio.is_normal() {
            let label = format!("{}: {} against {peer_name}", race.work, measure.name);
            self.ratios.push(Ratio {
                label,
                value: ratio,
                target,
            });
        }
    }

    /// Adds a figure that has no peer. `limit` is the most that will do.
    pub fn figure(&mut self, measure: &str, value: f64, limit: Option<f64>) {
        let failed = !self.errors.is_empty();
        self.row(
            ["Measure", "fnlock", "Target", "Result"],
            [
                measure,
                &number(value),
                &limit.map_or(ABSENT.to_owned(), |limit| format!("≤ {limit}")),
                limit.map_or(ABSENT, |limit| verdict(value, value <= limit, failed)),
            ],
        );
    }

    pub fn race_errors(&mut self, race: &Race) {
        for entry in &race.entries {
            self.errors(&format!("{}, {}", race.work, entry.name), &entry.failures);
        }
    }

    pub fn errors(&mut self, source: &str, failures: &Failures) {
        if let Some(first) = &failures.first {
            let line = format!(
                "{source}: {} failed, the first with `{first}`",
                failures.count
            );
            if !self.errors.contains(&line) {
                self.errors.push(line);
            }
        }
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "### {}\n\n{}\n", self.title, self.method)?;
        for table in &self.tables {
            writeln!(out, "{table}")?;
        }
        if self.tables.is_empty() {
            return writeln!(out, "Nothing here matches --only and --work.");
        }
        if self.errors.is_empty() {
            return writeln!(out, "No call failed.");
        }
        writeln!(
            out,
            "**Some calls failed**, and are not counted in the figures:\n"
        )?;
        self.errors
            .iter()
            .try_for_each(|line| writeln!(out, "- {line}"))
    }
}

impl Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            let cells = self
                .rows
                .iter()
                .chain([&self.columns])
                .map(|row| &row[column]);
            cells.map(|cell| cell.chars().count()).fold(3, usize::max)
        };
        let widths: Vec<usize> = (0..self.columns.len()).map(width).collect();
        let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
        for row in [&self.columns, &rule].into_iter().chain(&self.rows) {
            for (cell, width) in row.iter().zip(&widths) {
                write!(out, "| {cell:width$} ")?;
            }
            writeln!(out, "|")?;
        }
        Ok(())
    }
}

/// A target is not met by a run in which fnlock's calls failed.
pub fn verdict(value: f64, within_target: bool, calls_failed: bool) -> &'static str {
    match (calls_failed, value.is_finite(), within_target) {
        (true, _, _) => "**missed** (errors)",
        (false, false, _) => ABSENT,
        (false, true, true) => "met",
        (false, true, false) => "**missed**",
    }
}

/// About three digits.
pub fn number(value: f64) -> String {
    match value.abs() {
        size if !size.is_finite() => ABSENT.to_owned(),
        0.0 => "0".to_owned(),
        1e5.. => format!("{:.0}k", value / 1e3),
        1e4.. => format!("{:.1}k", value / 1e3),
        size if size >= 100.0 || size.fract() == 0.0 => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

pub fn times(ratio: f64) -> String {
    match ratio.is_finite() {
        true => format!("{ratio:.2}x"),
        false => ABSENT.to_owned(),
    }
}

/// Such as "1 task" or "16 tasks".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
