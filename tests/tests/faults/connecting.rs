//! URLs, credentials, and the errors for wrong ones.

use std::error::Error as _;
use std::time::Duration;

use fnlock::{Error, ErrorKind, Locks};
use fnlock_tests::{NO_GRACE, Server, fails_with};

use crate::client;

/// Takes `order` through `url`, and gives the keys that database `db` had meanwhile.
async fn keys_while_locked(server: &Server, url: &str, db: u8) -> Vec<String> {
    let locks = Locks::builder(url)
        .restart_grace(Duration::ZERO)
        .timeout(fnlock_tests::PATIENCE)
        .build();
    let keys = locks
        .unwrap_or_else(|error| panic!("{url:?}: {error}"))
        .lock("order")
        .run(async |_| {
            let mut list = redis::pipe();
            list.cmd("SELECT").arg(db).ignore().keys("*");
            list.query::<(Vec<String>,)>(&mut server.connection())
                .unwrap()
                .0
        });
    keys.await
        .unwrap_or_else(|error| panic!("{url:?}: {error}"))
}

/// Everything that a log line could show of an error.
fn all_text(error: &Error) -> String {
    let sources = std::iter::successors(error.source(), |&source| source.source());
    sources.fold(format!("{error} {error:?} {error:#?}"), |text, source| {
        format!("{text} {source} {source:?}")
    })
}

#[tokio::test]
async fn passwords_users_databases_and_unix_sockets_work() {
    let server = Server::builder()
        .password("p@ss:w/rd#")
        .config("user app on >secret ~* &* +@all")
        .start();
    let (address, socket) = (server.address(), server.socket());
    let socket = socket.display();
    for (url, db) in [
        (format!("redis://:p%40ss%3Aw%2Frd%23@{address}"), 0),
        (format!("redis://default:p%40ss%3Aw%2Frd%23@{address}/3"), 3),
        (format!("redis://app:secret@{address}/15"), 15),
        (
            format!("redis://{address}/4?db=4&username=app&password=secret"),
            4,
        ),
        (format!("unix://app:secret@{socket}?db=1"), 1),
        (format!("unix://{socket}?user=app&pass=secret"), 0),
        (
            format!("redis+unix://{socket}?db=2&user=app&pass=secret"),
            2,
        ),
    ] {
        assert_eq!(
            keys_while_locked(&server, &url, db).await,
            ["order"],
            "{url}"
        );
    }
}

#[tokio::test]
async fn urls_work_as_people_type_them() {
    let server = Server::start();
    let address = server.address();
    for url in [
        format!("redis://{address}/"),
        format!("redis://{address}/0"),
        format!("valkey://{address}"),
        format!("REDIS://{address}"),
        format!("redis://localhost:{}", server.port()),
        format!("redis://{address}?protocol=resp3"),
        format!("redis://{address}?protocol=resp2"),
        format!("redis://{address}?option_of_another_program=1"),
        format!("  redis://{address}\n"),
        format!("\"redis://{address}\""),
        address.clone(),
    ] {
        assert_eq!(
            keys_while_locked(&server, &url, 0).await,
            ["order"],
            "{url}"
        );
    }
    let with_options = format!("redis://{address}/1?prefix=shop:&timeout=5s&allow_eviction=true");
    assert_eq!(
        keys_while_locked(&server, &with_options, 1).await,
        ["shop:order"]
    );
}

#[tokio::test]
async fn a_url_that_asks_for_tls_in_its_query_never_connects_in_plain_text() {
    let server = Server::start();
    for option in ["ssl=true", "tls=1"] {
        let builder = Locks::builder(format!("{}&{option}", server.url()));
        let outcome = builder.timeout(Duration::from_millis(300)).connect().await;
        assert!(outcome.is_err(), "{option}");
    }
}

#[test]
fn a_bad_url_is_a_config_error_that_names_the_fault() {
    for (url, named) in [
        ("", "URL"),
        ("http://127.0.0.1:1", "redis://"),
        ("redis://127.0.0.1:port", "port"),
        ("redis://127.0.0.1:1/zero", "database must be a number"),
        ("redis://127.0.0.1:1?timeout=soon", "timeout"),
        ("redis://127.0.0.1:1?restart_grace=-1s", "restart_grace"),
        ("redis://127.0.0.1:1?replicas=many", "replicas"),
        ("redis://127.0.0.1:1?db=3", "`/3`"),
        ("redis://127.0.0.1:1?restart_grace=5M", "minutes"),
        ("redis://127.0.0.1:1?restart-grace=5s", "`restart_grace`"),
    ] {
        let error = fails_with(Locks::builder(url).build(), ErrorKind::Config);
        assert!(error.to_string().contains(named), "{url:?}: {error}");
    }
}

#[tokio::test]
async fn a_stopped_server_a_wrong_password_and_a_held_key_are_three_kinds_of_error() {
    let server = Server::builder().password("right").start();
    let url = |password: &str| format!("redis://:{password}@{}{NO_GRACE}", server.address());
    let _held = client(url("right")).lock("order").await.unwrap();
    fails_with(client(url("right")).lock("order").await, ErrorKind::Busy);

    for url in [url("wrong"), server.url()] {
        let builder = || Locks::builder(&url).timeout(fnlock_tests::PATIENCE);
        let error = fails_with(builder().connect().await, ErrorKind::Config);
        assert!(error.to_string().contains("password"), "{error}");
        // Waiting does not mend a password.
        let waiting = builder().build().unwrap().lock("order").wait(Duration::MAX);
        fails_with(
            fnlock_tests::in_time(waiting.into_future()).await,
            ErrorKind::Config,
        );
    }

    server.stop();
    let error = fails_with(Locks::connect(url("right")).await, ErrorKind::Unavailable);
    assert!(error.to_string().contains(&server.address()), "{error}");
}

#[tokio::test]
async fn a_password_in_the_place_of_the_user_is_shown_where_it_goes() {
    let server = Server::builder().password("hunter2").start();
    let url = format!("redis://hunter2@{}", server.address());
    let builder = Locks::builder(url).timeout(fnlock_tests::PATIENCE);
    let shown = all_text(&fails_with(builder.connect().await, ErrorKind::Config));
    assert!(shown.contains("redis://:password@host"), "{shown}");
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[tokio::test]
async fn a_denied_command_key_or_database_is_a_config_error() {
    let server = Server::builder()
        .config("user reader on >secret ~* &* +@all -@write")
        .config("user tenant on >secret ~tenant:* &* +@all")
        .start();
    for (user, db) in [("reader", 0), ("tenant", 0), ("tenant", 99)] {
        let url = format!("redis://{user}:secret@{}/{db}{NO_GRACE}", server.address());
        let locks = Locks::builder(url)
            .timeout(fnlock_tests::PATIENCE)
            .build()
            .unwrap();
        fails_with(locks.lock("order").await, ErrorKind::Config);
    }
}

#[tokio::test]
async fn no_error_or_debug_output_shows_a_password() {
    let (server, stopped) = (Server::builder().password("right").start(), Server::start());
    stopped.stop();
    let (up, down) = (server.address(), stopped.address());
    for url in [
        format!("redis://:hunter2@{up}"),
        format!("redis://app:hunter2@{down}"),
        format!("redis://:hunter2@{up}/zero"),
        format!("redis://:hunter2@{up}?timeout=soon"),
        format!("redis://:hunter2@{up}?password=hunter2"),
        format!("redis://:hunter2@{up}:port"),
        format!("redis://:a/hunter2@{up}"),
        format!("redis://:a?hunter2@{up}"),
        format!("redis://:a#hunter2@{up}"),
        format!("redis://:a@hunter2@{up}"),
        format!("http://:hunter2@{up}"),
        format!(":hunter2@{up}"),
        format!("unix://{}?pass=hunter2", server.socket().display()),
        format!("redis-cluster://:hunter2@{up},{down}"),
        format!("redis-sentinel://:hunter2@{up},{down}/0?sentinel_password=hunter2#main"),
        format!("redis-sentinel://:hunter2@{up}"),
    ] {
        let builder = Locks::builder(&url).timeout(Duration::from_millis(300));
        let mut shown = format!("{builder:?}");
        let error = match builder.build() {
            Ok(locks) => {
                let request = locks.lock("order");
                shown += &format!("{locks:?} {request:?}");
                request.await.unwrap_err()
            }
            Err(error) => error,
        };
        shown += &all_text(&error);
        assert!(!shown.contains("hunter2"), "{url}: {shown}");
    }
}
