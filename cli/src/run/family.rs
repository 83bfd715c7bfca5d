//! The command, and every process that it starts.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use rustix::io::Errno;
use rustix::process::{WaitOptions, WaitStatus, wait};

use super::signals;

pub const TICK: Duration = Duration::from_millis(10);

/// Makes this process the parent of descendants that lose theirs, so that none gets out of sight.
pub fn adopt_orphans() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    Ok(())
}

/// Dropped, it kills whoever is left.
pub struct Family {
    /// The command's pid, which also names its process group.
    pub group: Option<Pid>,
    /// The command's exit status, once it has ended.
    pub status: Option<u8>,
    /// The command died of `SIGINT`, which its status alone does not tell.
    pub was_interrupted: bool,
    /// The command is stopped until it has the terminal.
    pub wants_terminal: bool,
}

impl Family {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let child = command.process_group(0).spawn()?;
        Ok(Self::new(Some(Pid::from_raw(child.id().cast_signed()))))
    }

    pub fn of_orphans() -> Self {
        Self::new(None)
    }

    fn new(group: Option<Pid>) -> Self {
        Self {
            group,
            status: None,
            was_interrupted: false,
            wants_terminal: false,
        }
    }

    /// Reaps those that have ended, and says whether that was all of them.
    pub fn has_ended(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                Ok(None) => return false,
                Ok(Some((pid, change))) => {
                    if self.group == Some(Pid::from_raw(pid.as_raw_pid())) && self.status.is_none()
                    {
                        self.note(change);
                    }
                }
                Err(Errno::INTR) => {}
                Err(_) => {
                    let is_empty = |group| killpg(group, None).is_err();
                    return cfg!(target_os = "linux") || self.group.is_none_or(is_empty);
                }
            }
        }
    }

    fn note(&mut self, change: WaitStatus) {
        self.status = match change.terminating_signal() {
            Some(signal) => Some(signals::exit_status(signal)),
            None => change.exit_status().and_then(|code| code.try_into().ok()),
        };
        self.was_interrupted = change.terminating_signal() == Some(Signal::SIGINT as _);
        match change.stopping_signal().map(Signal::try_from) {
            Some(Ok(Signal::SIGTTIN | Signal::SIGTTOU)) => self.wants_terminal = true,
            // After Ctrl-Z the shell would never get its terminal back.
            Some(Ok(Signal::SIGTSTP)) => self.signal(Signal::SIGCONT),
            _ => {}
        }
    }

    /// Signals the command's group or, once the command has ended, all that it left behind.
    pub fn signal(&self, signal: Signal) {
        match self.group {
            Some(group) if self.status.is_none() => _ = killpg(group, signal),
            _ => self.signal_all(signal),
        }
    }

    /// As `signal`. One that asks them to end also wakes them, since the stopped would not act on it.
    pub fn pass_on(&self, signal: Signal) {
        self.signal(signal);
        if signals::ASK_TO_END.contains(&signal) {
            self.signal(Signal::SIGCONT);
        }
    }

    fn signal_all(&self, signal: Signal) {
        let known = descendants();
        // An empty group's number may have gone to somebody else.
        let is_ours = |group: &Pid| {
            known
                .as_ref()
                .is_none_or(|all| all.iter().any(|it| it.group == *group))
        };
        if let Some(group) = self.group.filter(is_ours) {
            _ = killpg(group, signal);
        }
        for process in known
            .iter()
            .flatten()
            .filter(|it| Some(it.group) != self.group)
        {
            _ = kill(process.pid, signal);
        }
    }

    /// Asks them all to end, and waits for at most `patience`, and only while it `can_wait`.
    pub fn terminate(&mut self, patience: Duration, can_wait: impl Fn() -> bool) {
        self.signal_all(Signal::SIGTERM);
        self.signal_all(Signal::SIGCONT);
        let asked = Instant::now();
        while asked.elapsed() < patience && can_wait() && !self.has_ended() {
            thread::sleep(TICK);
        }
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        while !self.has_ended() {
            self.signal_all(Signal::SIGKILL);
            thread::sleep(TICK);
        }
    }
}

struct Process {
    pid: Pid,
    parent: Pid,
    group: Pid,
}

/// `None` without Linux's /proc.
fn descendants() -> Option<Vec<Process>> {
    let read = |pid: i32| {
        // The name comes second, and can have any bytes.
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(1);
        let mut next = || fields.next()?.parse().ok().map(Pid::from_raw);
        Some(Process {
            pid: Pid::from_raw(pid),
            parent: next()?,
            group: next()?,
        })
    };
    let mut parents = vec![read(Pid::this().as_raw())?.pid];
    let entries = std::fs::read_dir("/proc").ok()?.flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let (mut others, mut found): (Vec<_>, _) = (pids.filter_map(read).collect(), Vec::new());
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |process| process.parent == parent) {
            parents.push(child.pid);
            found.push(child);
        }
    }
    Some(found)
}
