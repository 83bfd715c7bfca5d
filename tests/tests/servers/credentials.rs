//! Credentials that change while locks are held.

use std::pin::Pin;
use std::time::Duration;

use fnlock::Locks;
use fnlock_tests::{PATIENCE, Proxy, Server};
use futures_util::{Stream, stream};
use redis::{BasicAuth, RedisResult, StreamingCredentialsProvider};
use tokio::sync::watch;

use crate::support::{await_renewal, cycle};

/// Gives the current password, and then each new one.
struct Vault(watch::Receiver<&'static str>);

impl StreamingCredentialsProvider for Vault {
    fn subscribe(&self) -> Pin<Box<dyn Stream<Item = RedisResult<BasicAuth>> + Send>> {
        let mut passwords = self.0.clone();
        passwords.mark_changed();
        Box::pin(stream::unfold(passwords, |mut passwords| async {
            passwords.changed().await.ok()?;
            let password = passwords.borrow_and_update().to_string();
            Some((Ok(BasicAuth::new("app".into(), password)), passwords))
        }))
    }
}

#[tokio::test]
async fn a_lock_is_kept_through_a_change_of_password_and_a_reconnect() {
    let settings = Server::builder().password("for-the-test");
    let server = settings.config("user app on >first ~* &* +@all").start();
    let proxy = Proxy::start(&server);
    let (rotate, passwords) = watch::channel("first");
    let config = redis::AsyncConnectionConfig::new().set_credentials_provider(Vault(passwords));
    let locks = Locks::builder(proxy.url()).connection_config(config);
    let locks = locks.connect().await.unwrap();
    let request = locks.lock("held").ttl(Duration::from_secs(3));
    let guard = request.wait(PATIENCE).await.unwrap();

    server.run(&["ACL", "SETUSER", "app", ">second"]);
    rotate.send("second").unwrap();
    await_renewal(&server, "held");
    server.run(&["ACL", "SETUSER", "app", "<first"]);
    proxy.cut();

    await_renewal(&server, "held");
    cycle(&locks, "next").await;
    guard.release().await.unwrap();
}
