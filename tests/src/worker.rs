//! Worker processes, made by running the current test again in a role.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;

use crate::process::Process;
use crate::{PATIENCE, wait_for};

const ROLE: &str = "FNLOCK_TEST_ROLE";
const ARGS: &str = "FNLOCK_TEST_ARGS";
const SEPARATOR: &str = "\u{1f}";
/// Divides the test runner's output from the worker's.
const STARTED: &str = "worker started";

/// Something that a worker process can do.
///
/// Declare a test's roles on its first lines: a worker runs the test from the top, and turns off at
/// its own role.
///
/// ```no_run
/// let greeter = fnlock_tests::Role::new("greeter", |args| println!("hello {}", args[0]));
/// assert_eq!(greeter.spawn(&["world"]).line(), "hello world");
/// ```
pub struct Role {
    name: &'static str,
    test: String,
}

impl Role {
    /// Declares a role. In a worker of that role, runs `work` outside any runtime and exits.
    pub fn new(name: &'static str, work: impl FnOnce(&[String]) + Send) -> Self {
        if std::env::var(ROLE).is_ok_and(|role| role == name) {
            let args = std::env::var(ARGS).unwrap_or_default();
            let args: Vec<String> = args
                .split_terminator(SEPARATOR)
                .map(str::to_owned)
                .collect();
            println!("\n{STARTED}");
            let outcome = thread::scope(|scope| scope.spawn(|| work(&args)).join());
            std::process::exit(i32::from(outcome.is_err()));
        }
        let test = thread::current()
            .name()
            .expect("the test's own thread")
            .to_owned();
        Self { name, test }
    }

    /// Starts a worker. It does not inherit `FNLOCK_URL` or `REDIS_URL`.
    pub fn spawn(&self, args: &[&str]) -> Worker {
        self.spawn_with_env(args, &[])
    }

    /// Starts a worker with these environment variables.
    pub fn spawn_with_env(&self, args: &[&str], env: &[(&str, &str)]) -> Worker {
        assert!(
            std::env::var(ROLE).is_err(),
            "declare every role before spawning a worker"
        );
        let args: String = args.iter().flat_map(|arg| [arg, SEPARATOR]).collect();
        let mut command =
            Command::new(std::env::current_exe().expect("the test binary has a path"));
        command
            .args(["--exact", &self.test, "--nocapture", "--include-ignored"])
            .env(ROLE, self.name)
            .env(ARGS, args)
            .env_remove("FNLOCK_URL")
            .env_remove("REDIS_URL")
            .envs(env.iter().copied());
        Worker::start(&mut command, Some(STARTED))
    }
}

/// In a worker: blocks for the next line from [`Worker::send`].
pub fn read_line() -> String {
    std::io::stdin()
        .lines()
        .next()
        .and_then(Result::ok)
        .expect("the test sends a line")
}

/// A running [`Role`], which reports with `println!`. Killed on drop.
pub struct Worker {
    process: Process,
    lines: Receiver<String>,
}

impl Worker {
    /// Starts a program of its own, for what a test binary cannot do.
    pub fn program(path: &str, args: &[&str]) -> Self {
        Self::start(Command::new(path).args(args), None)
    }

    /// The output up to the line `preamble_end` is left out.
    fn start(command: &mut Command, preamble_end: Option<&'static str>) -> Self {
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let output = BufReader::new(process.child.stdout.take().expect("the output is piped"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = output.lines().map_while(Result::ok);
            if let Some(end) = preamble_end {
                lines.find(|line| line == end);
            }
            lines.try_for_each(|line| sender.send(line))
        });
        Self { process, lines }
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    /// Blocks for the next line that the worker prints.
    #[track_caller]
    pub fn line(&self) -> String {
        self.next_line()
            .expect("the worker ended without printing a line")
    }

    /// Blocks for the next line, which must be `expected`.
    #[track_caller]
    pub fn expect(&self, expected: &str) {
        assert_eq!(self.line(), expected);
    }

    /// The unread lines that have arrived so far.
    pub fn lines_so_far(&self) -> Vec<String> {
        self.lines.try_iter().collect()
    }

    /// Sends a line to the worker's [`read_line`].
    pub fn send(&self, line: &str) {
        let mut input = self
            .process
            .child
            .stdin
            .as_ref()
            .expect("the worker is running");
        writeln!(input, "{line}").expect("the worker is running");
    }

    /// Freezes the worker with SIGSTOP.
    pub fn pause(&mut self) {
        self.process.pause();
    }

    /// Thaws the worker with SIGCONT.
    pub fn resume(&mut self) {
        self.process.resume();
    }

    /// Asks the worker to stop, with SIGTERM.
    pub fn terminate(&self) {
        self.process.terminate();
    }

    /// Kills the worker with SIGKILL, and returns its unread lines.
    pub fn kill(&mut self) -> Vec<String> {
        self.process.kill();
        self.lines.iter().collect()
    }

    /// Waits for the worker to end, in whatever way.
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the worker ends", || self.process.exit_status())
    }

    /// Waits for the worker to succeed, and returns its unread lines.
    #[track_caller]
    pub fn finish(mut self) -> Vec<String> {
        let lines: Vec<String> = std::iter::from_fn(|| self.next_line()).collect();
        let status = self.wait();
        assert!(
            status.success(),
            "the worker failed ({status}) after printing {lines:?}"
        );
        lines
    }

    fn next_line(&self) -> Option<String> {
        let line = self.lines.recv_timeout(PATIENCE);
        assert_ne!(
            line,
            Err(RecvTimeoutError::Timeout),
            "gave up waiting for the worker"
        );
        line.ok()
    }
}
