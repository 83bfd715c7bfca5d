//! Calls for a key made inside the body that holds it.

use std::cell::Cell;
use std::future::pending;

use fnlock::{Error, ErrorKind, Locks, distributed_lock};
use fnlock_tests::{LONG, SHORT, begin, fails_with};
use tokio::task::yield_now;

use crate::backend::Backend;
use crate::contest::{Contest, elsewhere};

on_every_backend_and_kind!(
    a_nested_call_re_enters_and_leaves_the_lock_held,
    a_loss_reaches_the_nested_call
);

on_every_backend!(
    an_async_function_may_call_itself,
    siblings_and_spawned_work_do_not_re_enter,
    nested_siblings_exclude_each_other,
    a_bare_guard_neither_re_enters_nor_is_re_entered,
    a_plain_function_re_enters_only_if_it_says_so,
    another_thread_does_not_re_enter,
    a_write_inside_ones_own_read_is_an_error,
    a_read_inside_ones_own_write_re_enters,
    a_nested_call_takes_the_keys_that_it_lacks,
);

#[distributed_lock(key = "account")]
async fn holding<T>(body: impl Future<Output = T>) -> Result<T, Error> {
    Ok(body.await)
}

async fn a_nested_call_re_enters_and_leaves_the_lock_held(contest: &Contest) {
    let outer = contest.ours().run(async |_| {
        assert!(
            contest
                .ours()
                .run(async |lease| lease.is_held())
                .await
                .unwrap()
        );
        contest.assert_held();
    });
    outer.await.unwrap();
    let _guard = contest.theirs().await.unwrap();
}

async fn a_loss_reaches_the_nested_call(contest: &Contest) {
    let inner = async |_| {
        contest.evict().await;
        pending::<()>().await;
    };
    // The outer body runs on, so it is the nested call that has to stop.
    let outer = contest
        .ours()
        .ttl(SHORT)
        .on_lost(fnlock::OnLost::Finish)
        .run(async |_| {
            fails_with(contest.ours().run(inner).await, ErrorKind::Lost);
            let again = contest
                .ours()
                .run(async |_| panic!("the body ran under a lost lock"));
            fails_with(again.await, ErrorKind::Lost);
        });
    assert!(fails_with(outer.await, ErrorKind::Lost).body_finished());
}

async fn an_async_function_may_call_itself(_: &Backend) {
    #[distributed_lock(key = "tree")]
    async fn depth(levels: u32) -> Result<u32, Error> {
        yield_now().await;
        match levels {
            0 => Ok(0),
            _ => Ok(Box::pin(depth(levels - 1)).await? + 1),
        }
    }

    assert_eq!(depth(5).await.unwrap(), 5);
}

async fn siblings_and_spawned_work_do_not_re_enter(_: &Backend) {
    let (enter, entered) = tokio::sync::oneshot::channel();
    let (leave, left) = tokio::sync::oneshot::channel();
    let holder = holding(async {
        let spawned = tokio::spawn(Locks::current().unwrap().scope(holding(async {})));
        fails_with(spawned.await.unwrap(), ErrorKind::Busy);
        enter.send(()).unwrap();
        left.await.unwrap();
    });
    let sibling = async {
        entered.await.unwrap();
        fails_with(holding(async {}).await, ErrorKind::Busy);
        leave.send(()).unwrap();
    };
    tokio::join!(holder, sibling).0.unwrap();
}

async fn nested_siblings_exclude_each_other(_: &Backend) {
    #[distributed_lock(key = "account", wait = "1m")]
    async fn increment(counter: &Cell<u32>) -> Result<(), Error> {
        let read = counter.get();
        yield_now().await;
        counter.set(read + 1);
        Ok(())
    }

    let counter = Cell::new(0);
    let outer = holding(async {
        tokio::try_join!(
            increment(&counter),
            increment(&counter),
            increment(&counter)
        )
        .unwrap();
        let _first = begin(holding(pending::<()>()));
        fails_with(holding(async {}).await, ErrorKind::Busy);
    });
    outer.await.unwrap();
    assert_eq!(counter.get(), 3);
}

async fn a_bare_guard_neither_re_enters_nor_is_re_entered(_: &Backend) {
    let locks = Locks::current().unwrap();
    let inside = holding(async { locks.lock("account").wait(LONG).await });
    fails_with(inside.await.unwrap(), ErrorKind::Busy);

    let _guard = locks.lock("account").await.unwrap();
    fails_with(holding(async {}).await, ErrorKind::Busy);
}

async fn a_plain_function_re_enters_only_if_it_says_so(_: &Backend) {
    #[distributed_lock(key = "tree", wait = "forever")]
    fn strict(levels: u32) -> Result<u32, Error> {
        levels.checked_sub(1).map_or(Ok(0), strict)
    }

    #[distributed_lock(key = "tree", reentrant)]
    fn lenient(levels: u32) -> Result<u32, Error> {
        levels
            .checked_sub(1)
            .map_or(Ok(0), |below| Ok(lenient(below)? + 1))
    }

    let busy = fails_with(strict(1), ErrorKind::Busy);
    assert!(busy.to_string().contains("reentrant"), "{busy}");
    assert_eq!(lenient(5).unwrap(), 5);
}

async fn another_thread_does_not_re_enter(backend: &Backend) {
    let locks = backend.client();
    let request = || locks.lock("tree").reentrant();
    let nested = request().run_blocking(|_| elsewhere(|| request().run_blocking(|_| ())));
    fails_with(nested.unwrap(), ErrorKind::Busy);
}

async fn a_write_inside_ones_own_read_is_an_error(backend: &Backend) {
    let locks = backend.client();
    let write = || locks.lock("page").wait(LONG);
    let nested = locks
        .lock("page")
        .shared()
        .run(async |_| write().run(async |_| ()).await);
    fails_with(nested.await.unwrap(), ErrorKind::Config);

    let nested = locks
        .lock("page")
        .shared()
        .reentrant()
        .run_blocking(|_| write().run_blocking(|_| ()));
    fails_with(nested.unwrap(), ErrorKind::Config);
}

async fn a_read_inside_ones_own_write_re_enters(backend: &Backend) {
    let (locks, other) = (backend.client(), backend.client());
    let read = async |_| {
        locks
            .lock("page")
            .shared()
            .run(async |_| elsewhere(|| other.lock("page").shared().blocking()))
            .await
    };
    let other_reader = locks.lock("page").run(read).await.unwrap().unwrap();
    fails_with(other_reader, ErrorKind::Busy);
}

async fn a_nested_call_takes_the_keys_that_it_lacks(backend: &Backend) {
    let (locks, observer) = (backend.client(), backend.client());
    let outer = locks.lock("a").run(async |_| {
        let inner = locks
            .lock_all(["a", "b"])
            .run(async |_| crate::operations::listed(&observer, "").await);
        assert_eq!(inner.await.unwrap(), ["a", "b"]);
        assert_eq!(crate::operations::listed(&observer, "").await, ["a"]);
    });
    outer.await.unwrap();
}
