//! Lending the terminal to a command that asks for it.
//!
//! The command has a process group of its own, so the system stops it when it reads the terminal.
//! Lending only then leaves the terminal to the rest of a pipeline for as long as possible.

use std::fs::File;

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, tcgetpgrp, tcsetpgrp};

/// Dropped, it gives the terminal back.
pub struct Loan {
    terminal: File,
    lender: Pid,
    borrower: Pid,
}

impl Loan {
    /// `None` unless the group `lender` is in the foreground.
    pub fn new(lender: Pid, borrower: Pid) -> Option<Self> {
        let terminal = File::open("/dev/tty").ok()?;
        let loan = Self {
            terminal,
            lender,
            borrower,
        };
        loan.pass(lender, borrower).then_some(loan)
    }

    /// The group that would have heard Ctrl-C but for this loan, if it is still in force.
    pub fn displaced(&self) -> Option<Pid> {
        (tcgetpgrp(&self.terminal) == Ok(self.borrower)).then_some(self.lender)
    }

    fn pass(&self, from: Pid, to: Pid) -> bool {
        tcgetpgrp(&self.terminal) == Ok(from) && tcsetpgrp(&self.terminal, to).is_ok()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.pass(self.borrower, self.lender);
    }
}

/// Lets this thread lend the terminal, and write to it, from the background. A child that is started
/// afterwards would inherit that.
pub fn act_from_background() {
    _ = SigSet::from(Signal::SIGTTOU).thread_block();
}
