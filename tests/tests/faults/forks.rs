//! Programs that fork.

use std::collections::{HashMap, HashSet};

use fnlock_tests::{Server, Worker};

fn output_of(program: &str) -> Vec<String> {
    let server = Server::start();
    Worker::program(env!("CARGO_BIN_EXE_program"), &[program, &server.url()]).finish()
}

#[test]
fn forked_workers_with_their_own_locks_share_no_token_and_never_overlap() {
    let bodies = output_of("fork-workers");
    let mut owners = HashMap::new();
    for body in &bodies {
        let [worker, inside, token] = body.split(' ').collect::<Vec<_>>()[..] else {
            panic!("a worker said {body}")
        };
        assert_eq!(inside, "1", "a body was not alone: {body}");
        let owner = *owners.entry(token).or_insert(worker);
        assert_eq!(owner, worker, "two workers drew {token}");
    }
    assert_eq!(bodies.len(), 4 * 3 * 20);
}

#[test]
fn the_applications_uuids_still_differ_after_a_fork() {
    let uuids = output_of("fork-uuids");
    assert_eq!(HashSet::<_>::from_iter(&uuids).len(), 4, "{uuids:?}");
}

#[test]
fn a_child_that_uses_its_parents_locks_is_told_why_it_cannot() {
    let errors = output_of("fork-use");
    assert_eq!(errors.len(), 2);
    for error in errors {
        assert!(
            error.starts_with("Config") && error.contains("fork"),
            "{error}"
        );
    }
}

/// The program fails if the parent's own release finds the lock gone.
#[test]
fn a_child_that_drops_its_copy_of_a_guard_and_exits_leaves_the_parents_lock() {
    assert!(output_of("fork-drop").is_empty());
}
