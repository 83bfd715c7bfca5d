//! The `fnlock` command: finds Redis, and hands over to a subcommand.

mod args;
mod doctor;
mod failure;
mod key;
mod ls;
mod release;
#[cfg(unix)]
mod run;
mod show;
mod text;
mod view;

use std::process::ExitCode;

use fnlock::Locks;

use crate::args::{Action, Cli};
use crate::failure::{CONFIG, Failure};

fn main() -> ExitCode {
    ExitCode::from(start().unwrap_or_else(|failure| {
        if let Some(message) = failure.message {
            failure::note(message);
        }
        failure.status
    }))
}

/// `run` starts this program again, for its own ends.
fn start() -> Result<u8, Failure> {
    #[cfg(target_os = "linux")]
    if let Some(failure) = run::starter::become_command() {
        return Err(failure);
    }
    #[cfg(unix)]
    if let Some(words) = run::orders::command_line() {
        return act(&args::parse(words));
    }
    act(&args::parse(std::env::args_os().collect()))
}

/// Gives the exit status.
fn act(cli: &Cli) -> Result<u8, Failure> {
    let (locks, json) = (|| open(cli.url.as_deref()), cli.json);
    match &cli.action {
        Action::Ls { prefix, records } => {
            let prefix = text::unescaped(prefix.as_deref().unwrap_or(""));
            ls::ls(&locks()?, &prefix, *records, json)
        }
        Action::Show { key } => show::show(&locks()?, key, json),
        Action::Release { key, hold, record } => {
            release::release(&locks()?, key, hold.as_deref(), *record, json)
        }
        Action::Doctor => doctor::doctor(&locks()?, json),
        #[cfg(unix)]
        Action::Run(options) => run::run(options, locks),
        #[cfg(not(unix))]
        Action::Run(_) => Err(Failure::new(CONFIG, "`run` needs a Unix system")),
    }
}

fn open(url: Option<&str>) -> Result<Locks, Failure> {
    let is_set =
        |name| std::env::var_os(name).is_some_and(|url| !url.to_string_lossy().trim().is_empty());
    let locks = match url {
        Some(url) => Locks::builder(url).build()?,
        None if is_set("FNLOCK_URL") || is_set("REDIS_URL") => Locks::current()?,
        None => {
            let message = "say where Redis is with --url, FNLOCK_URL or REDIS_URL";
            return Err(Failure::new(CONFIG, message));
        }
    };
    if locks.simulator().is_ok() {
        let message = "memory:// is private to one process, so it has no locks to see and keeps \
                       nobody out; give the URL of Redis";
        return Err(Failure::new(CONFIG, message));
    }
    Ok(locks)
}
