//! Each example, run as a program in memory and on Redis, prints what its description says.

use std::collections::HashMap;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use fnlock::{Locks, Status};
use fnlock_examples::consumer::{SET_ASIDE, STREAM};
use fnlock_tests::{Role, Server, Worker, eventually};

/// Builds the examples, and gives the path that cargo reports for each. After `scripts/test`, whose
/// options these are, there is nothing to compile.
fn build() -> HashMap<String, String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--examples"]);
    cargo.arg("--message-format=json-render-diagnostics");
    cargo.args(["--workspace", "--exclude", "fnlock-benches"]);
    cargo.args(cfg!(feature = "tls").then_some("--all-features"));
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // Build scripts that watch these variables would run again.
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    let output = cargo.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success());
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    messages
        .filter_map(|message| {
            let message: serde_json::Value = message.unwrap();
            let name = message["target"]["name"].as_str()?;
            Some((name.to_owned(), message["executable"].as_str()?.to_owned()))
        })
        .collect()
}

struct Example {
    role: Role,
    path: &'static str,
}

impl Example {
    fn new(name: &str) -> Self {
        static PATHS: LazyLock<HashMap<String, String>> = LazyLock::new(build);
        let role = Role::new("example", |args| {
            panic!("{}", Command::new(&args[0]).exec());
        });
        let path = &PATHS[name];
        Self { role, path }
    }

    fn start_on(&self, server: &Server) -> Worker {
        let copy = self
            .role
            .spawn_with_env(&[self.path], &[("REDIS_URL", &server.url())]);
        copy.expect("Using the Redis at REDIS_URL.");
        copy
    }

    /// The output of a run in memory, and of one on `server`.
    fn outputs(&self, server: &Server) -> [Vec<String>; 2] {
        let in_memory = self.role.spawn(&[self.path]);
        assert!(in_memory.line().contains("using Locks::memory()"));
        let outputs = [self.start_on(server), in_memory].map(Worker::finish);
        assert!(server.info("cmdstat_set").is_some(), "it never used Redis");
        outputs
    }
}

fn count(output: &[String], start: &str, end: &str) -> usize {
    let matches = |line: &&String| line.starts_with(start) && line.ends_with(end);
    output.iter().filter(matches).count()
}

#[track_caller]
fn assert_lines_start(output: &[String], starts: &[&str]) {
    let all_match = output
        .iter()
        .zip(starts)
        .all(|(line, start)| line.starts_with(start));
    assert!(all_match && output.len() == starts.len(), "{output:#?}");
}

#[test]
fn orders_pays_each_order_once_and_all_side_by_side() {
    for output in Example::new("orders").outputs(&Server::start()) {
        for order in ["order 1", "order 2", "order 3"] {
            let counts = ["card", "paid", "Busy"].map(|end| count(&output, order, end));
            assert_eq!(counts, [1, 1, 2], "{output:#?}");
        }
        assert_eq!(count(&output[9..], "order", "paid"), 3, "{output:#?}");
    }
}

#[test]
fn two_copies_of_orders_exclude_each_other() {
    let (orders, server) = (Example::new("orders"), Server::start());
    let mut first = orders.start_on(&server);
    for _ in 0..3 {
        while !first.line().ends_with("charging the card") {}
    }
    first.pause();
    let second = orders.start_on(&server).finish();
    first.resume();

    assert_eq!((count(&second, "order", "Busy"), second.len()), (9, 9));
    assert_eq!(count(&first.finish(), "order", "paid"), 3);
}

#[test]
fn record_event_processes_replays_retries_and_sets_aside() {
    let (example, server) = (Example::new("record_event"), Server::start());
    let counts = |output: &[String]| {
        [
            "writing",
            "processed",
            "replayed",
            "will retry",
            "set aside",
        ]
        .map(|start| count(output, start, ""))
    };
    for output in example.outputs(&server) {
        assert_eq!(counts(&output), [3, 3, 1, 1, 2], "{output:#?}");
    }
    assert_eq!(server.query::<u64>(&["XLEN", SET_ASIDE]), 2);
    assert_eq!(crate::consumers::pending(&server), 0);

    let again = example.start_on(&server).finish();
    assert_eq!(counts(&again), [0, 0, 4, 0, 2], "{again:#?}");
    assert_eq!(server.query::<u64>(&["XLEN", STREAM]), 12);
}

#[test]
fn idempotent_payment_charges_once_for_each_request() {
    for output in Example::new("idempotent_payment").outputs(&Server::start()) {
        let expected = [
            "first request: receipt 1 for 1999 cents",
            "the same again: receipt 1 for 1999 cents",
            "another amount: refused",
            "second request: failed (the gateway is down)",
            "its retry: receipt 2 for 500 cents",
            "charges made: 2",
        ];
        assert_lines_start(&output, &expected);
    }
}

#[test]
fn fenced_write_refuses_the_stalled_writer() {
    for output in Example::new("fenced_write").outputs(&Server::start()) {
        let expected = [
            "old draft: holds the lock with fence",
            "new draft: holds the lock with fence",
            "new draft: written",
            "old draft: refused (fence",
            "the row holds: new draft",
        ];
        assert_lines_start(&output, &expected);
    }
}

#[test]
fn transfer_loses_no_money() {
    for output in Example::new("transfer").outputs(&Server::start()) {
        let expected = [
            r#"before: {"checking": 1000, "savings": 1000}"#,
            r#"after 60 transfers at once: {"checking": 860, "savings": 1140}"#,
        ];
        assert_eq!(output, expected);
    }
}

#[test]
fn cron_runs_each_tick_on_one_replica() {
    for mut output in Example::new("cron").outputs(&Server::start()) {
        output.sort();
        assert_eq!(output.len(), 9, "{output:#?}");
        for lines in output.chunks(3) {
            let (tick, _) = lines[0].split_once(':').unwrap();
            let counts = ["sends the report", "skips"].map(|end| count(lines, tick, end));
            assert_eq!(counts, [1, 2], "{output:#?}");
        }
    }
}

#[test]
fn a_standby_replaces_a_leader_that_is_paused_or_killed() {
    let event = |copy: &Worker| loop {
        let line = copy.line();
        if line != "working" {
            break line;
        }
    };
    let fence = |copy: &Worker| -> u64 {
        let line = event(copy);
        let number = line.strip_prefix("leading with fence ");
        number.expect(&line).parse().unwrap()
    };
    let (example, server) = (Example::new("leader"), Server::start());
    let locks = Locks::builder(server.url()).build().unwrap();
    let await_standby = |copy: &Worker| {
        assert_eq!(event(copy), "standing by");
        eventually("the standby queues", || {
            let status = locks.inspect_blocking("leader").unwrap();
            matches!(status, Status::Held { queue, .. } if queue.iter().any(|it| it.pid == copy.pid()))
        });
        assert!(copy.lines_so_far().is_empty());
    };

    let mut first = example.start_on(&server);
    first.expect("standing by");
    let first_term = fence(&first);
    let mut second = example.start_on(&server);
    await_standby(&second);

    first.pause();
    let second_term = fence(&second);
    first.resume();
    assert!(event(&first).starts_with("lost the lead"));
    await_standby(&first);

    second.kill();
    assert!(first_term < second_term && second_term < fence(&first));
}
