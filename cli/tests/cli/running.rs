//! `run`. Each script ends when its input does, so none outlives its test.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use fnlock::{Locks, Status};
use fnlock_tests::{Server, block_on, eventually, until_waiters, wait_for};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::{FNLOCK, assert_has, ends_with, fnlock};

/// Prints three pids: its own, a child's, and that of an orphan in a session of its own.
const FAMILY: &str = "trap '' TERM; exec 3<&0; echo $$; cat <&3 & echo $!
    (setsid sh -c 'echo $$; exec cat' <&3 &); wait";

fn run(server: &Server, options: &[&str], script: &str) -> Command {
    let mut command = fnlock(&server.url(), &["run", "job"]);
    command.args(options).args(["--", "sh", "-c", script]);
    command
}

fn client(server: &Server) -> Locks {
    Locks::builder(server.url()).build().unwrap()
}

struct Job {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Job {
    fn start(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.process_group(0).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self { child, output }
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.output.read_line(&mut line).unwrap() > 0);
        line.trim().to_owned()
    }

    fn family(&mut self) -> [String; 3] {
        let pids = [(); 3].map(|()| self.line());
        assert!(pids.iter().all(|pid| is_alive(pid)));
        pids
    }

    fn status(&mut self) -> Option<i32> {
        wait_for("fnlock ends", || self.child.try_wait().unwrap()).code()
    }
}

fn is_alive(pid: &str) -> bool {
    Path::new("/proc").join(pid).exists()
}

#[test]
fn the_command_gets_the_lock_and_a_rising_fence_and_gives_its_status() {
    let server = Server::start();
    let script = format!("echo $FNLOCK_FENCE; '{FNLOCK}' run $FNLOCK_KEY -- true 2>/dev/null");
    let fence = || {
        ends_with(75, &mut run(&server, &[], &script))
            .trim()
            .parse::<u64>()
            .unwrap()
    };
    assert!(fence() < fence());
    ends_with(0, &mut run(&server, &[], "true"));
    ends_with(3, &mut run(&server, &[], "exit 3"));
    ends_with(137, &mut run(&server, &[], "kill -9 $$"));
    ends_with(
        127,
        &mut fnlock(&server.url(), &["run", "job", "--", "/no/such/program"]),
    );
    assert_eq!(server.get("job"), None);
}

#[test]
fn without_the_lock_the_command_does_not_run() {
    let server = Server::start();
    let _guard = client(&server)
        .lock("job")
        .owner("cron")
        .blocking()
        .unwrap();
    for options in [&[][..], &["--wait", "100ms"]] {
        assert_has(
            &ends_with(75, &mut run(&server, options, "exit 1")),
            &["cron"],
        );
    }
    assert_has(
        &ends_with(2, &mut run(&server, &["--ttl", "5"], "exit 1")),
        &["no unit"],
    );
    server.stop();
    ends_with(69, &mut run(&server, &[], "exit 1"));
}

#[test]
fn a_waiter_runs_in_its_turn_unless_a_signal_ends_it() {
    let server = Server::start();
    let locks = client(&server);
    let guard = locks.lock("job").blocking().unwrap();
    let [mut ended, mut patient] =
        [(); 2].map(|()| Job::start(run(&server, &["--wait", "1m"], "exit 4")));
    block_on(until_waiters(&locks, "job", 2));
    kill(ended.pid(), Signal::SIGTERM).unwrap();
    assert_eq!(ended.status(), Some(143));
    guard.release_blocking().unwrap();
    assert_eq!(patient.status(), Some(4));
}

#[test]
fn permits_and_min_hold_reach_the_lock() {
    let server = Server::start();
    let permit = client(&server).lock("job").permits(2).blocking().unwrap();
    ends_with(0, &mut run(&server, &["--permits", "2"], "true"));
    permit.release_blocking().unwrap();
    for status in [0, 75] {
        ends_with(status, &mut run(&server, &["--min-hold", "10m"], "true"));
    }
}

#[test]
fn signals_are_passed_on_but_for_one_that_was_ignored() {
    let server = Server::start();
    let script = "exec 3<&0; trap 'echo usr1' USR1; trap 'exit 9' TERM
        (trap '' USR1; echo ready; exec cat <&3) & until wait; do :; done";
    let mut command = Command::new("nohup");
    command.args([
        FNLOCK,
        "--url",
        &server.url(),
        "run",
        "job",
        "--",
        "sh",
        "-c",
        script,
    ]);
    let mut job = Job::start(command);
    assert_eq!(job.line(), "ready");
    kill(job.pid(), Signal::SIGHUP).unwrap();
    kill(job.pid(), Signal::SIGUSR1).unwrap();
    assert_eq!(job.line(), "usr1");
    kill(job.pid(), Signal::SIGTERM).unwrap();
    assert_eq!((job.status(), server.get("job")), (Some(9), None));
}

#[test]
fn a_lost_lock_ends_the_whole_family_even_if_it_ignores_sigterm() {
    let server = Server::start();
    let mut job = Job::start(run(
        &server,
        &["--ttl", "2s", "--kill-after", "100ms"],
        FAMILY,
    ));
    let family = job.family();
    assert!(client(&server).force_release_blocking("job").unwrap());
    assert_eq!(job.status(), Some(70));
    assert!(!family.iter().any(|pid| is_alive(pid)));
}

#[test]
fn killing_fnlocks_group_ends_the_family_and_then_frees_the_lock() {
    let server = Server::start();
    let mut job = Job::start(run(&server, &["--ttl", "10m"], FAMILY));
    let family = job.family();
    killpg(job.pid(), Signal::SIGKILL).unwrap();
    eventually("the lock is free", || server.get("job").is_none());
    assert!(!family.iter().any(|pid| is_alive(pid)));
    assert_eq!(job.status(), None);
}

#[test]
fn killing_the_pid_that_ls_shows_ends_the_family() {
    let server = Server::start();
    let mut job = Job::start(run(&server, &[], FAMILY));
    let family = job.family();
    kill(keeper(&server), Signal::SIGKILL).unwrap();
    assert_eq!(job.status(), Some(70));
    assert!(!family.iter().any(|pid| is_alive(pid)));
}

#[test]
fn the_lock_is_renewed_for_a_child_that_outlasts_the_command_even_while_fnlock_is_stopped() {
    let server = Server::start();
    let mut job = Job::start(run(
        &server,
        &["--ttl", "2s"],
        "exec 3<&0; cat <&3 & echo $$; exit 5",
    ));
    let shell = job.line();
    eventually("the shell has ended", || !is_alive(&shell));
    kill(job.pid(), Signal::SIGSTOP).unwrap();
    let rival = run(&server, &["--wait", "2500ms"], "true").output();
    kill(job.pid(), Signal::SIGCONT).unwrap();
    assert_eq!(rival.unwrap().status.code(), Some(75));
    drop(job.child.stdin.take());
    assert_eq!((job.status(), server.get("job")), (Some(5), None));
}

#[test]
fn the_command_can_read_the_terminal_and_so_can_its_caller_afterwards() {
    let server = Server::start();
    let terminal = nix::pty::openpty(None, None).unwrap();
    let script = format!("'{FNLOCK}' run job -- sh -c 'read a; echo $a'; read b; echo $b");
    let mut session = Command::new("setsid");
    session.args(["--ctty", "--wait", "sh", "-c", &script]);
    session
        .env("FNLOCK_URL", server.url())
        .stdin(terminal.slave);
    let mut keyboard = File::from(terminal.master);
    keyboard.write_all(b"first\nsecond\n").unwrap();
    let mut session = session.stdout(Stdio::piped()).spawn().unwrap();
    wait_for("the session ends", || session.try_wait().unwrap());
    assert_eq!(
        session.wait_with_output().unwrap().stdout,
        b"first\nsecond\n"
    );
}

#[test]
fn death_by_a_signal_that_has_no_name_gives_its_number_too() {
    let server = Server::start();
    ends_with(163, &mut run(&server, &[], "kill -35 $$"));
}

#[test]
fn a_stopped_keeper_is_continued_and_keeps_rivals_out() {
    let server = Server::start();
    let mut job = Job::start(run(&server, &["--ttl", "2s"], "echo ready; exec cat"));
    job.line();
    let keeper = keeper(&server);
    kill(keeper, Signal::SIGSTOP).unwrap();
    let rival = run(&server, &["--wait", "2500ms"], "true").output();
    kill(keeper, Signal::SIGCONT).unwrap();
    assert_eq!(rival.unwrap().status.code(), Some(75));
    drop(job.child.stdin.take());
    assert_eq!(job.status(), Some(0));
}

/// The pid that `ls` shows.
fn keeper(server: &Server) -> Pid {
    let Ok(Status::Held { holders, .. }) = client(server).inspect_blocking("job") else {
        panic!("not held")
    };
    Pid::from_raw(holders[0].pid.cast_signed())
}

#[test]
fn a_stopped_command_hears_a_request_to_end() {
    let server = Server::start();
    let stopped = || {
        let script = "trap 'echo heard; exit 9' TERM HUP INT QUIT; echo $$; kill -STOP $$";
        let mut job = Job::start(run(&server, &["--ttl", "2s"], script));
        let shell = job.line();
        eventually("it has stopped", || state(&shell) == Some('T'));
        job
    };
    for signal in [
        Signal::SIGTERM,
        Signal::SIGHUP,
        Signal::SIGINT,
        Signal::SIGQUIT,
    ] {
        let mut job = stopped();
        kill(job.pid(), signal).unwrap();
        assert_eq!((job.status(), server.get("job")), (Some(9), None));
    }
    let mut job = stopped();
    assert!(client(&server).force_release_blocking("job").unwrap());
    assert_eq!((job.line().as_str(), job.status()), ("heard", Some(70)));
}

/// The letter that `ps` shows.
fn state(pid: &str) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

/// Prints its pid, and answers `SIGTERM` with a line, but ends only with its input.
const SLOW_TO_STOP: &str = "exec 3<&0; trap 'echo term' TERM
    (trap '' TERM; echo $$; exec cat <&3) & until wait; do :; done";

#[test]
fn cut_off_from_redis_the_command_is_warned_and_gone_before_the_next_holder() {
    let server = Server::start();
    for kill_after in ["500ms", "10m"] {
        let proxy = fnlock_tests::Proxy::start(&server);
        let options = [
            "--url",
            &proxy.url(),
            "--ttl",
            "3s",
            "--kill-after",
            kill_after,
        ];
        let mut job = Job::start(run(&server, &options, SLOW_TO_STOP));
        let shell = job.line();
        proxy.silence();
        assert_eq!(job.line(), "term");
        eventually("the lock has expired", || server.get("job").is_none());
        assert!(matches!(state(&shell), None | Some('Z')));
        assert_eq!(job.status(), Some(70));
    }
}

#[test]
fn a_long_kill_after_does_not_stop_a_healthy_command_that_came_from_the_queue() {
    let server = Server::start();
    let locks = client(&server);
    let mut guard = locks.lock("job").blocking().unwrap();
    for (ttl, script) in [("30s", "sleep 0.1"), ("1500ms", "sleep 2")] {
        let options = ["--wait", "1m", "--ttl", ttl, "--kill-after", "10m"];
        let mut job = Job::start(run(&server, &options, script));
        block_on(until_waiters(&locks, "job", 1));
        guard.release_blocking().unwrap();
        assert_eq!(job.status(), Some(0));
        guard = locks.lock("job").blocking().unwrap();
    }
}

#[test]
fn a_command_whose_key_was_taken_has_all_of_kill_after() {
    let server = Server::start();
    let options = ["--ttl", "1500ms", "--kill-after", "10m"];
    let script = "trap 'sleep 2; echo tidied; exit' TERM; exec 3<&0; echo ready; cat <&3 & wait";
    let mut job = Job::start(run(&server, &options, script));
    job.line();
    assert!(client(&server).force_release_blocking("job").unwrap());
    assert_eq!((job.line().as_str(), job.status()), ("tidied", Some(70)));
}

#[test]
fn killing_fnlock_and_the_keeper_at_once_kills_the_command() {
    let server = Server::start();
    let mut job = Job::start(run(&server, &[], "trap '' HUP; echo $$; exec cat"));
    let (command, keeper) = (job.line(), keeper(&server));
    // Stopped, `fnlock` cannot act on the keeper's death.
    kill(job.pid(), Signal::SIGSTOP).unwrap();
    eventually("it has stopped", || {
        state(&job.pid().to_string()) == Some('T')
    });
    kill(keeper, Signal::SIGKILL).unwrap();
    kill(job.pid(), Signal::SIGKILL).unwrap();
    assert_eq!(job.status(), None);
    eventually("the command has ended", || {
        matches!(state(&command), None | Some('Z'))
    });
}

#[test]
fn a_search_for_fnlocks_command_line_does_not_find_the_keeper() {
    let server = Server::start();
    let mut job = Job::start(run(&server, &[], "echo ready; exec cat"));
    job.line();
    let words = std::fs::read_to_string(format!("/proc/{}/cmdline", keeper(&server)));
    assert_eq!(words.unwrap(), "lock-keeper\0");
    drop(job.child.stdin.take());
    assert_eq!(job.status(), Some(0));
}

#[test]
fn the_command_starts_as_it_would_without_fnlock() {
    let server = Server::start();
    let script = "printf '[%s]' \"$0\" \"$@\"; ls /proc/$$/fd; cat /proc/self/status |
        sed -n 's/^Sig\\(Ign\\|Blk\\).*\\(.......\\)$/\\2/p'; env | grep FNLOCK_RUN; true";
    let words = ["sh", "-c", script, "", "two words", "--", "a=\n"];
    let direct = ends_with(0, Command::new("nohup").args(words));
    let mut locked = Command::new("nohup");
    locked.args([FNLOCK, "--url", &server.url(), "run", "job", "--"]);
    assert_eq!(ends_with(0, locked.args(words)), direct);
}

#[test]
fn a_command_that_cannot_start_gives_the_reason_and_a_shells_status() {
    let server = Server::start();
    let folder = server.socket().with_file_name("bin");
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("forbidden"), "").unwrap();
    for (status, program, reason) in [
        (127, "absent", "No such file"),
        (127, "", "No such file"),
        (126, "forbidden", "Permission denied"),
        (126, "./forbidden", "Permission denied"),
    ] {
        let mut command = fnlock(&server.url(), &["run", "job", "--", program]);
        command
            .current_dir(&folder)
            .env("PATH", format!("/nowhere:{}:/nor/here", folder.display()));
        let message = format!("fnlock: cannot run {program:?}: {reason}");
        assert_has(&ends_with(status, &mut command), &[&message]);
    }
}

#[test]
fn min_hold_keeps_the_key_only_for_a_command_that_started() {
    let server = Server::start();
    for permits in ["1", "2"] {
        for (status, program) in [(127, "/no/such/program"), (126, "/")] {
            let options = ["--min-hold", "5m", "--permits", permits, "--", program];
            ends_with(status, fnlock(&server.url(), &["run", "job"]).args(options));
            assert_eq!(
                client(&server).inspect_blocking("job").unwrap(),
                Status::Free
            );
        }
    }
    for status in [127, 75] {
        ends_with(status, &mut run(&server, &["--min-hold", "5m"], "exit 127"));
    }
}

#[test]
fn ctrl_c_stops_the_calling_script_unless_the_command_handles_it() {
    let server = Server::start();
    let locks = client(&server);
    let script = |command: &str| {
        let mut bash = Command::new("bash");
        let script = format!("'{FNLOCK}' run job --wait 1m -- sh -c \"{command}\"; exit 7");
        bash.args(["-c", &script]).env("FNLOCK_URL", server.url());
        Job::start(bash)
    };
    for (command, status) in [
        ("echo ready; read a", None),
        ("trap 'exit 130' INT; echo ready; read a", Some(7)),
    ] {
        let mut job = script(command);
        job.line();
        killpg(job.pid(), Signal::SIGINT).unwrap();
        assert_eq!((job.status(), server.get("job")), (status, None));
    }
    ends_with(130, &mut run(&server, &[], "kill -INT $$"));

    let _guard = locks.lock("job").blocking().unwrap();
    let mut job = script("true");
    block_on(until_waiters(&locks, "job", 1));
    killpg(job.pid(), Signal::SIGINT).unwrap();
    assert_eq!(job.status(), None);
}

#[test]
fn ctrl_c_stops_the_calling_script_while_the_command_has_the_terminal() {
    let server = Server::start();
    let terminal = nix::pty::openpty(None, None).unwrap();
    let script = format!("'{FNLOCK}' run job -- cat; echo next");
    let mut session = Command::new("setsid");
    session.args(["--ctty", "--wait", "bash", "-c", &script]);
    session
        .env("FNLOCK_URL", server.url())
        .stdin(terminal.slave);
    let mut session = session.stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(session.stdout.take().unwrap()).lines();
    let mut keyboard = File::from(terminal.master);
    keyboard.write_all(b"first\nsecond\n").unwrap();
    assert_eq!(output.nth(1).unwrap().unwrap(), "second");
    keyboard.write_all(b"\x03").unwrap();
    wait_for("the session ends", || session.try_wait().unwrap());
    assert!(output.next().is_none());
    assert_eq!(server.get("job"), None);
}
