//! Starting the command so that Linux kills it when the keeper dies.
//!
//! Only the command's own process can ask for that, and code between fork and exec is unsafe. So
//! this program is run once more, asks, and then becomes the command.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, process};

use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::{close, getppid};

use super::family::Family;
use crate::failure::{Failure, SYSTEM};

/// The first argument. The keeper's pid, a pipe for the error, and the command follow.
const MARK: &str = "--start-for-keeper";

/// Returns once `program` runs. It dies with the thread that calls this.
pub fn start(program: &OsStr, prepare: impl FnOnce(&mut Command)) -> io::Result<Family> {
    let (mut errors, writer) = io::pipe()?;
    // Unlike the original, it stays open in the child.
    let inherited = rustix::io::dup(&writer)?;
    // This path works even if an upgrade has replaced the file during the wait.
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("lock-starter")
        .arg(MARK)
        .arg(process::id().to_string())
        .arg(inherited.as_raw_fd().to_string())
        .arg(program);
    prepare(&mut command);
    let family = Family::start(&mut command)?;
    drop((writer, inherited));
    let mut error = String::new();
    errors.read_to_string(&mut error)?;
    match error.parse() {
        Ok(number) => Err(io::Error::from_raw_os_error(number)),
        Err(_) => Ok(family),
    }
}

/// `None` unless this process is a starter. A starter returns only if it has failed.
pub fn become_command() -> Option<Failure> {
    let mut words = env::args_os().skip(1);
    words.next().filter(|word| word == MARK)?;
    let mut number = || words.next()?.to_str()?.parse().ok();
    let (keeper, pipe) = (number()?, number()?);
    let program = words.next()?;
    let mut errors = match reopen(pipe) {
        Ok(errors) => errors,
        Err(error) => {
            return Some(Failure::new(
                SYSTEM,
                format!("cannot run {program:?}: {error}"),
            ));
        }
    };
    let Err(error) = exec(keeper, &program, words);
    let number = error.raw_os_error().unwrap_or(Errno::EINVAL as i32);
    _ = write!(errors, "{number}");
    Some(Failure {
        status: SYSTEM,
        message: None,
    })
}

/// Swaps the inherited pipe for one that a successful exec closes.
fn reopen(pipe: RawFd) -> io::Result<File> {
    let file = File::options()
        .write(true)
        .open(format!("/proc/self/fd/{pipe}"))?;
    close(pipe)?;
    Ok(file)
}

fn exec(
    keeper: i32,
    program: &OsStr,
    arguments: impl Iterator<Item = OsString>,
) -> io::Result<Infallible> {
    set_pdeathsig(Signal::SIGKILL)?;
    // No signal comes for a parent that had died already.
    if getppid().as_raw() != keeper {
        return Err(Errno::ESRCH.into());
    }
    Err(Command::new(program).args(arguments).exec())
}
