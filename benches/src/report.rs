//! Sets fnlock's figures beside its peers', and shows them as Markdown.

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

pub const ALLOCATIONS: Measure = Measure {
    name: "allocations/call",
    of: Round::allocations_per_call,
    lower_is_better: true,
};

/// A comparison that goes into the docs.
#[derive(Serialize, Deserialize)]
pub struct Headline {
    pub work: String,
    pub measure: String,
    pub ours: f64,
    pub peer: String,
    pub theirs: f64,
    /// How many times better fnlock was; under 1 is a loss.
    pub ratio: f64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Table {
    columns: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// Each row has the same columns, and gives each cell with its column's name.
    pub fn add<'a>(&mut self, row: impl IntoIterator<Item = (&'a str, String)>) {
        let named = row
            .into_iter()
            .map(|(column, cell)| (column.to_owned(), cell));
        let cells;
        (self.columns, cells) = named.unzip();
        self.rows.push(cells);
    }
}

impl Measure {
    /// fnlock's figure, and the name, figure and ratio of each peer, the best first.
    fn standings(&self, race: &Race, peers: &[&str]) -> (f64, Vec<(&'static str, f64, f64)>) {
        let ours = race
            .entry(FNLOCK)
            .map_or(f64::NAN, |ours| ours.median(self.of));
        let merit = |figure: f64| match self.lower_is_better {
            true => figure.recip(),
            false => figure,
        };
        let standing = |peer: &Entry| {
            let theirs = peer.median(self.of);
            (peer.name, theirs, merit(ours) / merit(theirs))
        };
        let peers = peers.iter().filter_map(|name| race.entry(name));
        let mut standings: Vec<_> = peers.map(standing).collect();
        standings.sort_by(|a, b| merit(b.1).total_cmp(&merit(a.1)));
        (ours, standings)
    }
}

/// All that one scenario found.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub title: String,
    pub headlines: Vec<Headline>,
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
    pub fn row<'a>(&mut self, row: impl IntoIterator<Item = (&'a str, String)>) {
        let row: Vec<_> = row.into_iter().collect();
        let fits = |table: &Table| row.iter().map(|cell| cell.0).eq(&table.columns);
        match self.tables.iter().position(fits) {
            Some(index) => self.tables[index].add(row),
            None => self.tables.push_mut(Table::default()).add(row),
        }
    }

    /// Sets fnlock against the best of `peers`, in a table for this measure.
    pub fn compare(&mut self, race: &Race, measure: &Measure, peers: &[&str]) {
        if race.entries.is_empty() {
            return;
        }
        self.race_errors(race);
        let (ours, standings) = measure.standings(race, peers);
        let mut standings = standings.into_iter();
        let (peer, theirs, ratio) = standings.next().unwrap_or((ABSENT, f64::NAN, f64::NAN));
        let describe =
            |(peer, theirs, ratio)| format!("{peer} {} ({})", number(theirs), times(ratio));
        let others: Vec<_> = standings.map(describe).collect();
        let heading = format!("fnlock, {}", measure.name);
        let cells = [
            ("Work", race.work.clone()),
            (&heading, number(ours)),
            ("Best peer", peer.to_owned()),
            ("Its figure", number(theirs)),
            ("Ratio", times(ratio)),
        ];
        let others = (peers.len() > 1).then(|| ("Other peers", others.join(", ")));
        self.row(cells.into_iter().chain(others));
    }

    /// Picks a comparison for the docs.
    pub fn headline(&mut self, race: &Race, measure: &Measure, peers: &[&str]) {
        let (ours, standings) = measure.standings(race, peers);
        let Some(&(peer, theirs, ratio)) = standings.first().filter(|best| best.2.is_normal())
        else {
            return;
        };
        let failed = race.entries.iter().any(|entry| entry.failures.count > 0);
        self.headlines.push(Headline {
            work: race.work.clone() + if failed { " (some calls failed)" } else { "" },
            measure: measure.name.to_owned(),
            ours,
            peer: peer.to_owned(),
            theirs,
            ratio,
        });
    }

    /// Adds a figure that has no peer.
    pub fn figure(&mut self, measure: &str, value: f64) {
        self.row([("Measure", measure.to_owned()), ("fnlock", number(value))]);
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
