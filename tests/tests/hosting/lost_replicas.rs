//! When the only replica is removed, old and new processes decide alike, and grants resume.

use std::time::{Duration, Instant};

use fnlock_tests::{Cluster, PATIENCE, Server};

use crate::support::{assert_granted, assert_unavailable, client, granted_within, watch};

#[test]
fn on_a_plain_url_old_and_new_processes_both_wait_half_a_minute_and_then_resume() {
    let servers = Server::builder().start_with_replicas(1);
    let url = servers[0].url();
    let (old, strict) = (client(&url), client(format!("{url}&replicas=1")));
    assert_granted(&old, "before");
    assert_granted(&strict, "before");

    let removed = Instant::now();
    servers[1].stop();
    assert_unavailable(&old, "during");
    let new = client(&url);
    assert_unavailable(&new, "during");
    std::thread::scope(|scope| {
        for locks in [&old, &new] {
            scope.spawn(move || {
                granted_within(PATIENCE, locks, "after");
                assert!(
                    removed.elapsed() >= Duration::from_secs(29),
                    "{:?}",
                    removed.elapsed()
                );
            });
        }
    });
    assert_granted(&client(&url), "after");
    assert_unavailable(&strict, "after");
}

/// `assert_granted` allows far less than the half minute of a plain URL.
fn assert_resumes_soon(url_with: impl Fn(&str) -> String, replica: &Server) {
    let [url, strict] = ["?restart_grace=0s", "?restart_grace=0s&replicas=1"].map(url_with);
    let (old, strict) = (client(&url), client(strict));
    assert_granted(&old, "{order}");
    assert_granted(&strict, "{order}");
    replica.stop();
    assert_granted(&old, "{order}");
    assert_granted(&client(&url), "{order}");
    assert_unavailable(&strict, "{order}");
}

#[test]
fn where_the_sentinels_vouch_for_the_primary_grants_resume_within_seconds() {
    let sentinel = watch(Server::builder().start_with_replicas(1));
    assert_resumes_soon(|query| sentinel.url_with(query), sentinel.replicas()[0]);
}

#[test]
fn where_the_cluster_vouches_for_the_primary_grants_resume_within_seconds() {
    let cluster = Cluster::start();
    let replica = cluster.partner_of(cluster.primary_of("{order}"));
    assert_resumes_soon(|query| cluster.bare_url() + query, replica);
}
