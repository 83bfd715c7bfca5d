//! What `shutdown` waits for, and for how long.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use fnlock::{Error, Locks, Status};
use fnlock_tests::{Server, begin, in_time};
use tokio::sync::Notify;
use tokio::time::timeout;

const A_WHILE: Duration = Duration::from_millis(100);

#[tokio::test]
async fn shutdown_waits_for_a_running_body_and_its_record() {
    let redis = Server::start();
    let locks = Locks::connect(redis.url()).await.unwrap();
    let (started, bank) = (Notify::new(), Notify::new());
    let payment = locks.idempotent("payment").run(|_| async {
        started.notify_one();
        bank.notified().await;
        Ok::<_, Error>(7)
    });
    let shutdown = async {
        started.notified().await;
        let clone = locks.clone();
        let mut shutdown = begin(clone.shutdown());
        assert!(timeout(A_WHILE, &mut shutdown).await.is_err());
        bank.notify_one();
        shutdown.await;
        assert!(redis.query::<u64>(&["TTL", "payment"]) > 3600);
    };
    in_time(async { tokio::join!(payment, shutdown) })
        .await
        .0
        .unwrap();
    locks.lock("still usable").run(|_| async {}).await.unwrap();
}

#[test]
fn at_its_limit_shutdown_returns_and_leaves_a_running_body_its_lock() {
    let locks = Locks::memory();
    let ((started, running), (finish, finishing)) = (mpsc::channel(), mpsc::channel::<()>());
    let request = locks.lock("report");
    let body = thread::spawn(move || {
        request.run_blocking(|_| {
            started.send(()).unwrap();
            _ = finishing.recv();
        })
    });
    running.recv().unwrap();
    for limit in [Duration::ZERO, A_WHILE] {
        locks.shutdown_within_blocking(limit);
    }
    let status = || locks.inspect_blocking("report").unwrap();
    assert!(matches!(status(), Status::Held { .. }));
    drop(finish);
    locks.shutdown_within_blocking(Duration::MAX);
    assert_eq!(status(), Status::Free);
    body.join().unwrap().unwrap();
}

#[tokio::test]
async fn shutdown_waits_for_neither_a_guard_nor_the_body_that_calls_it() {
    let locks = Locks::memory();
    let leader = locks.lock("leader").await.unwrap();
    in_time(locks.shutdown_within(Duration::MAX)).await;
    let job = locks
        .lock("job")
        .run(|_| locks.shutdown_within(Duration::MAX));
    in_time(job).await.unwrap();
    leader.release().await.unwrap();
}

#[tokio::test]
async fn shutdown_waits_for_a_body_that_has_lost_its_claim() {
    let (locks, bank) = (Locks::memory(), Notify::new());
    let payment = locks.idempotent("payment").run(async |lease| {
        locks.force_release("payment").await?;
        lease.lost().await;
        bank.notified().await;
        Ok::<_, Error>(7)
    });
    let mut payment = begin(payment);
    assert!(timeout(A_WHILE, &mut payment).await.is_err());
    assert!(timeout(A_WHILE, locks.shutdown()).await.is_err());
    bank.notify_one();
    _ = in_time(payment).await;
    in_time(locks.shutdown_within(Duration::MAX)).await;
}
