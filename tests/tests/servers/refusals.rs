//! A server's refusal is taken for what it is, and for no longer than it lasts.

use std::time::{Duration, Instant};

use fnlock::{ErrorKind, Locks};
use fnlock_tests::{PATIENCE, SHORT, Sentinel, Server, eventually_async, in_time};

use crate::support::{assert_kind, client, cycle, refusal};

fn client_as_app(server: &Server) -> Locks {
    client(server.url().replace("://", "://app:secret@"))
}

#[tokio::test]
async fn a_server_with_too_many_clients_is_unavailable_and_not_a_wrong_password() {
    let server = Server::builder().password("secret").start();
    let mut admin = server.connection();
    let mut allow_clients = |count: u32| {
        let mut set = redis::cmd("CONFIG");
        set.arg("SET").arg("maxclients").arg(count);
        set.exec(&mut admin).unwrap();
    };
    allow_clients(1);
    let locks = client(server.url().replace("://", "://:secret@"));
    assert_kind(&refusal(&locks, "order").await, ErrorKind::Unavailable);

    allow_clients(100);
    cycle(&locks, "order").await;
}

#[tokio::test]
async fn a_renewal_that_may_not_read_the_key_leaves_the_lease_to_run_to_its_deadline() {
    let user = "user app on >secret ~* &* +@all -getrange";
    let server = Server::builder().config(user).start();
    let (locks, ttl) = (client_as_app(&server), 2 * SHORT);
    let before_grant = Instant::now();
    let guard = locks.lock("order").ttl(ttl).wait(PATIENCE).await.unwrap();
    in_time(guard.lost()).await;
    let held = before_grant.elapsed();
    assert!(held > ttl * 3 / 4, "{held:?}");
}

#[tokio::test]
async fn a_sentinel_password_after_the_masters_name_works_and_is_never_shown() {
    let sentinels = Server::builder().password("hunter2");
    let sentinel = Sentinel::start_with(Server::builder(), sentinels, PATIENCE);
    for (url, separator) in [
        (sentinel.bare_url(), '?'),
        (sentinel.url(), '?'),
        (sentinel.url(), '&'),
    ] {
        let url = format!("{url}{separator}sentinel_password=hunter2");
        let locks = client(&url);
        cycle(&locks, "order").await;

        let misnamed = client(url.replace(Sentinel::NAME, "unknown"));
        let error = refusal(&misnamed, "order").await;
        let shown = format!("{:?} {locks:?} {error} {error:?}", Locks::builder(&url));
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[tokio::test]
async fn replicas_confirm_again_once_wait_is_allowed_again() {
    let user = "user app on >secret ~* &* +@all";
    let servers = Server::builder().config(user).start_with_replicas(1);
    let (primary, replica) = (&servers[0], &servers[1]);
    primary.run(&["ACL", "SETUSER", "app", "-wait"]);
    let locks = client_as_app(primary);
    replica.pause();
    cycle(&locks, "order").await;

    primary.run(&["ACL", "SETUSER", "app", "+wait"]);
    eventually_async("a grant needs the frozen replica", async || {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let call = locks.lock("order").run(|_| async {}).await;
        call.is_err_and(|error| error.to_string().contains("not confirmed"))
    })
    .await;
}
