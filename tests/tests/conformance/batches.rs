//! `Locks::idempotent_batch`, async and plain.

use std::assert_matches;
use std::sync::Mutex;
use std::time::Duration;

use fnlock::{BatchOutcome, Error, ErrorKind, Locks, Outcome};
use fnlock_tests::fails_with;
use futures_util::future::join_all;

use crate::backend::Backend;

on_every_backend!(
    a_batch_runs_only_what_is_neither_done_nor_busy,
    a_batch_that_fails_records_nothing,
    a_batch_dropped_in_mid_body_keeps_its_claims,
    overlapping_batches_run_each_event_once,
    a_batch_past_the_limit_is_refused,
);

/// Gives the positions that the body got, if it ran, and the outcomes.
async fn run(locks: &Locks, keys: &[&str]) -> (Option<Vec<usize>>, Vec<BatchOutcome>) {
    let mut given = None;
    let outcomes = locks.idempotent_batch(keys).run(|pending, _| async {
        given = Some(pending);
        Ok::<_, Error>(())
    });
    let outcomes = outcomes.await.unwrap();
    (given, outcomes)
}

async fn a_batch_runs_only_what_is_neither_done_nor_busy(backend: &Backend) {
    use BatchOutcome::{Busy, Done, Ran, Refused};

    let (locks, rival) = (backend.client(), backend.client());
    let succeed = |_| async { Ok::<_, Error>(()) };
    rival.idempotent("done").run(succeed).await.unwrap();
    rival
        .idempotent("other")
        .name("other")
        .run(succeed)
        .await
        .unwrap();
    let _busy = rival.lock("busy").await.unwrap();

    let keys = ["z", "done", "busy", "a", "z", "busy", "other", ""];
    let (given, outcomes) = run(&locks, &keys).await;
    assert_eq!(given, Some(vec![0, 3]));
    assert_matches!(
        &outcomes[..],
        [Ran, Done, Busy, Ran, Done, Busy, Refused(other), Refused(empty)]
            if (other.kind(), empty.kind()) == (ErrorKind::OtherHandler, ErrorKind::InvalidKey)
    );

    let (given, outcomes) = run(&rival, &["a", "z"]).await;
    assert_matches!((given, &outcomes[..]), (None, [Done, Done]));
    assert_matches!(
        rival.idempotent("a").run(succeed).await,
        Ok(Outcome::Replayed(()))
    );
    assert_matches!(run(&locks, &[]).await, (None, outcomes) if outcomes.is_empty());
}

async fn a_batch_that_fails_records_nothing(backend: &Backend) {
    let batch = backend.client().idempotent_batch(["a", "b"]);
    let failed = batch.run_blocking(|_, _| Err(anyhow::anyhow!("rolled back")));
    assert_eq!(failed.unwrap_err().to_string(), "rolled back");
    assert_eq!(
        run(&backend.client(), &["a", "b"]).await.0,
        Some(vec![0, 1])
    );
}

async fn a_batch_dropped_in_mid_body_keeps_its_claims(backend: &Backend) {
    let locks = backend.client();
    let (started, has_started) = tokio::sync::oneshot::channel();
    let batch = locks
        .idempotent_batch(["a", "b"])
        .ttl(Duration::from_secs(3600));
    let call = tokio::spawn(batch.run(|_, _| async {
        started.send(()).unwrap();
        std::future::pending::<Result<(), Error>>().await
    }));
    has_started.await.unwrap();
    call.abort();
    assert!(call.await.is_err());
    locks.shutdown().await;

    let (given, outcomes) = run(&backend.client(), &["a", "b"]).await;
    assert_matches!(
        (given, &outcomes[..]),
        (None, [BatchOutcome::Busy, BatchOutcome::Busy])
    );
}

async fn overlapping_batches_run_each_event_once(backend: &Backend) {
    let (clients, effects) = ([(); 2].map(|()| backend.client()), &Mutex::new(Vec::new()));
    let consume = async |seed: usize| {
        let mut events: Vec<u32> = (0..100).collect();
        fastrand::Rng::with_seed(seed as u64).shuffle(&mut events);
        while !events.is_empty() {
            let keys = events.iter().map(|event| format!("event:{event}"));
            let outcomes = clients[seed % 2]
                .idempotent_batch(keys)
                .run(|pending, _| async {
                    tokio::task::yield_now().await;
                    effects
                        .lock()
                        .unwrap()
                        .extend(pending.into_iter().map(|at| events[at]));
                    Ok::<_, Error>(())
                });
            let mut outcomes = outcomes.await.unwrap().into_iter();
            events.retain(|_| !outcomes.next().unwrap().is_done());
            tokio::task::yield_now().await;
        }
    };
    join_all((0..4).map(consume)).await;

    let mut effects = effects.lock().unwrap();
    effects.sort_unstable();
    assert_eq!(*effects, Vec::from_iter(0..100));
}

async fn a_batch_past_the_limit_is_refused(backend: &Backend) {
    let batch = backend
        .client()
        .idempotent_batch((0..).map(|n: u64| n.to_string()));
    fails_with(
        batch.run_blocking(|_, _| panic!("it ran")),
        ErrorKind::Config,
    );
}
