//! Taking, keeping and giving back a lock.

use std::panic::AssertUnwindSafe;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use fnlock::{Error, ErrorKind, Locks, Status, distributed_lock};
use fnlock_tests::{LONG, SHORT, fails_with};
use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::backend::Backend;
use crate::contest::{Contest, elsewhere};

on_every_backend_and_kind!(
    a_guard_excludes_until_it_is_released,
    a_dropped_guard_is_released,
    a_body_releases_on_return_error_and_panic,
    a_plain_body_needs_no_runtime,
    a_lock_is_kept_while_its_runtime_is_blocked,
);

on_every_backend!(
    the_attribute_locks_the_key_that_its_template_names,
    a_plain_function_locks_inside_a_runtime_too,
    busy_names_the_key_and_when_to_retry,
    one_of_many_simultaneous_calls_wins_each_key,
    nested_locks_on_different_keys_are_both_released,
    arguments_are_dropped_before_the_release,
    any_text_is_a_key,
    bad_keys_and_options_are_refused,
    shutdown_finishes_pending_releases,
);

async fn a_guard_excludes_until_it_is_released(contest: &Contest) {
    let guard = contest.ours().await.unwrap();
    assert!(guard.is_held());
    contest.assert_held();
    fails_with(contest.rival(&contest.us).await, ErrorKind::Busy);

    let lease = (*guard).clone();
    guard.release().await.unwrap();
    assert!(!lease.is_held());
    let _theirs = contest.theirs().await.unwrap();
    let refused = contest
        .ours()
        .run(async |_| panic!("the body ran without the lock"));
    fails_with(refused.await, ErrorKind::Busy);
}

async fn a_dropped_guard_is_released(contest: &Contest) {
    drop(contest.ours().await.unwrap());
    contest.until_released().await;
}

async fn a_body_releases_on_return_error_and_panic(contest: &Contest) {
    contest
        .ours()
        .run(async |_| contest.assert_held())
        .await
        .unwrap();
    contest.theirs().run(async |_| ()).await.unwrap();

    let failed = contest
        .ours()
        .try_run(async |_| Err::<(), anyhow::Error>(anyhow::anyhow!("declined")));
    assert_eq!(failed.await.unwrap_err().to_string(), "declined");
    contest.theirs().run(async |_| ()).await.unwrap();

    let panicked = contest
        .ours()
        .run(async |_| std::panic::resume_unwind(Box::new(())));
    assert!(AssertUnwindSafe(panicked).catch_unwind().await.is_err());
    contest.until_released().await;
}

async fn a_plain_body_needs_no_runtime(contest: &Contest) {
    elsewhere(|| {
        contest
            .ours()
            .run_blocking(|_| contest.assert_held())
            .unwrap();
        contest
            .theirs()
            .blocking()
            .unwrap()
            .release_blocking()
            .unwrap();
    });

    let panics = || {
        contest
            .ours()
            .run_blocking(|_| std::panic::resume_unwind(Box::new(())))
    };
    let panicked = elsewhere(|| std::panic::catch_unwind(AssertUnwindSafe(panics)));
    assert!(panicked.is_err());
    contest.until_released().await;
}

async fn a_lock_is_kept_while_its_runtime_is_blocked(contest: &Contest) {
    let call = contest.ours().ttl(SHORT).run(async |lease| {
        thread::sleep(SHORT + SHORT / 4);
        assert!(lease.is_held());
        contest.assert_held();
    });
    call.await.unwrap();
}

async fn the_attribute_locks_the_key_that_its_template_names(backend: &Backend) {
    #[distributed_lock(key = "order:<id>", ttl = "20s", lease = lease)]
    async fn pay(id: u64, observer: &Locks) -> Result<Status, Error> {
        assert_eq!(lease.key(), format!("order:{id}"));
        observer.inspect(lease.key()).await
    }

    let other = backend.client();
    let Status::Held { time_left, .. } = pay(7, &other).await.unwrap() else {
        panic!("not held")
    };
    assert!(time_left <= Duration::from_secs(20));

    let _held = other.lock("order:7").await.unwrap();
    fails_with(pay(7, &other).await, ErrorKind::Busy);
    pay(8, &other).await.unwrap();
}

async fn a_plain_function_locks_inside_a_runtime_too(backend: &Backend) {
    #[distributed_lock(key = "report")]
    fn report(rival: &Locks) -> Result<Error, Error> {
        Ok(fails_with(
            elsewhere(|| rival.lock("report").blocking()),
            ErrorKind::Busy,
        ))
    }

    let other = backend.client();
    report(&other).unwrap();
    let _held = other.lock("report").await.unwrap();
    fails_with(report(&other), ErrorKind::Busy);
}

async fn busy_names_the_key_and_when_to_retry(backend: &Backend) {
    let _held = backend.client().lock("order:1").ttl(LONG).await.unwrap();
    let busy = fails_with(backend.client().lock("order:1").await, ErrorKind::Busy);
    assert_eq!(busy.key(), Some("order:1"));
    assert!(busy.to_string().contains("order:1"), "{busy}");
    assert!(
        busy.retry_after().is_some_and(|after| after <= LONG),
        "{busy:?}"
    );
    assert!(busy.is_retryable() && !busy.body_finished());
}

async fn one_of_many_simultaneous_calls_wins_each_key(backend: &Backend) {
    let clients = [(); 3].map(|()| backend.client());
    let calls = (0..600).map(|call| {
        clients[call % 3]
            .lock(format!("key:{}", call / 6))
            .into_future()
    });
    let results = join_all(calls).await;
    for (key, calls) in results.chunks(6).enumerate() {
        let winners: Vec<&str> = calls.iter().flatten().map(|guard| guard.key()).collect();
        assert_eq!(winners, [format!("key:{key}")]);
    }
    for refused in results.into_iter().filter(Result::is_err) {
        fails_with(refused, ErrorKind::Busy);
    }
}

async fn nested_locks_on_different_keys_are_both_released(backend: &Backend) {
    #[distributed_lock(key = "level:<depth>")]
    fn descend(depth: u8, observer: &Locks) -> Result<usize, Error> {
        match depth {
            0 => Ok(observer.list_blocking("level:")?.len()),
            _ => descend(depth - 1, observer),
        }
    }

    let observer = backend.client();
    assert_eq!(descend(1, &observer).unwrap(), 2);
    assert_eq!(observer.list("level:").await.unwrap().len(), 0);
}

async fn arguments_are_dropped_before_the_release(backend: &Backend) {
    struct Transaction<'a>(Locks, &'a Mutex<Vec<bool>>);

    impl Drop for Transaction<'_> {
        fn drop(&mut self) {
            let held = matches!(self.0.inspect_blocking("ledger"), Ok(Status::Held { .. }));
            self.1.lock().unwrap().push(held);
        }
    }

    #[distributed_lock(key = "ledger")]
    async fn post(_unused: Transaction<'_>) -> Result<(), Error> {
        Ok(())
    }

    #[distributed_lock(key = "ledger")]
    fn post_plain(_unused: Transaction<'_>) -> Result<(), Error> {
        Ok(())
    }

    let held_at_drop = Mutex::default();
    post(Transaction(backend.client(), &held_at_drop))
        .await
        .unwrap();
    post_plain(Transaction(backend.client(), &held_at_drop)).unwrap();
    assert_eq!(*held_at_drop.lock().unwrap(), [true, true]);
}

async fn any_text_is_a_key(backend: &Backend) {
    let (us, them) = (backend.client(), backend.client());
    let long = "k".repeat(4000);
    for key in [
        "{tag}x",
        "{}x",
        "}{",
        "a{b",
        "a}b",
        "{}{x}",
        "*?[a]\\",
        "a b\r\n\0",
        "заказ:🔒",
        "%3A",
        &long,
    ] {
        let guard = us.lock(key).ttl(LONG).await.unwrap();
        assert_eq!(guard.key(), key);
        // A waiter and a fence bring in the helper keys, which must share the key's slot.
        let first = guard.fence().await.unwrap();
        let waiter = fnlock_tests::begin(them.lock(key).wait(LONG));
        fnlock_tests::until_waiters(&us, key, 1).await;
        guard.release().await.unwrap();
        assert!(
            waiter.await.unwrap().fence().await.unwrap() > first,
            "{key:?}"
        );
    }
}

async fn bad_keys_and_options_are_refused(backend: &Backend) {
    let locks = backend.client();
    fails_with(locks.lock("").await, ErrorKind::InvalidKey);
    fails_with(locks.lock("k".repeat(4097)).await, ErrorKind::InvalidKey);

    let lock = || locks.lock("key");
    for senseless in [
        lock().ttl(Duration::from_millis(99)),
        lock().max_hold(Duration::ZERO),
        lock().permits(0),
        lock().shared().permits(2),
        lock().shared().min_hold(SHORT),
        lock().min_hold(LONG).max_hold(SHORT),
    ] {
        assert!(!fails_with(senseless.await, ErrorKind::Config).is_retryable());
    }
    assert_eq!(locks.list("").await.unwrap().len(), 0);
}

async fn shutdown_finishes_pending_releases(backend: &Backend) {
    let (locks, observer) = (backend.client(), backend.client());
    let guards = join_all((0..200).map(|n| locks.lock(format!("key:{n}")).into_future())).await;
    assert_eq!(observer.list("key:").await.unwrap().len(), 200);
    drop(guards);
    locks.shutdown().await;
    assert_eq!(observer.list("key:").await.unwrap().len(), 0);
    let _guard = locks.lock("key:0").await.unwrap();
}
