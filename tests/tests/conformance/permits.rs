//! Up to N holders at once.

use std::cell::Cell;
use std::time::Duration;

use fnlock::{Error, ErrorKind, Locks, distributed_lock};
use fnlock_tests::{LONG, begin, fails_with};
use futures_util::future::{join_all, try_join_all};

use crate::backend::Backend;

on_every_backend!(
    exactly_n_callers_get_a_permit,
    waiting_callers_never_exceed_n,
    every_freed_permit_reaches_a_waiter,
    callers_that_disagree_on_n_get_mismatch,
    a_permit_expires_by_itself_while_the_others_stay,
);

async fn exactly_n_callers_get_a_permit(backend: &Backend) {
    let clients = [backend.client(), backend.client()];
    let permit = |call: usize| clients[call % 2].lock("pool").permits(3).into_future();
    let (mut held, refused): (Vec<_>, Vec<_>) = join_all((0..10).map(permit))
        .await
        .into_iter()
        .partition(Result::is_ok);
    assert_eq!(held.len(), 3);
    for call in refused {
        fails_with(call, ErrorKind::Busy);
    }

    held.pop().unwrap().unwrap().release().await.unwrap();
    let _freed = permit(0).await.unwrap();
    fails_with(permit(1).await, ErrorKind::Busy);
}

async fn waiting_callers_never_exceed_n(backend: &Backend) {
    #[distributed_lock(key = "pool", permits = limit, wait = "forever", locks = locks)]
    async fn work(locks: &Locks, limit: u32, inside: &Cell<u32>) -> Result<u32, Error> {
        inside.set(inside.get() + 1);
        let at_once = inside.get();
        tokio::time::sleep(Duration::from_millis(2)).await;
        inside.set(inside.get() - 1);
        Ok(at_once)
    }

    let clients = [(); 3].map(|()| backend.client());
    let inside = Cell::new(0);
    let at_once = try_join_all((0..90).map(|call| work(&clients[call % 3], 4, &inside)))
        .await
        .unwrap();
    assert!(at_once.iter().all(|&holders| holders <= 4), "{at_once:?}");
}

async fn every_freed_permit_reaches_a_waiter(backend: &Backend) {
    let (us, them) = (backend.client(), backend.client());
    let permit = |locks: &Locks| {
        locks
            .lock("pool")
            .permits(3)
            .ttl(LONG)
            .wait(LONG)
            .into_future()
    };
    let held = try_join_all([&them; 3].map(permit)).await.unwrap();
    let waiters = [&us, &us, &them].map(|locks| begin(permit(locks)));
    drop(held);
    let guards = try_join_all(waiters).await.unwrap();
    assert!(guards.iter().all(|guard| guard.is_held()));
}

async fn callers_that_disagree_on_n_get_mismatch(backend: &Backend) {
    let (us, them) = (backend.client(), backend.client());
    let guard = us.lock("pool").permits(3).await.unwrap();
    for locks in [&us, &them] {
        let mismatch = fails_with(locks.lock("pool").permits(5).await, ErrorKind::Mismatch);
        assert!(
            mismatch.to_string().contains('3') && mismatch.to_string().contains('5'),
            "{mismatch}"
        );
        fails_with(locks.lock("pool").await, ErrorKind::Mismatch);
    }
    guard.release().await.unwrap();
    let _guard = them.lock("pool").permits(5).await.unwrap();
}

async fn a_permit_expires_by_itself_while_the_others_stay(backend: &Backend) {
    let permit = || backend.client().lock("pool").permits(2).ttl(LONG);
    let steady = permit().await.unwrap();
    let hung = permit().max_hold(Duration::from_secs(1)).await.unwrap();
    let _next = permit().wait(LONG).await.unwrap();
    assert!(!hung.is_held());
    fails_with(permit().await, ErrorKind::Busy);
    steady.release().await.unwrap();
}
