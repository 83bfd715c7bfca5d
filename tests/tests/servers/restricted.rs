//! Servers that withhold `INFO`, `WAIT` or pub/sub.

use fnlock_tests::{Role, Server};

use crate::support::{client, hand_over};

/// Warnings come from the library's own thread, so they are collected in a process of their own.
fn print_warnings_while_locking(args: &[String]) {
    let warnings = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    warnings.with_writer(std::io::stdout).init();
    let admin = redis::Client::open(args[1].as_str()).unwrap();
    let (holder, waiter) = (client(&args[0]), client(&args[0]));
    fnlock_tests::block_on(async {
        for _ in 0..2 {
            hand_over(&holder, &waiter).await;
            // A new connection must not repeat the warning.
            let mut kill = redis::cmd("CLIENT");
            kill.arg(&["KILL", "TYPE", "normal"]);
            kill.exec(&mut admin.get_connection().unwrap()).unwrap();
        }
    });
}

#[test]
fn without_info_wait_or_pub_sub_locks_work_and_one_warning_names_what_is_missing() {
    let role = Role::new("client", print_warnings_while_locking);
    // What is withheld, the word for it, and how many of the two clients come to miss it.
    let cases = [
        ("user app on >pw ~* &* +@all", "", 0),
        ("user app on >pw ~* &* +@all -info", "INFO", 2),
        ("user app on >pw ~* &* +@all -wait", "WAIT", 2),
        (
            "user app on >pw ~* &* +@all\nrename-command WAIT \"\"",
            "WAIT",
            2,
        ),
        ("user app on >pw ~* resetchannels +@all", "pub/sub", 1),
        ("user app on >pw ~* &* +@all -@pubsub", "pub/sub", 1),
    ];
    for (settings, word, clients) in cases {
        let server = Server::builder().config(settings).start();
        let _replica = (word == "WAIT").then(|| {
            let following = format!("replicaof 127.0.0.1 {}", server.port());
            let replica = Server::builder().config(following).start();
            fnlock_tests::eventually("it connects", || server.count("connected_slaves") == 1);
            replica
        });
        let url = server.url().replace("://", "://app:pw@") + "&allow_eviction=true";
        let mut warnings = role.spawn(&[&url, &server.bare_url()]).finish();
        warnings.retain(|line| !line.contains("no connection"));
        assert_eq!(warnings.len(), clients, "{settings}: {warnings:#?}");
        assert!(
            warnings.iter().all(|line| line.contains(word)),
            "{warnings:#?}"
        );
    }
}
