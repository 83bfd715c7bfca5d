//! `fnlock run`, as two processes.
//!
//! The one that the user starts only passes on signals and the exit status. Its child, the keeper,
//! holds the lock and is the command's parent. Whichever of the two is killed, the other ends the
//! command, and stopping the first does not stop the renewals.

mod family;
mod keeper;
mod signals;
mod terminal;

use std::env;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use fnlock::Locks;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use self::family::Family;
use crate::args::Run;
use crate::failure::{Failure, LOST, SYSTEM};

/// Set for the keeper alone, to the pid of its parent.
const PARENT: &str = "FNLOCK_RUN_PARENT";

pub fn run(options: &Run, locks: impl FnOnce() -> Result<Locks, Failure>) -> Result<u8, Failure> {
    family::adopt_orphans()?;
    match env::var(PARENT).ok().and_then(|pid| pid.parse().ok()) {
        Some(parent) => keeper::keep(options, &locks()?, Pid::from_raw(parent)),
        None => attend_keeper(),
    }
}

fn attend_keeper() -> Result<u8, Failure> {
    let mut signals = signals::catch()?;
    // Its name and group are its own, so that `pkill fnlock` or a kill of this group spares it.
    let mut keeper = Command::new(env::current_exe()?)
        .arg0(&*keeper::NAME.to_string_lossy())
        .args(env::args_os().skip(1))
        .env(PARENT, std::process::id().to_string())
        .process_group(0)
        .spawn()?;
    loop {
        let caught = signals::to_pass_on(signals.wait());
        match keeper
            .try_wait()?
            .map(|status| (status.code(), status.signal()))
        {
            None => {
                caught.for_each(|signal| _ = kill(Pid::from_raw(keeper.id().cast_signed()), signal))
            }
            Some((Some(code), _)) => return Ok(u8::try_from(code).unwrap_or(SYSTEM)),
            Some((None, signal)) => {
                drop(Family::of_orphans());
                let signal = signal.unwrap_or_default();
                let message = format!(
                    "the lock's keeper died of signal {signal}, so the command was stopped"
                );
                return Err(Failure::new(LOST, message));
            }
        }
    }
}
