//! Log subscribers and resolvers that block or panic stop no renewal and no time limit.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;

use fnlock::{ErrorKind, Locks};
use fnlock_tests::{
    LONG, PATIENCE, Proxy, Role, SHORT, Server, block_on, eventually, fails_with, in_time,
};

use crate::client;

#[test]
fn a_subscriber_that_blocks_stops_neither_renewals_nor_new_calls() {
    static BLOCKED: AtomicBool = AtomicBool::new(false);
    let program = Role::new("program", |args| {
        let locks = client(&args[0]);
        // As a write to stderr does once its pipe is full.
        let writer = || {
            BLOCKED.store(true, Ordering::SeqCst);
            sleep(LONG);
            std::io::sink()
        };
        let warnings = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
        warnings.with_writer(writer).init();

        let held = locks.lock("held").ttl(SHORT).blocking().unwrap();
        let overrun = locks.lock("overrun").max_hold(SHORT / 2).blocking();
        eventually("a warning blocks", || BLOCKED.load(Ordering::SeqCst));
        sleep(2 * SHORT);
        assert!(held.is_held());
        block_on(in_time(locks.lock("later").run(|_| async {}))).unwrap();
        // Dropping it may log from this thread.
        std::mem::forget(overrun);
    });
    let server = Server::start();
    program.spawn(&[&server.url()]).finish();
}

/// Calls its function before each look-up.
struct Resolver<F>(F);

impl<F: Fn() + Send + Sync + 'static> redis::io::AsyncDNSResolver for Resolver<F> {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _host: &'b str,
        port: u16,
    ) -> redis::RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move {
            self.0();
            Ok(Box::new([SocketAddr::from(([127, 0, 0, 1], port))].into_iter()) as Box<_>)
        })
    }
}

fn resolving_with(url: String, before: impl Fn() + Send + Sync + 'static) -> Locks {
    let config = redis::AsyncConnectionConfig::new().set_dns_resolver(Resolver(before));
    Locks::builder(url)
        .connection_config(config)
        .build()
        .unwrap()
}

#[tokio::test]
async fn one_panic_in_a_resolver_costs_one_attempt() {
    static ARMED: AtomicBool = AtomicBool::new(true);
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let locks = resolving_with(proxy.url(), || {
        assert!(
            !ARMED.swap(false, Ordering::SeqCst),
            "this panic is part of the test"
        );
    });
    for _ in ["at the first connection", "at a later one"] {
        let call = locks.lock("order").wait(PATIENCE / 4).run(|_| async {});
        in_time(call).await.unwrap();
        assert!(
            !ARMED.swap(true, Ordering::SeqCst),
            "the resolver was not used"
        );
        proxy.cut();
    }
}

#[tokio::test]
async fn a_resolver_that_always_panics_gives_unavailable() {
    let server = Server::start();
    let locks = resolving_with(server.url(), || panic!("this panic is part of the test"));
    fails_with(
        in_time(locks.lock("order").into_future()).await,
        ErrorKind::Unavailable,
    );
}

#[tokio::test]
async fn a_resolver_that_blocks_does_not_stop_the_time_limit() {
    let server = Server::start();
    let locks = resolving_with(server.url(), || sleep(LONG));
    let call = tokio::time::timeout(PATIENCE / 3, locks.lock("order"));
    fails_with(call.await.expect("the call hangs"), ErrorKind::Unavailable);
}
