//! What a program leaves in Redis when it returns from `main` without a call to `shutdown`.

use fnlock_tests::{Server, Worker, eventually};

/// An exit races with the release, so once is not enough.
const TRIES: usize = 10;

fn start(program: &str, server: &Server) -> Worker {
    Worker::program(env!("CARGO_BIN_EXE_program"), &[program, &server.url()])
}

fn exit_once_locked(program: &str, server: &Server) {
    let program = start(program, server);
    eventually("the key is taken", || server.get("order").is_some());
    program.send("exit");
    program.finish();
}

#[test]
fn a_guard_dropped_just_before_the_exit_is_released() {
    let server = Server::start();
    for _ in 0..TRIES {
        start("drop-guard", &server).finish();
        assert_eq!(server.get("order"), None);
    }
}

#[test]
fn a_call_cancelled_just_before_the_exit_is_released() {
    let server = Server::start();
    for _ in 0..TRIES {
        exit_once_locked("cancel-call", &server);
        assert_eq!(server.get("order"), None);
    }
}

#[test]
fn a_lock_whose_body_still_runs_at_the_exit_is_not_released() {
    let server = Server::start();
    exit_once_locked("leave-body-running", &server);
    assert!(server.get("order").is_some());
}
