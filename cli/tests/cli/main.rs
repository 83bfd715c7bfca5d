//! The `fnlock` command, against real servers.

mod operating;
#[cfg(target_os = "linux")]
mod running;

use std::process::Command;

const FNLOCK: &str = env!("CARGO_BIN_EXE_fnlock");

fn fnlock(url: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(FNLOCK);
    command.env("FNLOCK_URL", url).env_remove("REDIS_URL");
    command.args(arguments);
    command
}

/// Runs a command that must end with `status`, and gives its output and then its errors.
#[track_caller]
fn ends_with(status: i32, command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{text}");
    text
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
