//! `ls`, `show`, `release` and `doctor`.

use fnlock::{Error, Locks, Outcome};
use fnlock_tests::{Certificates, Cluster, LONG, Server, begin, block_on, until_waiters};
use serde_json::Value;

use crate::{assert_has, ends_with, fnlock};

fn client(url: &str) -> Locks {
    Locks::builder(url).build().unwrap()
}

/// Whether the body ran.
fn pay(locks: &Locks) -> bool {
    let run = locks
        .idempotent("payment:1")
        .run_blocking(|_| Ok::<_, Error>(()));
    run.unwrap() == Outcome::Ran(())
}

fn json(url: &str, arguments: &[&str]) -> Vec<Value> {
    let output = fnlock(url, arguments).arg("--json").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn a_stuck_lock_is_found_with_its_waiter_and_freed() {
    let server = Server::start();
    let url = &(server.url() + "&prefix=shop:");
    let locks = client(url);
    let _stuck = locks
        .lock("order:1")
        .ttl(LONG)
        .owner("request 7")
        .blocking()
        .unwrap();
    let waiter = begin(client(url).lock("order:1").owner("request 8").wait(LONG));
    block_on(until_waiters(&locks, "order:1", 1));
    pay(&locks);

    let (table, pid) = (ends_with(0, &mut fnlock(url, &["ls"])), std::process::id());
    assert_has(
        &table,
        &[
            "WAITERS",
            "\norder:1 ",
            "request 7",
            &pid.to_string(),
            " 9m",
        ],
    );
    assert!(!table.contains("payment"));
    assert_has(
        &ends_with(0, &mut fnlock(url, &["ls", "user:"])),
        &["no locks"],
    );
    assert_has(
        &ends_with(0, &mut fnlock(url, &["show", "order:1"])),
        &["request 7", "request 8"],
    );
    let shown = &json(url, &["show", "order:1"])[0];
    assert_eq!(shown["queue"][0]["owner"], "request 8");

    let hold = shown["holders"][0]["hold"].as_str().unwrap();
    assert_has(&table, &[hold]);
    let mut release = fnlock(url, &["release", "order:1", "--hold", hold]);
    ends_with(0, &mut release);
    let next = block_on(waiter).unwrap();
    ends_with(1, &mut release);
    next.release_blocking().unwrap();
    assert_has(
        &ends_with(0, &mut fnlock(url, &["show", "order:1"])),
        &["is free"],
    );
}

#[test]
fn a_record_goes_only_when_asked_for() {
    let server = Server::start();
    let (url, locks) = (&server.url(), client(&server.url()));
    let _guard = locks.lock("order").blocking().unwrap();
    assert!(pay(&locks));
    let listed = json(url, &["ls", "--records"]);
    assert!(matches!(&listed[..], [it] if it["key"] == "payment:1" && it["state"] == "done"));
    assert_has(
        &ends_with(0, &mut fnlock(url, &["show", "payment:1"])),
        &["record"],
    );

    assert_has(
        &ends_with(65, &mut fnlock(url, &["release", "payment:1"])),
        &["--record"],
    );
    assert!(!pay(&locks));
    ends_with(65, &mut fnlock(url, &["release", "order", "--record"]));
    ends_with(0, &mut fnlock(url, &["release", "payment:1", "--record"]));
    assert!(pay(&locks));
    assert_eq!(json(url, &["release", "order"])[0]["released"], true);
}

#[test]
fn other_peoples_text_cannot_steer_the_terminal() {
    let server = Server::start();
    let (url, text) = (&server.url(), "é\x1b[2J\r\n\u{9b}\u{202e}\x7f");
    let _guard = client(url).lock(text).owner(text).blocking().unwrap();
    for (status, arguments) in [
        (0, &["ls"][..]),
        (0, &["ls", "--json"]),
        (0, &["show", text]),
        (65, &["release", text, "--record"]),
    ] {
        let output = ends_with(status, &mut fnlock(url, arguments));
        assert!(
            !output.contains(['\x1b', '\r', '\u{9b}', '\u{202e}', '\x7f']),
            "{output:?}"
        );
        assert!(
            output.contains('é') && output.lines().count() <= 2,
            "{output:?}"
        );
    }
    assert_eq!(json(url, &["ls"])[0]["key"], text);
}

#[test]
fn no_message_shows_a_password() {
    let server = Server::builder().password("right-hunter2").start();
    let right = &format!("redis://:right-hunter2@{}", server.address());
    let wrong = &format!("redis://:wrong-hunter2@{}", server.address());
    for (status, url, arguments) in [
        (0, right, &["doctor"][..]),
        (0, wrong, &["--help"]),
        (78, wrong, &["doctor"]),
        (78, &format!("{wrong}/x"), &["ls"]),
        (2, wrong, &["doctor", wrong]),
        (2, wrong, &[wrong, "ls"]),
    ] {
        let output = ends_with(status, &mut fnlock(url, arguments));
        assert!(!output.contains("hunter2"), "{output}");
    }
}

#[test]
fn the_url_comes_from_the_option_and_else_from_the_environment() {
    let server = Server::start();
    ends_with(0, &mut fnlock("bad", &["ls", "--url", &server.url()]));
    ends_with(0, fnlock("", &["ls"]).env("REDIS_URL", server.url()));
    assert_has(&ends_with(78, &mut fnlock("", &["ls"])), &["--url"]);
    ends_with(78, &mut fnlock("memory://", &["ls"]));
}

#[test]
fn doctor_names_each_fix_and_fails_where_locks_would() {
    let server = Server::start();
    let mut doctor = fnlock(&server.url(), &["doctor"]);
    let parts = [
        "single",
        "round trip",
        "on          no eviction",
        "MISSING     confirmation",
        "add one",
    ];
    assert_has(&ends_with(0, &mut doctor), &parts);
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    ends_with(69, &mut doctor);
    server.run(&["CONFIG", "SET", "maxmemory", "100mb"]);
    server.run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    assert_has(&ends_with(78, &mut doctor), &["refused", "noeviction"]);
}

#[test]
fn it_reaches_every_node_of_a_cluster() {
    let cluster = Cluster::steady();
    let keys = (0..30).map(|number| format!("order:{number}"));
    let _guard = client(&cluster.url()).lock_all(keys).blocking().unwrap();
    assert_eq!(json(&cluster.url(), &["ls"]).len(), 30);
    assert_eq!(json(&cluster.url(), &["doctor"])[0]["topology"], "cluster");
}

#[test]
fn it_speaks_tls() {
    let certificates = Certificates::generate();
    let server = Server::builder().tls(&certificates).start();
    let [certificate, key] = certificates.client_files();
    let url = format!(
        "{}&tls_ca_file={}&tls_cert_file={}&tls_key_file={}",
        server.url(),
        certificates.authority_file().display(),
        certificate.display(),
        key.display(),
    );
    ends_with(0, &mut fnlock(&url, &["doctor"]));
}

#[test]
fn release_names_the_holders_that_it_removed_and_warns_of_live_ones() {
    let server = Server::start();
    let (url, locks) = (&server.url(), client(&server.url()));
    let take = |owner| {
        locks
            .lock("pool")
            .permits(3)
            .owner(owner)
            .blocking()
            .unwrap()
    };
    let _guards = ["ann", "bob", "cy"].map(take);
    let shown = &json(url, &["show", "pool"])[0];
    let holders = shown["holders"].as_array().unwrap();
    let ann = holders.iter().find(|it| it["owner"] == "ann").unwrap();
    let hold = ann["hold"].as_str().unwrap().to_uppercase();

    let report = &json(url, &["release", "pool", "--hold", &hold])[0];
    assert_eq!(report["holders"].as_array().map(Vec::len), Some(1));
    for field in ["hold", "host", "pid", "owner"] {
        assert_eq!(report["holders"][0][field], ann[field]);
    }
    let text = ends_with(0, &mut fnlock(url, &["release", "pool"]));
    let (host, pid) = (ann["host"].as_str().unwrap(), &ann["pid"].to_string());
    assert_has(&text, &["bob", "cy", host, pid, "next renewal", "repeat"]);
    assert!(!text.contains("owner ann"), "{text}");
    let text = ends_with(1, &mut fnlock(url, &["release", "pool"]));
    assert_eq!(text, "there is no lock at pool\n");

    server.run(&["SET", "theirs", "value"]);
    ends_with(65, &mut fnlock(url, &["release", "theirs"]));
}

#[test]
fn a_key_works_as_ls_shows_it_and_as_the_program_has_it() {
    let server = Server::start();
    let (url, locks) = (&server.url(), client(&server.url()));
    for (key, shown) in [
        (r"App\Jobs\Send", r"App\Jobs\Send"),
        (r"\\host\new\tasks\", r"\\host\new\tasks\"),
        ("App\\tasks\n\x1b", r"App\tasks\u{a}\u{1b}"),
        ("nul\0", r"nul\u{0}"),
        (" two words ", r"\u{20}two words\u{20}"),
        (r"text\u{a}", r"text\u{5c}u{a}"),
    ] {
        // No argument can have a NUL.
        for typed in [shown, key].into_iter().filter(|it| !it.contains('\0')) {
            let _guard = locks.lock(key).blocking().unwrap();
            let table = ends_with(0, &mut fnlock(url, &["ls", shown]));
            assert_has(&table, &[&format!("\n{shown}  ")]);
            let found = &json(url, &["show", typed])[0];
            assert!(found["key"] == key && found["state"] == "held", "{found}");
            ends_with(0, &mut fnlock(url, &["release", typed]));
            assert_eq!(server.get(key), None);
        }
    }
}

#[test]
fn of_two_keys_that_read_alike_the_one_that_ls_shows_so_is_meant() {
    let server = Server::start();
    let url = &server.url();
    let keys = ["a\n", r"a\u{a}", "A", r"\u{41}"];
    let _guard = client(url).lock_all(keys).blocking().unwrap();
    for (typed, key) in [
        (r"a\u{a}", "a\n"),
        (r"a\u{5c}u{a}", r"a\u{a}"),
        (r"\u{41}", r"\u{41}"),
    ] {
        assert_eq!(json(url, &["show", typed])[0]["key"], key);
    }
}
