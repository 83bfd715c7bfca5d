//! The command line.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lexopt::prelude::*;

use crate::scenarios::{self, Scenario};

const USAGE: &str = "\
Usage: cargo bench -- [SCENARIO]... [OPTION]...

  --rounds N      take the median of N rounds (default 5)
  --round TIME    the length of a round, such as 2s (default 300ms; some scenarios scale it)
  --only NAME     run one contender, named as in the tables, such as fnlock or recipe
  --work TEXT     run only the rows whose work holds these words, such as '256 tasks'
  --quick         one short round and a fiftieth of the keys: shows that it runs, not how fast
  --write         put the headline figures in docs/performance.md and draw docs/performance.svg
";

pub struct Options {
    pub scenarios: Vec<&'static Scenario>,
    pub rounds: usize,
    pub round: Duration,
    pub only: Option<String>,
    pub work: Option<String>,
    pub quick: bool,
    pub write: bool,
    /// Set by the parent process: run this one, and print its report as JSON.
    pub child: Option<&'static Scenario>,
}

impl Options {
    /// `None` when there is nothing to run.
    pub fn from_command_line() -> Result<Option<Self>> {
        // `cargo bench` passes this flag. `cargo test --all-targets` also starts us, without it.
        if !std::env::args_os().any(|argument| argument == "--bench") {
            eprintln!("The benchmarks run only under `cargo bench`, or with --bench.");
            return Ok(None);
        }

        let (mut rounds, mut round, mut only, mut work, mut child) = (None, None, None, None, None);
        let (mut named, mut quick, mut write) = (Vec::new(), false, false);
        let mut parser = lexopt::Parser::from_env();
        while let Some(argument) = parser.next()? {
            match argument {
                Value(name) => named.push(scenarios::find(&name.string()?)?),
                Long("rounds") => {
                    let count = parser.value()?.parse::<NonZeroUsize>();
                    rounds = Some(count.context("--rounds takes a count, such as 5")?.get());
                }
                Long("round") => {
                    let length = parser.value()?.parse_with(humantime::parse_duration);
                    round = Some(length.context("--round takes a time, such as 500ms")?);
                }
                Long("only") => only = Some(parser.value()?.string()?),
                Long("work") => work = Some(parser.value()?.string()?),
                Long("quick") => quick = true,
                Long("write") => write = true,
                Long("child") => child = Some(scenarios::find(&parser.value()?.string()?)?),
                Long("bench") => {}
                Long("help") | Short('h') => {
                    println!(
                        "{USAGE}\nScenarios (all by default): {}",
                        scenarios::names()
                    );
                    return Ok(None);
                }
                other => bail!("{}\n\n{USAGE}", other.unexpected()),
            }
        }
        ensure!(round != Some(Duration::ZERO), "--round must be above zero");
        ensure!(
            !write || (named.is_empty() && only.is_none() && work.is_none()),
            "--write replaces every headline figure, so it needs a whole run: name no scenario, --only or --work"
        );
        if named.is_empty() {
            named.extend(scenarios::ALL);
        }
        Ok(Some(Self {
            scenarios: named,
            rounds: rounds.unwrap_or(if quick { 1 } else { 5 }),
            round: round.unwrap_or(Duration::from_millis(if quick { 100 } else { 300 })),
            only,
            work,
            quick,
            write,
            child,
        }))
    }

    pub fn wants_contender(&self, name: &str) -> bool {
        (self.only.as_ref()).is_none_or(|only| only.eq_ignore_ascii_case(name))
    }

    pub fn wants_work(&self, work: &str) -> bool {
        let words = |text: &str| -> Vec<String> {
            let words = text.split_whitespace();
            words
                .map(|word| word.replace(',', "").to_lowercase())
                .collect()
        };
        let present = words(work);
        let wanted = words(self.work.as_deref().unwrap_or_default());
        wanted.iter().all(|word| present.contains(word))
    }

    /// How many keys to use where a whole run uses `full`.
    pub fn keys(&self, full: usize) -> usize {
        if self.quick { full / 50 } else { full }
    }
}
