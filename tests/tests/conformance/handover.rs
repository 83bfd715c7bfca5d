//! `into_token` and `resume`.

use std::time::Duration;

use fnlock::ErrorKind::{Busy, Config, InvalidKey, Lost};
use fnlock::{LockRequest, Locks, Status};
use fnlock_tests::{LONG, SHORT, begin, fails_with, until_waiters};
use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::backend::Backend;

on_every_backend!(
    every_kind_of_lock_stays_taken_from_one_guard_to_the_next,
    a_token_works_once,
    of_many_that_resume_at_once_one_wins,
    a_stale_token_leaves_a_rival_alone,
    a_stale_token_keeps_nobody_from_joining_those_who_share_the_key,
    a_cancelled_release_of_a_resumed_lock_is_not_overtaken,
    a_token_with_one_stale_key_gives_the_others_up,
    a_permit_is_handed_over_beside_other_holders,
    a_resumed_lock_is_renewed_and_keeps_its_owner,
    waiters_stay_behind_a_lock_that_is_handed_over,
    a_token_is_of_no_use_under_another_prefix,
    a_token_that_was_cut_or_edited_takes_nothing,
    a_lost_lock_gives_no_token,
    too_short_a_life_releases_the_lock,
);

const KEYS: [&str; 8] = ["a", "a.b", "b c", "é/%2E", "k1", "k2", "k3", "k4"];

/// Each kind of lock, with "a" as its first key.
fn kinds(locks: &Locks) -> [LockRequest; 4] {
    let one = || locks.lock("a");
    [
        one(),
        locks.lock_all(KEYS),
        one().permits(2),
        one().shared(),
    ]
}

async fn token_of(request: LockRequest, life: Duration) -> String {
    request.await.unwrap().into_token(life).await.unwrap()
}

async fn every_kind_of_lock_stays_taken_from_one_guard_to_the_next(backend: &Backend) {
    let (giver, taker, rival) = (backend.client(), backend.client(), backend.client());
    for request in kinds(&giver) {
        let guard = request.await.unwrap();
        let (lease, fence) = (guard.lease(), guard.fence().await.unwrap());
        let held = rival.list("").await.unwrap().len();
        let token = guard.into_token(LONG).await.unwrap();
        assert!(!lease.is_held());
        assert!(rival.lock("a").await.is_err());

        let guard = taker.resume(format!("{token}\n")).await.unwrap();
        assert_eq!(guard.key(), "a");
        assert!(guard.fence().await.unwrap() > fence);
        assert!(rival.lock("a").await.is_err());
        assert_eq!(rival.list("").await.unwrap().len(), held);
        guard.release().await.unwrap();
        assert_eq!(rival.list("").await.unwrap(), []);
    }
}

async fn a_stale_token_keeps_nobody_from_joining_those_who_share_the_key(backend: &Backend) {
    let locks = backend.client();
    let token = token_of(locks.lock("a"), LONG).await;
    locks.resume(&token).await.unwrap().release().await.unwrap();
    for request in [locks.lock("a").shared(), locks.lock("a").permits(3)] {
        let first = request.clone().await.unwrap();
        fails_with(locks.resume(&token).await, Lost);
        request.await.unwrap().release().await.unwrap();
        first.release().await.unwrap();
    }
}

/// A resumed lock may have waiters, so its release takes two requests.
async fn a_cancelled_release_of_a_resumed_lock_is_not_overtaken(backend: &Backend) {
    let locks = backend.client();
    for next in kinds(&locks) {
        let token = token_of(locks.lock("a"), LONG).await;
        _ = locks.resume(token).await.unwrap().release().now_or_never();
        next.await.unwrap().release().await.unwrap();
    }
}

async fn a_token_works_once(backend: &Backend) {
    let (locks, other) = (backend.client(), backend.client());
    for request in kinds(&locks) {
        let token = token_of(request, LONG).await;
        let guard = locks.resume(&token).await.unwrap();
        for again in [&locks, &other] {
            fails_with(again.resume(&token).await, Lost);
        }
        let next = guard.into_token(LONG).await.unwrap();
        fails_with(other.resume(&token).await, Lost);
        other.resume(next).await.unwrap().release().await.unwrap();
    }
}

async fn of_many_that_resume_at_once_one_wins(backend: &Backend) {
    let clients = [(); 3].map(|()| backend.client());
    for request in kinds(&clients[0]) {
        let token = token_of(request, LONG).await;
        let tries = clients.iter().chain(&clients).map(|it| it.resume(&token));
        let mut winners: Vec<_> = join_all(tries).await.into_iter().flatten().collect();
        assert_eq!(winners.len(), 1);
        winners.remove(0).release().await.unwrap();
    }
}

async fn a_stale_token_leaves_a_rival_alone(backend: &Backend) {
    let (locks, rival) = (backend.client(), backend.client());
    let life = Duration::from_millis(100);
    for (ours, theirs) in kinds(&locks).into_iter().zip(kinds(&rival)) {
        let token = token_of(ours.ttl(LONG), life).await;
        backend.pass(life * 2).await;
        let guard = theirs.wait(LONG).await.unwrap();
        fails_with(locks.resume(&token).await, Lost);
        guard.release().await.unwrap();
    }
}

async fn a_token_with_one_stale_key_gives_the_others_up(backend: &Backend) {
    let (locks, rival) = (backend.client(), backend.client());
    let token = token_of(locks.lock_all(["a", "b"]).ttl(LONG), LONG).await;
    assert!(rival.force_release("b").await.unwrap());
    let guard = rival.lock("b").await.unwrap();
    assert_eq!(fails_with(locks.resume(token).await, Lost).key(), Some("b"));
    assert_eq!(rival.inspect("a").await.unwrap(), Status::Free);
    guard.release().await.unwrap();
}

async fn a_permit_is_handed_over_beside_other_holders(backend: &Backend) {
    let (locks, taker) = (backend.client(), backend.client());
    let permit = |locks: &Locks| locks.lock("pool").permits(2);
    let neighbour = permit(&taker).await.unwrap();
    let token = token_of(permit(&locks), LONG).await;
    fails_with(permit(&locks).await, Busy);
    let resumed = taker.resume(token).await.unwrap();
    fails_with(permit(&locks).await, Busy);
    resumed.release().await.unwrap();
    let _room = permit(&locks).await.unwrap();
    neighbour.release().await.unwrap();
}

async fn a_resumed_lock_is_renewed_and_keeps_its_owner(backend: &Backend) {
    let locks = backend.client();
    let token = token_of(locks.lock("order").ttl(SHORT).owner("cart 7"), LONG).await;
    let guard = backend.client().resume(token).await.unwrap();
    backend.pass(SHORT + SHORT / 4).await;
    let status = locks.inspect("order").await.unwrap();
    assert!(
        matches!(&status, Status::Held { holders, time_left, .. }
            if holders[0].owner.as_deref() == Some("cart 7") && *time_left <= SHORT),
        "{status:?}"
    );
    guard.release().await.unwrap();
}

async fn waiters_stay_behind_a_lock_that_is_handed_over(backend: &Backend) {
    let locks = backend.client();
    for waiting in [locks.clone(), backend.client()] {
        let guard = locks.lock("order").ttl(LONG).await.unwrap();
        let waiters = [(); 2].map(|()| begin(waiting.lock("order").wait(LONG)));
        until_waiters(&waiting, "order", 2).await;
        let token = guard.into_token(LONG).await.unwrap();
        let resumed = waiting.resume(token).await.unwrap();
        resumed.release().await.unwrap();
        for waiter in waiters {
            waiter.await.unwrap().release().await.unwrap();
        }
    }
}

async fn a_token_is_of_no_use_under_another_prefix(backend: &Backend) {
    let locks = backend.client();
    let (ours, theirs) = (locks.with_prefix("a:"), locks.with_prefix("b:"));
    let neighbour = theirs.lock("order").await.unwrap();
    let token = token_of(ours.lock("order"), LONG).await;
    fails_with(theirs.resume(&token).await, Lost);
    fails_with(locks.resume(&token).await, Lost);
    neighbour.release().await.unwrap();
    let taker = backend.client().with_prefix("a:");
    taker.resume(token).await.unwrap().release().await.unwrap();
}

async fn a_token_that_was_cut_or_edited_takes_nothing(backend: &Backend) {
    let locks = backend.client();
    let token = token_of(locks.lock_all(["a", "b"]).permits(2), LONG).await;
    for end in 0..token.len() {
        fails_with(locks.resume(&token[..end]).await, InvalidKey);
    }
    for (from, to) in [(".a.b.", ".a."), (".2.", ".9."), (".30000.", ".99999999.")] {
        fails_with(locks.resume(token.replace(from, to)).await, Lost);
    }
    locks.resume(token).await.unwrap().release().await.unwrap();
}

async fn a_lost_lock_gives_no_token(backend: &Backend) {
    let rival = backend.client();
    let guard = backend.client().lock("order").await.unwrap();
    assert!(rival.force_release("order").await.unwrap());
    let theirs = rival.lock("order").wait(LONG).await.unwrap();
    fails_with(guard.into_token(LONG).await, Lost);
    theirs.release().await.unwrap();
}

async fn too_short_a_life_releases_the_lock(backend: &Backend) {
    let guard = backend.client().lock("order").ttl(LONG).await.unwrap();
    fails_with(guard.into_token(Duration::ZERO).await, Config);
    backend.until_free("order").await;
}
