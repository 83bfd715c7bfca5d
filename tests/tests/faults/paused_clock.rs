//! The memory store on tokio's paused clock, where a wait for another thread makes time jump.

use std::time::Duration;

use fnlock::{Error, Locks};
use tokio::time::{Instant, sleep, timeout};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test(start_paused = true)]
async fn an_uncontended_call_takes_no_virtual_time() {
    let (locks, started) = (Locks::memory(), Instant::now());
    for event in 0..200 {
        let calls = async {
            locks.lock("order").run(|_| async {}).await?;
            let guard = locks.lock_all(["order", "stock"]).await?;
            guard.fence().await?;
            guard.release().await?;
            let record = locks.idempotent(format!("event:{}", event / 2));
            record.run(|_| async { Ok::<_, Error>(()) }).await
        };
        timeout(HOUR, calls).await.unwrap().unwrap();
    }
    assert_eq!(started.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_local_waiter_is_served_as_the_holder_releases() {
    const BODY: Duration = Duration::from_secs(5);
    let locks = Locks::memory();
    for _ in 0..50 {
        let started = Instant::now();
        let call = || locks.lock("order").wait(HOUR).run(|_| sleep(BODY));
        let results = timeout(HOUR, async { tokio::try_join!(call(), call(), call()) });
        results.await.unwrap().unwrap();
        assert_eq!(started.elapsed(), 3 * BODY);
    }
}
