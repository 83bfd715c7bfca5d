//! One call that holds several keys.

use std::cell::Cell;

use fnlock::{Error, ErrorKind, Locks, distributed_lock};
use fnlock_tests::{LONG, SHORT, fails_with};
use futures_util::future::join_all;

use crate::backend::Backend;
use crate::operations::listed;

on_every_backend!(
    order_and_repeats_do_not_matter,
    a_refused_call_holds_nothing,
    losing_any_one_key_loses_the_lease,
    opposite_transfers_never_deadlock,
    a_thousand_keys_work_and_the_limit_is_refused,
);

async fn order_and_repeats_do_not_matter(backend: &Backend) {
    #[distributed_lock(keys = names)]
    async fn hold(names: &[&str], observer: &Locks) -> Result<Vec<String>, Error> {
        Ok(listed(observer, "").await)
    }

    let observer = backend.client();
    assert_eq!(
        hold(&["c", "a", "c", "b", "a"], &observer).await.unwrap(),
        ["a", "b", "c"]
    );
    assert_eq!(listed(&observer, "").await, [""; 0]);
}

async fn a_refused_call_holds_nothing(backend: &Backend) {
    #[distributed_lock(key = ["a", "b", "c"])]
    fn hold() -> Result<(), Error> {
        Ok(())
    }

    let other = backend.client();
    for key in ["a", "b", "c"] {
        let obstacle = other.lock(key).await.unwrap();
        assert_eq!(fails_with(hold(), ErrorKind::Busy).key(), Some(key));
        assert_eq!(listed(&other, "").await, [key]);
        obstacle.release().await.unwrap();
    }
    hold().unwrap();
}

async fn losing_any_one_key_loses_the_lease(backend: &Backend) {
    let (locks, operator) = (backend.client(), backend.client());
    let lose = async |victim: usize| {
        let keys = ["a", "b", "c"].map(|key| format!("{victim}:{key}"));
        let guard = locks.lock_all(&keys).ttl(SHORT).await.unwrap();
        assert!(operator.force_release(&keys[victim]).await.unwrap());
        guard.lost().await;
        fails_with(guard.release().await, ErrorKind::Lost);
        for key in &keys {
            backend.until_free(key).await;
        }
    };
    join_all((0..3).map(lose)).await;
}

async fn opposite_transfers_never_deadlock(backend: &Backend) {
    #[distributed_lock(key = ["account:<from>", "account:<to>"], wait = "forever", ttl = LONG, locks = locks)]
    async fn transfer(
        locks: &Locks,
        balances: &[Cell<i32>],
        from: usize,
        to: usize,
    ) -> Result<(), Error> {
        for (account, change) in [(from, -1), (to, 1)] {
            let read = balances[account].get();
            tokio::task::yield_now().await;
            balances[account].set(read + change);
        }
        Ok(())
    }

    let clients = [backend.client(), backend.client()];
    let balances = [0, 0, 0].map(Cell::new);
    let route = async |index: usize| {
        for _ in 0..8 {
            transfer(&clients[index / 9], &balances, index / 3 % 3, index % 3)
                .await
                .unwrap();
        }
    };
    join_all((0..18).map(route)).await;
    assert_eq!(balances.map(Cell::into_inner), [0, 0, 0]);
}

async fn a_thousand_keys_work_and_the_limit_is_refused(backend: &Backend) {
    let (locks, observer) = (backend.client(), backend.client());
    let keys = |count| locks.lock_all((0..count).map(|n| format!("row:{n}")));
    let held = keys(1000).run(async |_| listed(&observer, "row:").await.len());
    assert_eq!(held.await.unwrap(), 1000);
    assert_eq!(listed(&observer, "row:").await.len(), 0);

    let too_many = fails_with(keys(10_001).await, ErrorKind::InvalidKey);
    assert!(
        too_many.to_string().replace(',', "").contains("10000"),
        "{too_many}"
    );
    fails_with(keys(0).await, ErrorKind::InvalidKey);
}
