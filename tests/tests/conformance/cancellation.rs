//! Futures that are dropped at every stage of a call.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::future::pending;
use std::time::Duration;

use fnlock_tests::{LONG, begin, eventually_async, until_waiters};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::backend::Backend;
use crate::contest::{Contest, KEY};

on_every_backend_and_kind!(
    a_call_dropped_while_acquiring_holds_nothing,
    a_call_dropped_in_its_body_releases,
    a_dropped_release_still_happens,
    a_dropped_waiter_leaves_the_queue,
    a_waiter_dropped_as_it_is_granted_passes_the_lock_on,
);

on_every_backend!(calls_cancelled_at_random_get_their_own_answers_and_leave_no_key);

async fn a_call_dropped_while_acquiring_holds_nothing(contest: &Contest) {
    for micros in [0, 50, 100, 200, 400, 800, 1600, 3200] {
        let mut call = Box::pin(contest.ours().wait(LONG).into_future());
        let early = call.as_mut().now_or_never();
        std::thread::sleep(Duration::from_micros(micros));
        drop((early, call));
        contest.until_released().await;
    }
}

async fn a_call_dropped_in_its_body_releases(contest: &Contest) {
    let (enter, entered) = oneshot::channel();
    let call = contest.ours().run(async |_| {
        enter.send(()).unwrap();
        pending::<()>().await;
    });
    tokio::select! {
        outcome = call => panic!("the call ended: {outcome:?}"),
        _ = entered => contest.until_released().await,
    }
}

async fn a_dropped_release_still_happens(contest: &Contest) {
    let _ = contest.ours().await.unwrap().release().now_or_never();
    contest.until_released().await;
    drop(contest.ours().wait(LONG).await.unwrap().release());
    contest.until_released().await;
}

async fn a_dropped_waiter_leaves_the_queue(contest: &Contest) {
    let holder = contest.obstruct().await;
    let waiter = contest.ours().wait(LONG).into_future();
    tokio::select! {
        _ = waiter => panic!("the wait ended"),
        () = until_waiters(&contest.them, KEY, 1) => {}
    }
    until_waiters(&contest.them, KEY, 0).await;
    holder.release().await.unwrap();
    contest.until_released().await;
}

async fn a_waiter_dropped_as_it_is_granted_passes_the_lock_on(contest: &Contest) {
    for micros in [0, 100, 400, 1600, 6400] {
        let holder = contest.obstruct().await;
        let mut dropped = begin(contest.ours().wait(LONG));
        tokio::select! {
            _ = &mut dropped => panic!("the wait ended"),
            () = until_waiters(&contest.them, KEY, 1) => {}
        }
        let next = begin(contest.rival(&contest.us).wait(LONG));
        drop(holder);
        std::thread::sleep(Duration::from_micros(micros));
        drop(dropped);
        next.await.unwrap().release().await.unwrap();
    }
}

async fn calls_cancelled_at_random_get_their_own_answers_and_leave_no_key(backend: &Backend) {
    struct Inside<'a>(&'a RefCell<HashSet<String>>, &'a str);

    impl Drop for Inside<'_> {
        fn drop(&mut self) {
            self.0.borrow_mut().remove(self.1);
        }
    }

    let clients = [(); 3].map(|()| backend.client());
    let (inside, completed) = (RefCell::default(), Cell::new(0));
    let task = async |seed: usize| {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        for round in 0..20 {
            let key = format!("key:{}", random.u8(..40));
            let call = clients[seed % 3]
                .lock(&key)
                .ttl(LONG)
                .wait(LONG)
                .run(async |lease| {
                    assert_eq!(lease.key(), key);
                    let _inside = Inside(&inside, &key);
                    assert!(
                        inside.borrow_mut().insert(key.clone()),
                        "two holders of {key}"
                    );
                    tokio::task::yield_now().await;
                });
            let limit = if round % 4 == 0 {
                LONG
            } else {
                Duration::from_micros(random.u64(..4000))
            };
            if let Ok(outcome) = timeout(limit, call).await {
                outcome.unwrap();
                completed.set(completed.get() + 1);
            }
        }
    };
    join_all((0..30).map(task)).await;
    assert!(completed.get() >= 30 * 5);
    eventually_async("no key is left", async || {
        clients[0].list("").await.unwrap().is_empty()
    })
    .await;
}
