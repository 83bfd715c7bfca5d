//! What an operator does: `inspect`, `force_release`, `delete_record` and `list`.

use std::time::{Duration, SystemTime};

use fnlock::{Error, ErrorKind, Locks, Status};
use fnlock_tests::{LONG, begin, fails_with, until_waiters};
use futures_util::future::try_join_all;

use crate::backend::Backend;

on_every_backend!(
    inspect_names_the_holder,
    inspect_shows_every_permit_and_reader,
    force_release_says_whether_there_was_a_lock,
    force_release_lets_the_next_waiter_in,
    force_release_leaves_a_record_and_delete_record_a_lock,
    force_release_holds_frees_only_the_holds_that_were_shown,
    list_filters_locks_from_records,
    list_finds_every_lock_under_a_prefix,
    list_takes_its_prefix_as_text,
    list_leaves_out_helper_keys,
);

/// The keys that `list` finds, sorted.
pub async fn listed(locks: &Locks, prefix: &str) -> Vec<String> {
    let mut keys: Vec<String> = locks
        .list(prefix)
        .await
        .unwrap()
        .into_iter()
        .map(|(key, _)| key)
        .collect();
    keys.sort();
    keys
}

async fn inspect_names_the_holder(backend: &Backend) {
    let operator = backend.client();
    assert!(matches!(
        operator.inspect("order").await.unwrap(),
        Status::Free
    ));

    let before = SystemTime::now() - Duration::from_millis(1);
    let _guard = backend.client().lock("order").ttl(LONG).await.unwrap();
    let Status::Held {
        holders,
        time_left,
        waiters,
        ..
    } = operator.inspect_blocking("order").unwrap()
    else {
        panic!("not held");
    };
    let [holder] = &holders[..] else {
        panic!("{holders:?}")
    };
    assert_eq!((holder.pid, waiters), (std::process::id(), 0));
    assert!(!holder.host.is_empty());
    assert!((before..=SystemTime::now()).contains(&holder.since));
    assert!((LONG / 2..=LONG).contains(&time_left), "{time_left:?}");
}

async fn inspect_shows_every_permit_and_reader(backend: &Backend) {
    let mut guards = Vec::new();
    for locks in [backend.client(), backend.client()] {
        guards.push(locks.lock("pool").permits(5).await.unwrap());
        guards.push(locks.lock("page").shared().await.unwrap());
    }
    for key in ["pool", "page"] {
        let status = backend.client().inspect(key).await.unwrap();
        assert!(
            matches!(&status, Status::Held { holders, .. } if holders.len() == 2),
            "{key}: {status:?}"
        );
    }
}

async fn force_release_says_whether_there_was_a_lock(backend: &Backend) {
    let operator = backend.client();
    let _guard = backend.client().lock("order").await.unwrap();
    assert!(operator.force_release("order").await.unwrap());
    assert!(!operator.force_release("order").await.unwrap());
    let _guard = operator.lock("order").await.unwrap();
}

async fn force_release_lets_the_next_waiter_in(backend: &Backend) {
    let operator = backend.client();
    let _stuck = backend.client().lock("order").ttl(LONG).await.unwrap();
    let waiter = begin(backend.client().lock("order").wait(LONG));
    until_waiters(&operator, "order", 1).await;
    assert!(operator.force_release("order").await.unwrap());
    waiter.await.unwrap().release().await.unwrap();
}

async fn list_finds_every_lock_under_a_prefix(backend: &Backend) {
    let locks = backend.client();
    let keys: Vec<String> = (1000..1300).map(|n| format!("order:{n}")).collect();
    let _guards = try_join_all(keys.iter().map(|key| locks.lock(key).into_future()))
        .await
        .unwrap();
    let _elsewhere = locks.lock("user:1").await.unwrap();
    assert_eq!(listed(&backend.client(), "order:").await, keys);
}

async fn list_takes_its_prefix_as_text(backend: &Backend) {
    let locks = backend.client();
    let _guard = locks
        .lock_all(["a*1", "a?1", "a[b]1", "a\\1", "ab1"])
        .await
        .unwrap();
    for prefix in ["a*", "a?", "a[b]", "a\\"] {
        assert_eq!(listed(&locks, prefix).await, [format!("{prefix}1")]);
    }
}

async fn list_leaves_out_helper_keys(backend: &Backend) {
    let locks = backend.client();
    let guard = locks.lock("order").await.unwrap();
    guard.fence().await.unwrap();
    let _waiter = begin(backend.client().lock("order").wait(LONG));
    until_waiters(&locks, "order", 1).await;
    let found = locks.list("").await.unwrap();
    assert!(
        matches!(&found[..], [(key, Status::Held { waiters: 1, .. })] if key == "order"),
        "{found:?}"
    );
}

/// Whether the body ran.
async fn pay(locks: &Locks, key: &str) -> bool {
    let run = locks.idempotent(key).run(|_| async { Ok::<_, Error>(()) });
    matches!(run.await.unwrap(), fnlock::Outcome::Ran(()))
}

async fn force_release_leaves_a_record_and_delete_record_a_lock(backend: &Backend) {
    let locks = backend.client();
    assert!(pay(&locks, "payment").await);
    fails_with(locks.force_release("payment").await, ErrorKind::KeyInUse);
    assert!(!pay(&locks, "payment").await);
    assert!(locks.delete_record("payment").await.unwrap());
    assert!(!locks.delete_record("payment").await.unwrap());
    assert!(pay(&locks, "payment").await);

    let guard = locks.lock("order").await.unwrap();
    fails_with(locks.delete_record("order").await, ErrorKind::KeyInUse);
    guard.release().await.unwrap();
}

async fn force_release_holds_frees_only_the_holds_that_were_shown(backend: &Backend) {
    let (locks, operator) = (backend.client(), backend.client());
    let id_at = async |key| match operator.inspect(key).await.unwrap() {
        Status::Held { holders, .. } => holders[0].id.clone(),
        other => panic!("{other:?}"),
    };
    let first = locks.lock("order").await.unwrap();
    let shown = id_at("order").await;
    first.release().await.unwrap();
    let later = locks.lock("order").await.unwrap();
    let removed = operator.force_release_holds("order", [&shown]).await;
    assert_eq!(removed.unwrap(), []);
    later.release().await.unwrap();

    let stuck = locks.lock("pool").permits(2).await.unwrap();
    let ids = [shown, id_at("pool").await];
    let healthy = locks.lock("pool").permits(2).await.unwrap();
    let removed = operator.force_release_holds("pool", &ids).await.unwrap();
    assert!(matches!(&removed[..], [only] if only.id == ids[1]));
    healthy.release().await.unwrap();
    fails_with(stuck.release().await, ErrorKind::Lost);
}

async fn list_filters_locks_from_records(backend: &Backend) {
    let locks = backend.client();
    let _guard = locks.lock("order").await.unwrap();
    let _permit = locks.lock("pool").permits(2).await.unwrap();
    pay(&locks, "payment").await;
    for (listing, expected) in [
        (locks.list(""), &["order", "payment", "pool"][..]),
        (locks.list("").only_locks(), &["order", "pool"]),
        (locks.list("").only_records(), &["payment"]),
    ] {
        let found = listing.await.unwrap();
        assert!(found.iter().map(|(key, _)| key).eq(expected), "{found:?}");
    }
}
