//! Handles from `with_prefix`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fnlock::{Error, ErrorKind, Locks, Outcome, distributed_lock};
use fnlock_tests::{LONG, fails_with};

use crate::backend::Backend;
use crate::operations::listed;

on_every_backend!(
    tenants_have_their_own_locks_and_records,
    prefixes_nest_and_each_handle_shows_keys_without_its_own,
    a_call_re_enters_through_any_handle_but_not_across_tenants,
    the_added_prefix_counts_towards_a_keys_length,
    shutdown_of_one_handle_waits_for_the_bodies_of_another,
    a_handle_can_be_checked_and_outlives_its_parent,
);

async fn tenants_have_their_own_locks_and_records(backend: &Backend) {
    let locks = backend.client();
    let mut guards = Vec::new();
    for (number, prefix) in [(1, "a:"), (2, "b:")] {
        let tenant = locks.with_prefix(prefix);
        guards.push(tenant.lock("order").await.unwrap());
        let run = tenant.idempotent("payment");
        let run = run.run(|_| async { Ok::<_, Error>(number) });
        assert_eq!(run.await.unwrap(), Outcome::Ran(number));
    }
    assert!(
        locks
            .with_prefix("a:")
            .force_release("order")
            .await
            .unwrap()
    );
    assert_eq!(
        listed(&locks, "").await,
        ["a:payment", "b:order", "b:payment"]
    );
}

async fn prefixes_nest_and_each_handle_shows_keys_without_its_own(backend: &Backend) {
    let locks = backend.client();
    let tenant = locks.with_prefix("a*:");
    let shop = tenant.with_prefix("shop:");
    let _neighbour = locks.lock("ab:order").await.unwrap();
    let guard = shop.lock("order").await.unwrap();
    assert_eq!(guard.key(), "order");
    assert_eq!(listed(&shop, "").await, ["order"]);
    assert_eq!(listed(&tenant, "").await, ["shop:order"]);
    for (rival, key) in [
        (shop, "order"),
        (tenant, "shop:order"),
        (locks, "a*:shop:order"),
        (backend.client().with_prefix("a*:shop:"), "order"),
    ] {
        let busy = fails_with(rival.lock(key).await, ErrorKind::Busy);
        assert_eq!(busy.key(), Some(key));
    }
}

async fn a_call_re_enters_through_any_handle_but_not_across_tenants(backend: &Backend) {
    #[distributed_lock(key = "<key>", lease = lease)]
    async fn key_of(key: &str) -> Result<String, Error> {
        Ok(lease.key().to_owned())
    }

    let locks = backend.client();
    let _theirs = backend.client().lock("b:order").await.unwrap();
    let outer = locks.with_prefix("a:").lock("order").run(|_| async {
        let again = locks.with_prefix("a:").scope(key_of("order"));
        assert_eq!(again.await.unwrap(), "order");
        assert_eq!(locks.scope(key_of("a:order")).await.unwrap(), "a:order");
        let other = locks.with_prefix("b:").scope(key_of("order"));
        fails_with(other.await, ErrorKind::Busy);
    });
    outer.await.unwrap();
}

async fn the_added_prefix_counts_towards_a_keys_length(backend: &Backend) {
    let tenant = backend.client().with_prefix("t".repeat(4095));
    let _guard = tenant.lock("a").await.unwrap();
    fails_with(tenant.lock("ab").await, ErrorKind::InvalidKey);
    fails_with(tenant.lock("").await, ErrorKind::InvalidKey);
}

async fn shutdown_of_one_handle_waits_for_the_bodies_of_another(backend: &Backend) {
    let locks = backend.client();
    let ((entered, inside), finished) = (tokio::sync::oneshot::channel(), AtomicBool::new(false));
    let body = locks.with_prefix("a:").lock("order").run(|_| async {
        entered.send(()).unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
        finished.store(true, Ordering::SeqCst);
    });
    let shutdown = async {
        inside.await.unwrap();
        locks.with_prefix("b:").shutdown().await;
        assert!(finished.load(Ordering::SeqCst));
    };
    tokio::join!(body, shutdown).0.unwrap();
}

async fn a_handle_can_be_checked_and_outlives_its_parent(backend: &Backend) {
    for prefix in ["a:", "{a}:", "{a:"] {
        let tenant: Locks = backend.client().with_prefix(prefix);
        tenant.check().await.unwrap();
        assert_eq!(tenant.list("").await.unwrap(), []);
        let guard = tenant.lock("order").ttl(LONG).await.unwrap();
        guard.release().await.unwrap();
    }
}
