//! Options that meet: permits with re-entry, and `max_hold` with several keys.

use std::cell::Cell;

use fnlock::ErrorKind;
use fnlock_tests::{LONG, SHORT, fails_with, until_waiters};
use tokio::task::yield_now;

use crate::backend::Backend;

on_every_backend!(
    nested_siblings_under_one_permit_exclude_each_other,
    a_read_inside_a_permit_is_an_error,
    waiting_for_a_later_key_does_not_use_up_max_hold,
);

async fn nested_siblings_under_one_permit_exclude_each_other(backend: &Backend) {
    let locks = backend.client();
    let permit = || locks.lock("pool").permits(3).wait(LONG);
    let counter = Cell::new(0);
    let increment = || {
        permit().run(async |_| {
            let read = counter.get();
            yield_now().await;
            counter.set(read + 1);
        })
    };
    let outer = permit().run(async |_| tokio::try_join!(increment(), increment()));
    outer.await.unwrap().unwrap();
    assert_eq!(counter.get(), 2);
}

async fn a_read_inside_a_permit_is_an_error(backend: &Backend) {
    let locks = backend.client();
    let read = async |_| locks.lock("pool").shared().run(async |_| ()).await;
    let inside = locks.lock("pool").permits(3).run(read).await.unwrap();
    let error = fails_with(inside, ErrorKind::Config);
    assert!(error.to_string().contains("shared"), "{error}");
}

async fn waiting_for_a_later_key_does_not_use_up_max_hold(backend: &Backend) {
    let (us, them) = (backend.client(), backend.client());
    let later = them.lock("b").await.unwrap();
    let both = us.lock_all(["a", "b"]).max_hold(SHORT).wait(LONG);
    let (ran, ()) = tokio::join!(both.run(async |lease| lease.is_held()), async {
        until_waiters(&them, "b", 1).await;
        tokio::time::sleep(SHORT * 3 / 2).await;
        later.release().await.unwrap();
    });
    assert!(ran.unwrap());
}
