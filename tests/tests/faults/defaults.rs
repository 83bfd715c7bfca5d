//! Which `Locks` an attribute uses. Each case is a process, since the default is one a process.

use fnlock::{Error, ErrorKind, Locks, distributed_lock};
use fnlock_tests::{Role, Server, block_on, fails_with};

use crate::client;

/// Gives the keys that the server has during the call; their prefix tells which `Locks` took them.
#[distributed_lock(key = "order", wait = "1m")]
fn keys_in_use(server_url: &str) -> Result<String, Error> {
    let mut redis = redis::Client::open(server_url)
        .unwrap()
        .get_connection()
        .unwrap();
    Ok(redis::cmd("KEYS")
        .arg("*")
        .query::<Vec<String>>(&mut redis)
        .unwrap()
        .join(" "))
}

fn prefixed(url: &str, prefix: &str) -> String {
    format!("{url}&prefix={prefix}:")
}

#[test]
fn the_option_beats_the_scope_which_beats_the_installed_default_which_beats_the_environment() {
    #[distributed_lock(key = "order", locks = locks)]
    async fn with_option(locks: &Locks) -> Result<usize, Error> {
        Ok(locks.list("order").await?.len())
    }

    let program = Role::new("program", |args| {
        let url = &args[0];
        client(prefixed(url, "installed")).install().unwrap();
        let scoped = client(prefixed(url, "scoped"));
        assert_eq!(
            block_on(scoped.scope(with_option(&client(prefixed(url, "option"))))).unwrap(),
            1
        );
        assert_eq!(
            block_on(scoped.scope(async { keys_in_use(url) })).unwrap(),
            "scoped:order"
        );
        assert_eq!(
            scoped.scope_blocking(|| keys_in_use(url)).unwrap(),
            "scoped:order"
        );
        assert_eq!(keys_in_use(url).unwrap(), "installed:order");
        fails_with(scoped.install(), ErrorKind::Config);
    });
    let server = Server::start();
    program
        .spawn_with_env(
            &[&server.url()],
            &[("FNLOCK_URL", &prefixed(&server.url(), "env"))],
        )
        .finish();
}

#[test]
fn fnlock_url_beats_redis_url_and_without_either_the_error_says_how_to_set_one() {
    let program = Role::new("program", |args| match keys_in_use(&args[0]) {
        Ok(keys) => println!("{keys}"),
        Err(error) => println!("{:?}: {error}", error.kind()),
    });
    let server = Server::start();
    let url = server.url();
    let run = |env: &[(&str, &str)]| program.spawn_with_env(&[&url], env).finish().join(" ");
    let (own, common) = (prefixed(&url, "own"), prefixed(&url, "common"));

    assert_eq!(
        run(&[("FNLOCK_URL", &own), ("REDIS_URL", &common)]),
        "own:order"
    );
    assert_eq!(run(&[("REDIS_URL", &common)]), "common:order");
    assert_eq!(
        run(&[("FNLOCK_URL", ""), ("REDIS_URL", &common)]),
        "common:order"
    );

    let bad = run(&[("FNLOCK_URL", "http://127.0.0.1:1"), ("REDIS_URL", &common)]);
    assert!(
        bad.starts_with("Config") && bad.contains("FNLOCK_URL"),
        "{bad}"
    );
    let unset = run(&[]);
    assert!(
        ["Config", "FNLOCK_URL", "REDIS_URL", "install"]
            .iter()
            .all(|word| unset.contains(word)),
        "{unset}"
    );
}

#[test]
fn the_default_outlives_the_runtime_that_first_used_it() {
    #[distributed_lock(key = "order", wait = "1m")]
    async fn pay() -> Result<(), Error> {
        tokio::task::yield_now().await;
        Ok(())
    }

    // As `#[tokio::test]`s do: a runtime each, one after another and side by side.
    let program = Role::new("program", |_| {
        block_on(pay()).unwrap();
        let tests = [(); 4].map(|()| std::thread::spawn(|| block_on(pay())));
        println!(
            "{}",
            tests
                .into_iter()
                .filter_map(|test| test.join().unwrap().ok())
                .count()
        );
    });
    let server = Server::start();
    assert_eq!(
        program
            .spawn_with_env(&[], &[("REDIS_URL", &server.url())])
            .finish(),
        ["4"]
    );
}
