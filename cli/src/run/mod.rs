//! `fnlock run`, as two processes.
//!
//! The one that the user starts only passes on signals and the exit status. Its child, the keeper,
//! holds the lock and is the command's parent. Whichever of the two is killed, the other ends the
//! command. Stopping either does not stop the renewals, since the first continues the keeper.

mod family;
mod keeper;
pub mod orders;
mod signals;
#[cfg(target_os = "linux")]
pub mod starter;
mod terminal;

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io};

use fnlock::Locks;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, waitpid};

use self::family::Family;
use crate::args::Run;
use crate::failure::{Failure, LOST, SYSTEM};

pub fn run(options: &Run, locks: impl FnOnce() -> Result<Locks, Failure>) -> Result<u8, Failure> {
    family::adopt_orphans()?;
    match orders::parent() {
        Some(parent) => {
            // Else a terminal could stop it at each attempt to print the error.
            let locks = locks().inspect_err(|_| terminal::act_from_background())?;
            keeper::keep(options, &locks, parent)
        }
        None => attend_keeper(),
    }
}

fn attend_keeper() -> Result<u8, Failure> {
    let mut signals = signals::catch()?;
    // Its name and group are its own, so that `pkill fnlock` or a kill of this group spares it.
    let mut keeper = Command::new(env::current_exe()?);
    keeper
        .arg0(&*keeper::NAME.to_string_lossy())
        .process_group(0);
    orders::give(&mut keeper);
    let keeper = keeper.spawn()?;
    let pid = Pid::from_raw(keeper.id().cast_signed());
    let child = Some(rustix::process::Pid::from_child(&keeper));
    let mut heard_interrupt = false;
    let end = loop {
        for signal in signals::to_pass_on(signals.wait()) {
            heard_interrupt |= signal == Signal::SIGINT;
            _ = kill(pid, signal);
        }
        let change = waitpid(child, WaitOptions::NOHANG | WaitOptions::UNTRACED);
        match change.map_err(io::Error::from)? {
            None => {}
            // It would neither renew the lock nor stop the command.
            Some((_, change)) if change.stopped() => _ = kill(pid, Signal::SIGCONT),
            Some((_, end)) => break end,
        }
    };
    if let Some(code) = end.exit_status() {
        return Ok(u8::try_from(code).unwrap_or(SYSTEM));
    }
    drop(Family::of_orphans());
    let signal = end.terminating_signal().unwrap_or_default();
    if signal == Signal::SIGINT as i32 {
        if heard_interrupt || signals.pending().any(|late| late == signal) {
            signals::die_of_interrupt();
        }
        return Ok(signals::exit_status(signal));
    }
    let message = format!("the lock's keeper died of signal {signal}, so the command was stopped");
    Err(Failure::new(LOST, message))
}
