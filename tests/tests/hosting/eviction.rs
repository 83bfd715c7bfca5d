//! A server that does not show that it keeps its keys is refused like one that evicts them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use fnlock_tests::{Mock, MockBuilder, Role, Server, eventually};

use crate::support::{assert_granted, assert_refused, client, try_call};

fn evicting() -> Server {
    let settings = Server::builder().config("maxmemory 100mb");
    settings.config("maxmemory-policy volatile-lru").start()
}

fn assert_needs_consent(url: &str) {
    assert_refused(url, "allow_eviction");
    assert!(try_call(&client(url), "order").is_err());
    assert_granted(&client(format!("{url}&allow_eviction=true")), "order");
}

fn assert_service_needs_consent(service: MockBuilder) {
    let servers = [evicting()];
    assert_needs_consent(&service.start(&servers).url());
}

/// As on Redis Cloud.
#[test]
fn an_evicting_policy_is_refused_where_info_hides_the_limit() {
    assert_service_needs_consent(Mock::builder().info_without(&["maxmemory:", "maxmemory_human"]));
}

/// As on ElastiCache Serverless.
#[test]
fn a_server_whose_info_has_no_memory_section_and_no_uptime_is_refused() {
    let hidden = &["# Memory", "maxmemory", "used_memory", "uptime", "run_id"];
    assert_service_needs_consent(Mock::builder().info_without(hidden));
}

/// As on Upstash.
#[test]
fn an_info_without_a_role_still_counts() {
    assert_service_needs_consent(Mock::builder().info_without(&["role:"]));

    let servers = [Server::start()];
    let safe = Mock::builder().info_without(&["role:"]).start(&servers);
    assert_granted(&client(safe.url()), "order");
}

#[test]
fn a_server_without_info_is_refused() {
    assert_service_needs_consent(Mock::builder().answer("INFO", "-ERR unknown command 'INFO'"));
}

#[test]
fn a_user_who_is_denied_info_is_refused() {
    let user = "user app on >secret ~* &* +@all -info";
    let server = Server::builder().config(user).start();
    assert_needs_consent(&server.url().replace("://", "://app:secret@"));
}

#[test]
fn noeviction_is_enough_where_info_hides_the_limit() {
    let servers = [Server::start()];
    let service = Mock::builder().info_without(&["maxmemory:", "maxmemory_human"]);
    assert_granted(&client(service.start(&servers).url()), "order");
}

#[test]
fn with_consent_a_rise_in_evicted_keys_brings_a_warning() {
    let program = Role::new("program", |args| {
        let warnings = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
        warnings.with_writer(std::io::stdout).init();
        let locks = client(&args[0]);
        loop {
            assert_granted(&locks, "order");
            println!("granted");
            std::thread::sleep(Duration::from_millis(100));
        }
    });
    let (servers, evicted) = ([evicting()], Arc::new(AtomicU32::new(7)));
    let shown = evicted.clone();
    let service = Mock::builder().info(move |line| match line.starts_with("evicted_keys:") {
        true => Some(format!("evicted_keys:{}", shown.load(Ordering::SeqCst))),
        false => Some(line.to_owned()),
    });
    let service = service.start(&servers);
    let program = program.spawn(&[&format!("{}&allow_eviction=true", service.url())]);
    // Whatever it says as it connects is not the warning.
    for _ in 0..5 {
        while program.line() != "granted" {}
    }

    evicted.store(50, Ordering::SeqCst);
    eventually("a warning names eviction", || {
        program
            .lines_so_far()
            .iter()
            .any(|line| line.contains("WARN") && line.contains("evict"))
    });
}
