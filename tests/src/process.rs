//! Child processes and scratch folders that do not outlive the test process, however it dies.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

/// The path that a script in `scripts/` prints, or its advice on failure.
pub(crate) fn locate(script: &str, args: &[&str]) -> Result<String, String> {
    let output = Command::new("sh")
        .arg(format!(
            "{}/../scripts/{script}",
            env!("CARGO_MANIFEST_DIR")
        ))
        .args(args)
        .output()
        .map_err(|error| error.to_string())?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(text(&output.stderr))
    }
}

/// A shell that runs a command if this process dies first, which it sees as the end of its input.
struct Watchdog(Child);

impl Watchdog {
    fn new(command: &str, argument: impl AsRef<OsStr>) -> Self {
        let shell = Command::new("sh")
            .args(["-c", &format!("read -r _; {command} \"$0\"")])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // A group of its own, so that Ctrl-C spares it.
            .process_group(0)
            .spawn();
        Self(shell.expect("sh starts"))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A child process, killed on drop.
pub(crate) struct Process {
    pub(crate) child: Child,
    watchdog: Option<Watchdog>,
    paused: bool,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let watchdog = Some(Watchdog::new("kill -9", child.id().to_string()));
        Self {
            child,
            watchdog,
            paused: false,
        }
    }

    /// Sends SIGSTOP, and returns once every thread has stopped.
    pub(crate) fn pause(&mut self) {
        self.paused = true;
        if self.signal(Signal::STOP) {
            let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let _ = waitid(WaitId::Pid(Pid::from_child(&self.child)), stopped);
        }
    }

    pub(crate) fn resume(&mut self) {
        self.paused = false;
        self.signal(Signal::CONT);
    }

    pub(crate) fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused
    }

    pub(crate) fn kill(&mut self) {
        let _ = self.child.kill();
        self.watchdog = None;
        let _ = self.child.wait();
    }

    pub(crate) fn exit_status(&mut self) -> Option<std::process::ExitStatus> {
        let status = self
            .child
            .try_wait()
            .expect("the child can be waited for")?;
        self.watchdog = None;
        Some(status)
    }

    /// Once the child is reaped its watchdog is gone, and its id may be another process's.
    fn signal(&self, signal: Signal) -> bool {
        self.watchdog.is_some() && kill_process(Pid::from_child(&self.child), signal).is_ok()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A temporary folder, removed on drop.
pub(crate) struct Scratch {
    path: PathBuf,
    _watchdog: Watchdog,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        // Short, because the path of a unix socket has about 100 bytes.
        let name = format!("fnlock-{:016x}", uuid::Uuid::new_v4().as_u64_pair().1);
        let path = std::env::temp_dir().join(name);
        std::fs::create_dir(&path).expect("the temporary folder is writable");
        Self {
            _watchdog: Watchdog::new("rm -rf", &path),
            path,
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path.join(name), text).expect("the temporary folder is writable");
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.path);
    }
}
