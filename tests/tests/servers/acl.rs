//! The ACL lines of `docs/deploying.md`, exactly as they are written there.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use fnlock::{Error, ErrorKind};
use fnlock_tests::{Cluster, PATIENCE, Server};

use crate::support::{another_primary, assert_kind, await_renewal, client, hand_over, refusal};

/// The smallest ACL, and then the line that adds what is recommended.
fn documented_lines() -> [Vec<&'static str>; 2] {
    let page = include_str!("../../../docs/deploying.md");
    let lines = page.lines().filter(|line| line.starts_with("ACL SETUSER"));
    let lines: Vec<_> = lines.map(|line| line.split(' ').collect()).collect();
    lines.try_into().expect("the page has two ACL lines")
}

/// Uses every feature that sends a command of its own.
async fn use_everything<'a>(url: &str, primary_of: impl Fn(&str) -> &'a Server) {
    let url = url.replace("://", "://fnlock:secret@") + "&prefix=shop:";
    let (locks, rival) = (client(&url), client(&url));
    hand_over(&locks, &rival).await;

    let hold = |key| locks.lock(key).ttl(Duration::from_secs(3)).wait(PATIENCE);
    let guards = [
        hold("plain").await.unwrap(),
        hold("reader").shared().await.unwrap(),
        hold("permit").permits(2).await.unwrap(),
        hold("tick").min_hold(PATIENCE).await.unwrap(),
        locks.lock_all(["a", "b"]).wait(PATIENCE).await.unwrap(),
    ];
    await_renewal(primary_of("shop:reader"), "shop:reader");
    let impatient = rival.lock("reader").wait(Duration::from_millis(500)).await;
    assert_kind(&impatient.unwrap_err(), ErrorKind::Busy);
    assert_eq!(locks.list("p").await.unwrap().len(), 2);
    for guard in guards {
        guard.fence().await.unwrap();
        guard.release().await.unwrap();
    }
    assert_kind(&refusal(&rival, "tick").await, ErrorKind::Busy);

    for attempt in [1, 2] {
        let run = locks.idempotent("event").run(|_| async {
            // The record then finds its key absent, which takes one more command.
            assert!(rival.force_release("event").await?);
            Ok::<_, Error>(attempt)
        });
        assert_eq!(run.await.unwrap().into_inner(), 1);
    }
}

/// The commands, keys and channels that the server has refused.
fn denials(server: &Server) -> BTreeSet<String> {
    let log: Vec<HashMap<String, redis::Value>> = server.query(&["ACL", "LOG"]);
    let object = |mut entry: HashMap<_, _>| redis::from_redis_value(entry.remove("object")?).ok();
    log.into_iter().filter_map(object).collect()
}

#[tokio::test]
async fn the_smallest_acl_allows_every_feature_and_no_command_to_spare() {
    let [smallest, _] = documented_lines();
    let cluster = Cluster::steady();
    // A key in a moving slot is asked for in a way of its own.
    let _moving = cluster.begin_migration("shop:a", another_primary(&cluster, "shop:a"));
    for node in cluster.nodes() {
        node.run(&smallest);
        node.run(&["CONFIG", "RESETSTAT"]);
    }
    use_everything(&cluster.url(), |key| cluster.primary_of(key)).await;

    let denied: BTreeSet<_> = cluster.nodes().iter().flat_map(denials).collect();
    assert_eq!(Vec::from_iter(denied), ["subscribe"]);
    let statistics = |node: &Server| node.query::<String>(&["INFO", "commandstats"]);
    let used: String = cluster.nodes().iter().map(statistics).collect();
    for command in smallest.iter().filter_map(|word| word.strip_prefix('+')) {
        // Before Redis 7, a subcommand is counted under its command.
        let names = [command, command.split('|').next().unwrap()];
        let was_used = |name: &&str| used.contains(&format!("cmdstat_{name}:"));
        assert!(names.iter().any(was_used), "`{command}` is not needed");
    }
}

#[tokio::test]
async fn with_the_recommended_line_added_nothing_is_denied() {
    let servers = Server::builder().start_with_replicas(1);
    for line in documented_lines() {
        servers[0].run(&line);
    }
    use_everything(&servers[0].url(), |_| &servers[0]).await;
    assert_eq!(denials(&servers[0]), BTreeSet::new());
}
