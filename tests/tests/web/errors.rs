//! Real errors of every kind, and what a client should see of each in either framework.

use std::time::Duration;

use fnlock::{Error, ErrorKind, Locks};

/// Part of every key and URL here. No response may show it.
const SECRET: &str = "s3cret";

/// What a client received.
#[derive(Debug)]
pub struct Seen {
    pub status: u16,
    pub retry_after: Option<String>,
    /// The headers and the body.
    pub text: String,
}

pub async fn check_every_kind(respond: impl AsyncFn(Error) -> Seen) {
    let locks = Locks::memory();
    let key = |name| format!("{SECRET}:{name}");
    let once = |name: &'static str| {
        let request = locks.idempotent(key("record")).name(name);
        request.run_without_replay(|_| async { Ok::<(), Error>(()) })
    };
    once(SECRET).await.unwrap();
    let paid = || locks.idempotent(key("paid")).fingerprint(&1);
    let number = |_| async { Ok::<u8, Error>(1) };
    paid().run(number).await.unwrap();
    let _guard = locks
        .lock(key("held"))
        .ttl(Duration::from_secs(600))
        .await
        .unwrap();
    let hung = locks.lock(key("hung")).max_hold(Duration::from_secs(1));
    let down = Locks::memory();
    down.simulator().unwrap().outage(true);

    for (kind, status, error) in [
        (ErrorKind::Busy, 409, locks.lock(key("held")).await.err()),
        (
            ErrorKind::Unavailable,
            503,
            down.lock(key("any")).await.err(),
        ),
        (
            ErrorKind::Lost,
            500,
            hung.run(|_| std::future::pending::<()>()).await.err(),
        ),
        (
            ErrorKind::Config,
            500,
            Locks::builder(format!("{SECRET}://")).build().err(),
        ),
        (
            ErrorKind::InvalidKey,
            400,
            locks.lock(SECRET.repeat(1000)).await.err(),
        ),
        (
            ErrorKind::KeyInUse,
            500,
            locks.lock(key("record")).await.err(),
        ),
        (
            ErrorKind::Mismatch,
            422,
            paid().fingerprint(&2).run(number).await.err(),
        ),
        (ErrorKind::OtherHandler, 500, once("another").await.err()),
        (
            ErrorKind::Unreadable,
            500,
            paid().run(|_| async { Ok(true) }).await.err(),
        ),
        (ErrorKind::Duplicate, 409, once(SECRET).await.err()),
    ] {
        let error = error.unwrap_or_else(|| panic!("no {kind:?} error"));
        assert_eq!(error.kind(), kind);
        let seen = respond(error).await;
        assert_eq!(seen.status, status, "{kind:?}");
        assert!(!seen.text.contains(SECRET), "{seen:?}");
        let retry_after = (kind == ErrorKind::Busy).then_some("1");
        assert_eq!(seen.retry_after.as_deref(), retry_after, "{seen:?}");
    }
}
