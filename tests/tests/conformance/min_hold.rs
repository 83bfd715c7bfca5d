//! Keys that stay taken after their body has ended.

use std::panic::catch_unwind;
use std::time::{Duration, Instant};

use fnlock::{Error, ErrorKind, Status, distributed_lock};
use fnlock_tests::{LONG, SHORT, fails_with};

use crate::backend::Backend;
use crate::contest::Contest;

on_every_backend!(
    the_key_stays_taken_after_success_error_and_panic,
    the_key_stays_taken_for_min_hold_whatever_the_ttl,
    a_waiter_gets_the_key_only_when_min_hold_is_over,
    a_body_that_outlasts_min_hold_releases_at_once,
    min_hold_applies_to_permits_and_several_keys,
);

async fn the_key_stays_taken_after_success_error_and_panic(backend: &Backend) {
    #[distributed_lock(key = "job:<ending>", min_hold = "10m")]
    fn job(ending: &str) -> anyhow::Result<()> {
        match ending {
            "success" => Ok(()),
            "error" => anyhow::bail!("failed"),
            _ => std::panic::resume_unwind(Box::new(())),
        }
    }

    job("success").unwrap();
    assert_eq!(job("error").unwrap_err().to_string(), "failed");
    assert!(catch_unwind(|| job("panic")).is_err());
    for ending in ["success", "error", "panic"] {
        let refusal = job(ending).unwrap_err().downcast::<Error>().unwrap();
        assert_eq!(refusal.kind(), ErrorKind::Busy);
        assert!(!refusal.to_string().contains("`wait`"), "{refusal}");
        fails_with(
            backend.client().lock(format!("job:{ending}")).await,
            ErrorKind::Busy,
        );
    }
}

async fn the_key_stays_taken_for_min_hold_whatever_the_ttl(backend: &Backend) {
    let (locks, observer) = (backend.client(), backend.client());
    for (key, ttl) in [("shorter", SHORT), ("longer", LONG * 10)] {
        let time_left = async || match observer.inspect(key).await.unwrap() {
            Status::Held { time_left, .. } => time_left,
            other => panic!("{key} is {other:?}"),
        };
        // It must be there from the start, for a holder that crashes.
        let during = locks
            .lock(key)
            .ttl(ttl)
            .min_hold(LONG)
            .run(async |_| time_left().await)
            .await
            .unwrap();
        assert!(during > LONG / 2, "{key}: {during:?}");
        let after = time_left().await;
        assert!(
            (LONG / 2..LONG + SHORT * 5).contains(&after),
            "{key}: {after:?}"
        );
    }
}

async fn a_waiter_gets_the_key_only_when_min_hold_is_over(backend: &Backend) {
    let (us, them) = (backend.client(), backend.client());
    let (min_hold, started) = (Duration::from_millis(300), Instant::now());
    let job = |locks: &fnlock::Locks| {
        locks
            .lock("job")
            .ttl(LONG)
            .min_hold(min_hold)
            .wait(LONG)
            .run(async |_| started.elapsed())
    };
    let (first, second, third) = tokio::try_join!(job(&us), job(&us), job(&them)).unwrap();
    let mut starts = [first, second, third];
    starts.sort();
    // The server counts in whole milliseconds.
    let step = min_hold - Duration::from_millis(2);
    assert!(starts[1] >= step && starts[2] >= step * 2, "{starts:?}");
}

async fn a_body_that_outlasts_min_hold_releases_at_once(backend: &Backend) {
    let min_hold = Duration::from_millis(50);
    let job = backend
        .client()
        .lock("job")
        .min_hold(min_hold)
        .run(async |_| tokio::time::sleep(min_hold * 2).await);
    job.await.unwrap();
    let _guard = backend.client().lock("job").await.unwrap();
}

async fn min_hold_applies_to_permits_and_several_keys(backend: &Backend) {
    let contest = Contest::new(backend, crate::contest::Kind::Permits).await;
    contest
        .ours()
        .min_hold(LONG)
        .run(async |_| ())
        .await
        .unwrap();
    contest.assert_held();

    contest
        .us
        .lock_all(["x", "y"])
        .min_hold(LONG)
        .run(async |_| ())
        .await
        .unwrap();
    for key in ["x", "y"] {
        fails_with(contest.them.lock(key).await, ErrorKind::Busy);
    }

    // A call that was refused never held its other keys, so they owe no time.
    fails_with(
        contest.them.lock_all(["w", "x", "z"]).min_hold(LONG).await,
        ErrorKind::Busy,
    );
    backend.until_free("w").await;
    backend.until_free("z").await;
}
