//! Why the program ends early, and the exit status that says so.

use std::fmt::Display;
use std::io::{self, Write};

use fnlock::ErrorKind;

// From sysexits.h.
pub const BAD_KEY: u8 = 65;
const UNAVAILABLE: u8 = 69;
pub const LOST: u8 = 70;
pub const SYSTEM: u8 = 71;
const BUSY: u8 = 75;
pub const CONFIG: u8 = 78;

pub struct Failure {
    pub status: u8,
    /// `None` if there is nothing to say.
    pub message: Option<String>,
}

impl Failure {
    pub fn new(status: u8, message: impl Display) -> Self {
        let message = Some(message.to_string());
        Self { status, message }
    }
}

impl From<fnlock::Error> for Failure {
    fn from(error: fnlock::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Busy => BUSY,
            ErrorKind::Unavailable => UNAVAILABLE,
            ErrorKind::Lost => LOST,
            ErrorKind::Config => CONFIG,
            _ => BAD_KEY,
        };
        Self::new(status, error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        // A reader such as `head` has had enough. The status is that of SIGPIPE.
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self {
                status: 141,
                message: None,
            },
            _ => Self::new(SYSTEM, error),
        }
    }
}

/// Unlike `eprintln!`, it does not panic when nobody reads.
pub fn note(message: impl Display) {
    let message = crate::text::printable(&message.to_string());
    _ = writeln!(io::stderr(), "fnlock: {message}");
}
