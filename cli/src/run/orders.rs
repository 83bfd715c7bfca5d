//! What `fnlock` tells its keeper.
//!
//! It goes in the environment, so that a `pkill -f` for the user's command line spares the keeper.

use std::collections::HashMap;
use std::ffi::OsString;
use std::process::Command;
use std::{env, process};

use nix::unistd::Pid;

/// Set for the keeper alone, to the pid of its parent.
const PARENT: &str = "FNLOCK_RUN_PARENT";

/// With a number after it, one word of the command line.
const WORD: &str = "FNLOCK_RUN_ARG";

pub fn give(keeper: &mut Command) {
    keeper.env(PARENT, process::id().to_string());
    for (number, word) in env::args_os().enumerate() {
        keeper.env(format!("{WORD}{number}"), word);
    }
}

/// `None` unless this process is a keeper.
pub fn parent() -> Option<Pid> {
    env::var(PARENT).ok()?.parse().ok().map(Pid::from_raw)
}

/// The user's command line. `None` unless this process is a keeper.
pub fn command_line() -> Option<Vec<OsString>> {
    parent()?;
    let mut all: HashMap<_, _> = env::vars_os().collect();
    let word = |number| all.remove(&OsString::from(format!("{WORD}{number}")));
    Some((0..).map_while(word).collect())
}

/// A command that runs `fnlock` itself must not inherit them.
pub fn withhold(command: &mut Command) {
    command.env_remove(PARENT);
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(WORD.as_bytes()) {
            command.env_remove(name);
        }
    }
}
