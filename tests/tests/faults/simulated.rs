//! Simulated time that passes while a call is under way.

use std::time::Duration;

use fnlock::Locks;

#[tokio::test]
async fn a_release_that_is_under_way_while_time_passes_is_not_a_loss() {
    let locks = Locks::memory();
    let simulator = locks.simulator().unwrap();
    let mut lost = 0;
    for _ in 0..200 {
        let guard = locks.lock("order").await.unwrap();
        let mut release = Box::pin(guard.release());
        let first = std::future::poll_fn(|cx| std::task::Poll::Ready(release.as_mut().poll(cx)));
        if first.await.is_pending() {
            simulator.advance(Duration::from_secs(3600));
            lost += usize::from(release.await.is_err());
        }
    }
    assert_eq!(lost, 0);
}
