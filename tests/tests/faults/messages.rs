//! An error's advice fits its cause.

use std::time::Duration;

use fnlock::ErrorKind;
use fnlock_tests::{Server, fails_with};

use crate::client;

#[tokio::test]
async fn only_a_call_that_did_not_wait_is_advised_to_set_wait() {
    let server = Server::start();
    let holder = client(server.url());
    let _guard = holder.lock("order").await.unwrap();
    for locks in [client(server.url()), holder.clone()] {
        let error = fails_with(locks.lock("order").await, ErrorKind::Busy);
        assert!(error.to_string().contains("set `wait`"), "{error}");

        let call = locks.lock("order").wait(Duration::from_millis(100));
        let error = fails_with(call.await, ErrorKind::Busy);
        assert!(!error.to_string().contains("set `wait`"), "{error}");
    }
}

#[tokio::test]
async fn a_foreign_value_with_an_expiry_brings_a_hint_of_prefix() {
    let server = Server::start();
    server.run(&["SET", "order", "a cached page", "EX", "600"]);
    let locks = client(server.url());
    for wait in [Duration::ZERO, Duration::from_millis(100)] {
        let error = fails_with(locks.lock("order").wait(wait).await, ErrorKind::Busy);
        assert!(error.to_string().contains("prefix"), "{error}");
    }
}

#[tokio::test]
async fn a_foreign_value_without_an_expiry_may_be_another_librarys_lock() {
    let server = Server::start();
    server.run(&["SET", "order", "some token"]);
    let error = fails_with(
        client(server.url()).lock("order").await,
        ErrorKind::KeyInUse,
    );
    assert!(error.to_string().contains("another library"), "{error}");
}
