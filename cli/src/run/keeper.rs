//! The process that holds the lock, for as long as the command or any of its children runs.

use std::ffi::{CStr, OsStr};
use std::process::Command;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{io, thread};

use fnlock::{Guard, LockRequest, Locks};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid, getppid};
use signal_hook::iterator::Signals;

use super::family::{Family, TICK};
use super::terminal::{self, Loan};
use super::{orders, signals};
use crate::args::Run;
use crate::failure::{Failure, LOST};

pub const NAME: &CStr = c"lock-keeper";

/// How long to stay for a release that Redis has not confirmed. The key would expire anyway.
const LAST_RELEASE: Duration = Duration::from_secs(2);

/// How long before the lease ends `SIGKILL` is sent, so that it has landed by then.
const KILL_MARGIN: Duration = Duration::from_millis(100);

struct Keeper<'a> {
    options: &'a Run,
    signals: Signals,
    parent: Pid,
    /// `SIGINT` ended the wait or the command.
    was_interrupted: bool,
    /// The group that missed it, since the command had the terminal.
    missed_interrupt: Option<Pid>,
}

pub fn keep(options: &Run, locks: &Locks, parent: Pid) -> Result<u8, Failure> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_name(NAME).map_err(io::Error::from)?;
    let signals = signals::catch()?;
    let mut keeper = Keeper {
        options,
        signals,
        parent,
        was_interrupted: false,
        missed_interrupt: None,
    };
    let result = keeper.run_locked(locks);
    terminal::act_from_background();
    locks.shutdown_within_blocking(LAST_RELEASE);
    if keeper.was_interrupted {
        if let Some(group) = keeper.missed_interrupt {
            _ = killpg(group, Signal::SIGINT);
        }
        // That is how the parent learns of it.
        signals::die_of_interrupt();
    }
    result
}

fn request(options: &Run, locks: &Locks) -> LockRequest {
    // The arguments may have secrets.
    let program = options.command[0].to_string_lossy();
    locks
        .lock(&options.key)
        .owner(options.owner.as_deref().unwrap_or(&program))
        .wait(options.wait.unwrap_or_default())
        .min_hold(options.min_hold.unwrap_or_default())
        .permits(options.permits)
        .ttl(options.ttl)
}

fn spawn(program: &OsStr, prepare: impl FnOnce(&mut Command)) -> io::Result<Family> {
    cfg_select! {
        target_os = "linux" => { super::starter::start(program, prepare) }
        _ => {
            let mut command = Command::new(program);
            prepare(&mut command);
            Family::start(&mut command)
        }
    }
}

fn ended_by(signal: Signal) -> Failure {
    let status = signals::exit_status(signal as _);
    Failure {
        status,
        message: None,
    }
}

impl Keeper<'_> {
    fn run_locked(&mut self, locks: &Locks) -> Result<u8, Failure> {
        let guard = self.acquire(request(self.options, locks))?;
        let family = match self.start(&guard) {
            Ok(family) => family,
            Err(failure) => {
                _ = self.release_unused(guard, locks);
                return Err(failure);
            }
        };
        let status = self.watch(family, &guard)?;
        // A loss matters more than an interruption, and must be reported.
        guard
            .release_blocking()
            .inspect_err(|_| self.was_interrupted = false)?;
        Ok(status)
    }

    /// Frees the key in spite of `min_hold`, so that another machine can run the job.
    fn release_unused(&self, mut guard: Guard, locks: &Locks) -> Result<(), fnlock::Error> {
        if self.options.min_hold.is_some() {
            // A resumed lock has no `min_hold`, and a token cannot touch anyone else's.
            guard = locks.resume_blocking(guard.into_token_blocking(self.options.ttl)?)?;
        }
        drop(guard);
        Ok(())
    }

    fn check_parent(&self) -> Result<(), Failure> {
        match getppid() == self.parent {
            true => Ok(()),
            false => Err(ended_by(Signal::SIGKILL)),
        }
    }

    /// Until the command runs, a signal that would have ended it ends this process.
    fn check_signals(&mut self) -> Result<(), Failure> {
        self.check_parent()?;
        let mut caught = signals::to_pass_on(self.signals.pending());
        let fatal = caught.find(|signal| *signal != Signal::SIGWINCH);
        self.was_interrupted = fatal == Some(Signal::SIGINT);
        fatal.map_or(Ok(()), |signal| Err(ended_by(signal)))
    }

    fn acquire(&mut self, request: LockRequest) -> Result<Guard, Failure> {
        let mut pending = request.into_future();
        loop {
            self.check_signals()?;
            match pending
                .as_mut()
                .poll(&mut Context::from_waker(Waker::noop()))
            {
                Poll::Ready(guard) => return Ok(guard?),
                Poll::Pending => thread::sleep(TICK),
            }
        }
    }

    fn start(&mut self, guard: &Guard) -> Result<Family, Failure> {
        let (program, arguments) = (&self.options.command[0], &self.options.command[1..]);
        let fence = guard.fence_blocking()?;
        self.check_signals()?;
        let prepare = |command: &mut Command| {
            orders::withhold(command);
            command
                .args(arguments)
                .env("FNLOCK_KEY", &self.options.key)
                .env("FNLOCK_FENCE", fence.to_string());
        };
        let family = spawn(program, prepare).map_err(|error| {
            // As in a shell.
            let status = if error.kind() == io::ErrorKind::NotFound {
                127
            } else {
                126
            };
            Failure::new(status, format!("cannot run {program:?}: {error}"))
        })?;
        terminal::act_from_background();
        Ok(family)
    }

    /// However it returns, the family has ended.
    fn watch(&mut self, mut family: Family, guard: &Guard) -> Result<u8, Failure> {
        let Run {
            key,
            ttl,
            kill_after,
            ..
        } = self.options;
        let margin = KILL_MARGIN.min(*ttl / 10);
        // Renewals are sent with two thirds left, so those that get through never come near this.
        let head_start = kill_after.saturating_add(margin).min(*ttl / 3);
        let mut kill_at = Instant::now() + guard.time_left().saturating_sub(margin);
        let mut loan = None;
        while !family.has_ended() {
            self.check_parent()?;
            let (now, left) = (Instant::now(), guard.time_left());
            if left <= head_start {
                // A key that was taken away has no deadline left to beat.
                let was_taken = left.is_zero() && Instant::now() < kill_at;
                family.terminate(*kill_after, || {
                    self.check_parent().is_ok() && (was_taken || guard.time_left() > margin)
                });
                let what = if was_taken {
                    "was lost"
                } else {
                    "could not be renewed in time"
                };
                let message = format!("the lock on {key:?} {what}, so the command was stopped");
                return Err(Failure::new(LOST, message));
            }
            kill_at = now + left.saturating_sub(margin);
            signals::to_pass_on(self.signals.pending()).for_each(|signal| family.pass_on(signal));
            if family.wants_terminal
                && let (Ok(lender), Some(borrower)) = (getpgid(Some(self.parent)), family.group)
                && let Some(lent) = Loan::new(lender, borrower)
            {
                // An earlier loan has ended already, and must not undo this one.
                std::mem::forget(loan.replace(lent));
                family.wants_terminal = false;
                family.signal(Signal::SIGCONT);
            }
            thread::sleep(TICK);
        }
        self.was_interrupted = family.was_interrupted;
        self.missed_interrupt = loan.as_ref().and_then(Loan::displaced);
        Ok(family.status.unwrap_or(u8::MAX))
    }
}
