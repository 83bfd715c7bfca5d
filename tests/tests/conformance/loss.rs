//! Losing a lock: to an operator, or to `max_hold`.

use std::cell::Cell;
use std::future::pending;
use std::time::{Duration, Instant};

use fnlock::{Error, ErrorKind, Locks, OnLost, Status, distributed_lock};
use fnlock_tests::{LONG, PATIENCE, SHORT, eventually, fails_with};

use crate::backend::Backend;
use crate::contest::{Contest, elsewhere};

on_every_backend_and_kind!(
    a_lost_lock_cancels_its_body,
    on_lost_finish_lets_the_body_run_on,
    a_loss_that_only_the_release_finds_is_reported,
    a_stale_guard_leaves_the_next_holder_alone,
    max_hold_ends_a_hung_body,
    max_hold_frees_the_key_of_a_body_that_cannot_be_stopped,
);

on_every_backend!(
    the_bodys_own_error_wins_over_lost,
    the_attribute_takes_max_hold_and_on_lost,
    a_plain_body_sees_its_loss,
    time_left_stays_within_the_keys_life_and_ends_with_the_lock,
);

async fn time_left_stays_within_the_keys_life_and_ends_with_the_lock(backend: &Backend) {
    let locks = backend.client();
    let guard = locks.lock("order").ttl(LONG).await.unwrap();
    let Status::Held { time_left, .. } = locks.inspect("order").await.unwrap() else {
        panic!("not held")
    };
    assert!((LONG / 2..time_left).contains(&guard.time_left()));
    locks.force_release("order").await.unwrap();
    assert_eq!(guard.time_left(), Duration::ZERO);
}

async fn a_lost_lock_cancels_its_body(contest: &Contest) {
    let call = contest.ours().ttl(SHORT).run(async |_| {
        contest.evict().await;
        pending::<()>().await;
    });
    let lost = fails_with(call.await, ErrorKind::Lost);
    assert!(lost.is_retryable() && !lost.body_finished());
    contest.until_released().await;
}

async fn on_lost_finish_lets_the_body_run_on(contest: &Contest) {
    let finished = Cell::new(false);
    let call = contest
        .ours()
        .ttl(SHORT)
        .on_lost(OnLost::Finish)
        .run(async |lease| {
            contest.evict().await;
            lease.lost().await;
            assert!(!lease.is_held());
            tokio::task::yield_now().await;
            finished.set(true);
        });
    assert!(fails_with(call.await, ErrorKind::Lost).body_finished());
    assert!(finished.get());
}

async fn a_loss_that_only_the_release_finds_is_reported(contest: &Contest) {
    let call = contest
        .ours()
        .on_lost(OnLost::Finish)
        .run(async |_| contest.evict().await);
    assert!(fails_with(call.await, ErrorKind::Lost).body_finished());
}

async fn a_stale_guard_leaves_the_next_holder_alone(contest: &Contest) {
    let stale = contest.ours().ttl(SHORT).await.unwrap();
    contest.evict().await;
    let next = contest.obstruct().await;
    stale.lost().await;
    fails_with(stale.release().await, ErrorKind::Lost);
    next.release().await.unwrap();
}

async fn max_hold_ends_a_hung_body(contest: &Contest) {
    let started = Instant::now();
    let call = contest
        .ours()
        .max_hold(SHORT / 2)
        .run(async |_| pending::<()>().await);
    assert!(!fails_with(call.await, ErrorKind::Lost).body_finished());
    assert!(
        started.elapsed() >= SHORT / 4,
        "it ended long before max_hold"
    );
    contest.until_released().await;
}

async fn max_hold_frees_the_key_of_a_body_that_cannot_be_stopped(contest: &Contest) {
    let call = contest.ours().max_hold(SHORT / 2).run_blocking(|lease| {
        let _theirs = elsewhere(|| contest.theirs().wait(PATIENCE).blocking()).unwrap();
        assert!(!lease.is_held(), "two holders at once");
    });
    assert!(fails_with(call, ErrorKind::Lost).body_finished());
}

async fn the_bodys_own_error_wins_over_lost(backend: &Backend) {
    #[distributed_lock(key = "order", on_lost = "finish")]
    async fn pay(operator: &Locks) -> anyhow::Result<()> {
        assert!(operator.force_release("order").await?);
        anyhow::bail!("declined")
    }

    assert_eq!(
        pay(&backend.client()).await.unwrap_err().to_string(),
        "declined"
    );
}

async fn the_attribute_takes_max_hold_and_on_lost(_: &Backend) {
    #[distributed_lock(key = "hung", max_hold = "1s")]
    async fn hang() -> Result<(), Error> {
        pending().await
    }

    #[distributed_lock(key = "slow", max_hold = "1s", on_lost = "finish", lease = lease)]
    async fn overrun() -> Result<(), Error> {
        lease.lost().await;
        tokio::time::sleep(Duration::from_millis(10)).await;
        Ok(())
    }

    let (hung, slow) = tokio::join!(hang(), overrun());
    assert!(!fails_with(hung, ErrorKind::Lost).body_finished());
    assert!(fails_with(slow, ErrorKind::Lost).body_finished());
}

async fn a_plain_body_sees_its_loss(backend: &Backend) {
    #[distributed_lock(key = "export", ttl = SHORT, lease = lease)]
    fn export(operator: &Locks) -> Result<(), Error> {
        assert!(operator.force_release_blocking("export")?);
        eventually("the lease is lost", || !lease.is_held());
        Ok(())
    }

    assert!(fails_with(export(&backend.client()), ErrorKind::Lost).body_finished());
}
