//! The signals that are caught, and passed on to the command.

use std::ffi::c_int;
use std::{fs, io};

use nix::sys::signal::Signal::{self, *};
use signal_hook::iterator::Signals;

const PASSED_ON: [Signal; 8] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH,
];

pub const ASK_TO_END: [Signal; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// What is ignored already, as under `nohup`, is left so for the command to inherit. Ctrl-Z is
/// caught and dropped, since it would not pause the command.
pub fn catch() -> io::Result<Signals> {
    let ignored = ignored().unwrap_or(0);
    let wanted = PASSED_ON.into_iter().chain([SIGTSTP]).map(|it| it as c_int);
    let heeded = wanted.filter(|number| ignored >> (number - 1) & 1 == 0);
    Signals::new(heeded.chain([SIGCHLD as c_int]))
}

pub fn to_pass_on(caught: impl Iterator<Item = c_int>) -> impl Iterator<Item = Signal> {
    let signals = caught.filter_map(|number| Signal::try_from(number).ok());
    signals.filter(|signal| PASSED_ON.contains(signal))
}

/// A shell goes on with its script after Ctrl-C, unless the child died of it too.
pub fn die_of_interrupt() {
    // A container's first process is immune, and the attempt would end in an abort.
    if std::process::id() != 1 {
        _ = signal_hook::low_level::emulate_default_handler(SIGINT as c_int);
    }
}

/// As a shell reports a death by this signal.
pub fn exit_status(signal: c_int) -> u8 {
    u8::try_from(128 + signal).unwrap_or(u8::MAX)
}

/// A bit for each signal, where the system tells.
fn ignored() -> Option<u128> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let mask = status
        .lines()
        .find_map(|line| line.strip_prefix("SigIgn:"))?;
    u128::from_str_radix(mask.trim(), 16).ok()
}
