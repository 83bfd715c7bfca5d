//! Fences rise from holder to holder.

use std::cell::RefCell;

use fnlock::{Error, ErrorKind, Lease, distributed_lock};
use fnlock_tests::{LONG, fails_with};
use futures_util::future::join_all;

use crate::backend::Backend;
use crate::contest::Contest;

on_every_backend_and_kind!(
    each_holder_has_a_greater_fence_than_those_before,
    only_a_current_holder_gets_a_fence,
    the_holder_after_a_loss_has_the_greater_fence,
);

on_every_backend!(
    fences_rise_across_async_and_plain_functions,
    a_fence_rises_on_each_of_several_keys
);

async fn each_holder_has_a_greater_fence_than_those_before(contest: &Contest) {
    let fences = RefCell::new(Vec::new());
    let record = async |lease: Lease| {
        let fence = lease.fence().await.unwrap();
        fences.borrow_mut().push(fence);
    };
    // Two of the tasks share a client, so the lock also passes between them without leaving it.
    let task = async |index| {
        for _ in 0..10 {
            let request = match index {
                0 => contest.ours(),
                1 => contest.rival(&contest.us),
                _ => contest.theirs(),
            };
            request.wait(LONG).run(&record).await.unwrap();
        }
    };
    join_all((0..3).map(task)).await;
    let fences = fences.take();
    assert!(
        fences.len() == 30 && fences.is_sorted_by(|a, b| a < b),
        "{fences:?}"
    );
}

async fn only_a_current_holder_gets_a_fence(contest: &Contest) {
    let released = contest.ours().run(async |lease| lease).await.unwrap();
    fails_with(released.fence().await, ErrorKind::Lost);

    let evicted = contest.ours().await.unwrap();
    contest.evict().await;
    fails_with(evicted.fence().await, ErrorKind::Lost);
}

async fn the_holder_after_a_loss_has_the_greater_fence(contest: &Contest) {
    let old = contest.ours().ttl(fnlock_tests::SHORT).await.unwrap();
    let stale = old.fence().await.unwrap();
    contest.evict().await;
    let new = contest.obstruct().await;
    let fresh = new.fence().await.unwrap();
    assert!(fresh > stale);
    assert!(!old.fence().await.is_ok_and(|fence| fence >= fresh));
}

async fn fences_rise_across_async_and_plain_functions(_: &Backend) {
    #[distributed_lock(key = "file", lease = lease)]
    async fn write() -> Result<u64, Error> {
        lease.fence().await
    }

    #[distributed_lock(key = "file", lease = lease)]
    fn write_plain() -> Result<u64, Error> {
        lease.fence_blocking()
    }

    let fences = [write().await, write_plain(), write().await].map(Result::unwrap);
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
}

async fn a_fence_rises_on_each_of_several_keys(backend: &Backend) {
    let locks = backend.client();
    let fence = async |keys: &[&str]| {
        locks
            .lock_all(keys)
            .try_run(async |lease| lease.fence().await)
            .await
            .unwrap()
    };
    for key in ["a", "b", "c"] {
        let fences = [
            fence(&[key]).await,
            fence(&["a", "b", "c"]).await,
            fence(&[key]).await,
        ];
        assert!(fences.is_sorted_by(|a, b| a < b), "{key}: {fences:?}");
    }
}
