//! Proxies that look like one server, and spread its keys over several.

use std::sync::atomic::{AtomicU32, Ordering};

use fnlock::{Error, ErrorKind, Locks};
use fnlock_tests::{
    Gateway, Mock, MockBuilder, NO_GRACE, PATIENCE, SHORT, Server, block_on, fails_with,
};
use futures_util::future::{join_all, try_join_all};

use crate::support::assert_refused;

/// Many calls at once, so that a batch has keys of every shard.
fn assert_keeps_its_promises(url: &str, shards: &[Server]) {
    let connect = || {
        Locks::builder(url)
            .timeout(PATIENCE / 6)
            .connect_blocking()
            .unwrap()
    };
    let (holder, rival) = (connect(), connect());
    let keys: Vec<String> = (0..40).map(|number| format!("order:{number}")).collect();
    let stored = |shard: &Server| keys.iter().filter(|key| shard.get(key).is_some()).count();
    block_on(async {
        let take = |key| holder.lock(key).ttl(2 * SHORT).into_future();
        let guards = try_join_all(keys.iter().map(take)).await.unwrap();
        assert!(shards.iter().all(|shard| stored(shard) > 0));
        tokio::time::sleep(3 * SHORT).await;
        for result in join_all(keys.iter().map(|key| rival.lock(key).into_future())).await {
            fails_with(result, ErrorKind::Busy);
        }
        try_join_all(guards.iter().map(|guard| guard.fence()))
            .await
            .unwrap();
        try_join_all(guards.into_iter().map(|guard| guard.release()))
            .await
            .unwrap();
        assert!(shards.iter().all(|shard| stored(shard) == 0));

        // Alone, a call goes to its key's own shard. So it shows whether the batch went there too.
        let runs = &AtomicU32::new(0);
        let record = async |locks: &Locks, key: &String| {
            let body = |_| async { Ok::<_, Error>(runs.fetch_add(1, Ordering::SeqCst)) };
            locks.idempotent(key).name("charge").run(body).await
        };
        try_join_all(keys.iter().map(|key| record(&holder, key)))
            .await
            .unwrap();
        for key in &keys {
            record(&rival, key).await.unwrap();
        }
        assert_eq!(runs.load(Ordering::SeqCst), 40);
    });
}

fn assert_mock_keeps_its_promises(proxy: MockBuilder) {
    let shards = [Server::start(), Server::start()];
    let proxy = proxy.start(&shards);
    assert_keeps_its_promises(&format!("{}&allow_eviction=true", proxy.url()), &shards);
}

#[test]
fn a_proxy_that_says_standalone_and_routes_a_script_by_its_first_key() {
    assert_mock_keeps_its_promises(Mock::builder());
}

/// As Envoy does.
#[test]
fn a_proxy_that_routes_by_first_key_and_has_no_info_wait_or_pub_sub() {
    let unsupported =
        |proxy: MockBuilder, command| proxy.answer(command, "-ERR unsupported command");
    let commands = ["INFO", "WAIT", "SUBSCRIBE"].into_iter();
    assert_mock_keeps_its_promises(commands.fold(Mock::builder(), unsupported));
}

#[test]
fn a_proxy_that_says_crossslot() {
    let line = "-CROSSSLOT Keys in request don't hash to the same slot";
    assert_mock_keeps_its_promises(Mock::builder().refuse_cross_slot(line));
}

/// As Redis Enterprise may.
#[test]
fn a_proxy_that_says_err_crossslot() {
    let line = "-ERR CROSSSLOT Keys in request don't hash to the same slot";
    assert_mock_keeps_its_promises(Mock::builder().refuse_cross_slot(line));
}

/// It has a hash of its own, so a key's slot says nothing of its shard.
#[test]
fn twemproxy_is_refused_for_hiding_its_policy_and_then_keeps_the_promises() {
    let shards = [Server::start(), Server::start()];
    let twemproxy = Gateway::twemproxy(&shards);
    let url = twemproxy.bare_url() + NO_GRACE;
    assert_refused(&url, "allow_eviction");
    assert_keeps_its_promises(&format!("{url}&allow_eviction=true"), &shards);
}
