//! The command line's grammar.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

/// Look at fnlock's locks, free them, and run any command under one.
#[derive(Parser)]
#[command(name = "fnlock", version)]
pub struct Cli {
    /// Where Redis is, with the `?prefix=` of your programs [default: FNLOCK_URL, or REDIS_URL]
    #[arg(long, global = true)]
    pub url: Option<String>,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// List the locks that are held
    #[command(visible_alias = "list")]
    Ls {
        /// Only keys that start with this text
        prefix: Option<String>,
        /// List the records of finished idempotent runs instead
        #[arg(long)]
        records: bool,
    },
    /// Show who holds a key and who waits, or its record
    Show {
        /// As `ls` shows it
        key: String,
    },
    /// Free a lock whose holder is gone
    Release {
        /// As `ls` shows it
        key: String,
        /// Only this hold, as `ls` or `show` named it, and nobody who has come since
        #[arg(long, value_name = "ID")]
        hold: Option<String>,
        /// Delete the key's record instead, so that its work can run again
        #[arg(long, conflicts_with = "hold")]
        record: bool,
    },
    /// Check that locks can be granted, and which protections are on
    Doctor,
    /// Run a command under a lock; exit with 75 if it is busy
    Run(Run),
}

#[derive(Args)]
pub struct Run {
    /// The lock's key
    pub key: String,
    /// How long to queue for the lock, such as 30s or forever [default: not at all]
    #[arg(long, value_name = "TIME", value_parser = duration("wait"))]
    pub wait: Option<Duration>,
    /// How long the lock outlives a dead machine; it is renewed meanwhile
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration("ttl"))]
    pub ttl: Duration,
    /// Keep the key this long even if the command ends sooner, so that a cron line runs once
    #[arg(long, value_name = "TIME", value_parser = duration("min_hold"))]
    pub min_hold: Option<Duration>,
    /// Allow this many holders at once
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub permits: u32,
    /// What `ls` and `show` give as the owner [default: the program's name]
    #[arg(long, value_name = "TEXT")]
    pub owner: Option<String>,
    /// If the lock is lost or about to expire: the longest time from SIGTERM to SIGKILL
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration("kill_after"))]
    pub kill_after: Duration,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

fn duration(name: &'static str) -> impl Fn(&str) -> Result<Duration, &'static str> + Clone {
    move |text| fnlock_duration::parse(name, text)
}

/// Exits for a mistake, or after help.
pub fn parse(words: Vec<OsString>) -> Cli {
    Cli::try_parse_from(&words).unwrap_or_else(|error| {
        // The message quotes the word at fault, which may be a URL with a password.
        let message = error.to_string();
        if error.use_stderr() && message.contains("://") {
            let is_url = |word: &OsString| word.to_string_lossy().contains("://");
            let hide = |word| if is_url(&word) { "<URL>".into() } else { word };
            Cli::parse_from(words.into_iter().map(hide));
            crate::failure::note("a URL goes after --url");
            std::process::exit(error.exit_code());
        }
        error.exit()
    })
}
