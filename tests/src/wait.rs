//! Waiting for events, with one generous limit.

use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

/// How long a test waits for something that should happen. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(60);

const POLL: Duration = Duration::from_millis(10);

/// Polls until `probe` gives a value. `what` completes "gave up waiting until".
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(POLL);
    }
}

/// Polls until `holds` is true, blocking the thread.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Polls until `holds` is true, letting other tasks run.
pub async fn eventually_async(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(POLL).await;
    }
}

/// Awaits `future`, and panics if it hangs.
pub async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future)
        .await
        .expect("gave up waiting for a future")
}

/// Runs `future` on a new single-threaded runtime.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.expect("a runtime starts").block_on(future)
}

/// Polls `future` once, so that its call has begun, and hands it back. It must not be ready yet.
#[track_caller]
pub fn begin<F: IntoFuture>(future: F) -> Pin<Box<F::IntoFuture>> {
    let mut future = Box::pin(future.into_future());
    let poll = future
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()));
    assert!(poll.is_pending(), "the future was ready at once");
    future
}
