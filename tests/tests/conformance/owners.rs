//! `owner`, as an operator and a rival see it.

use fnlock::{Error, ErrorKind, Locks, Status};
use fnlock_tests::{LONG, begin, fails_with, until_waiters};

use crate::backend::Backend;

on_every_backend!(
    inspect_shows_each_holders_owner,
    a_rivals_busy_names_the_owner,
    a_waiter_that_gets_the_lock_shows_its_own_owner,
    a_run_in_progress_shows_its_owner,
);

const OWNER: &str = "request 7: é\n%s";

async fn owners(locks: &Locks, key: &str) -> Vec<Option<String>> {
    let Status::Held { holders, .. } = locks.inspect(key).await.unwrap() else {
        panic!("{key} is not held")
    };
    let mut owners: Vec<_> = holders.into_iter().map(|holder| holder.owner).collect();
    owners.sort();
    owners
}

async fn inspect_shows_each_holders_owner(backend: &Backend) {
    let (locks, operator) = (backend.client(), backend.client());
    let _several = locks.lock_all(["a", "b"]).owner(OWNER).await.unwrap();
    let _named = locks.lock("pool").permits(2).owner(OWNER).await.unwrap();
    let _unnamed = locks.lock("pool").permits(2).await.unwrap();
    assert_eq!(owners(&operator, "b").await, [Some(OWNER.into())]);
    assert_eq!(owners(&operator, "pool").await, [None, Some(OWNER.into())]);
}

async fn a_rivals_busy_names_the_owner(backend: &Backend) {
    let locks = backend.client();
    let _guard = locks.lock("order").owner(OWNER).await.unwrap();
    for rival in [backend.client(), locks] {
        let message = fails_with(rival.lock("order").await, ErrorKind::Busy).to_string();
        assert!(message.contains(&format!("{OWNER:?}")), "{message}");
    }
}

async fn a_waiter_that_gets_the_lock_shows_its_own_owner(backend: &Backend) {
    let (locks, other) = (backend.client(), backend.client());
    let first = locks.lock("order").owner("first").await.unwrap();
    let waiter = begin(other.lock("order").owner(OWNER).wait(LONG));
    until_waiters(&locks, "order", 1).await;
    first.release().await.unwrap();
    let _second = waiter.await.unwrap();
    assert_eq!(owners(&locks, "order").await, [Some(OWNER.into())]);
}

async fn a_run_in_progress_shows_its_owner(backend: &Backend) {
    let (locks, operator) = (backend.client(), backend.client());
    let request = locks.idempotent("payment").owner(OWNER);
    let run = request.run(|_| async { Ok::<_, Error>(owners(&operator, "payment").await) });
    assert_eq!(run.await.unwrap().into_inner(), [Some(OWNER.into())]);
}
