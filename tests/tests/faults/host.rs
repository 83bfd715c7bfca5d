//! Mistakes in the program around fnlock do not break its later calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};

use fnlock::{ErrorKind, Locks};
use fnlock_tests::{
    LONG, PATIENCE, Proxy, Role, SHORT, Server, begin, block_on, eventually, fails_with, in_time,
};

use crate::client;

/// Panics when it is called on one of fnlock's threads, and remembers that it has.
#[derive(Default)]
struct Tripwire(AtomicBool);

impl Tripwire {
    fn touch(&self) {
        if std::thread::current()
            .name()
            .is_some_and(|name| name.starts_with("fnlock"))
        {
            self.0.store(true, Ordering::SeqCst);
            panic!("this panic is part of the test");
        }
    }

    fn wait(&self) {
        eventually("fnlock's thread panics", || self.0.load(Ordering::SeqCst));
    }

    /// Becomes the process's subscriber, touched by every warning.
    fn subscribe() -> Arc<Self> {
        let tripwire = Arc::<Self>::default();
        let in_writer = tripwire.clone();
        let warnings = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
        let writer = move || {
            in_writer.touch();
            std::io::sink()
        };
        warnings.with_writer(writer).init();
        tripwire
    }
}

impl Wake for Tripwire {
    fn wake(self: Arc<Self>) {
        self.touch();
    }
}

async fn assert_works(locks: &Locks) {
    let call = locks.lock("later").wait(PATIENCE / 3).run(|_| async {});
    in_time(call).await.unwrap();
}

#[tokio::test]
async fn a_waker_that_panics_does_not_hang_later_calls() {
    let server = Server::start();
    let (locks, tripwire) = (client(server.url()), Arc::<Tripwire>::default());
    let guard = client(server.url()).lock("order").await.unwrap();
    let mut call = begin(locks.lock("order").wait(LONG));
    let waker = Waker::from(tripwire.clone());
    let poll = call.as_mut().poll(&mut Context::from_waker(&waker));
    assert!(poll.is_pending());
    guard.release().await.unwrap();
    tripwire.wait();
    assert_works(&locks).await;
}

#[test]
fn a_subscriber_that_panics_at_a_lost_lock_does_not_hang_later_calls() {
    let program = Role::new("program", |args| {
        let (tripwire, locks) = (Tripwire::subscribe(), client(&args[0]));
        let _guard = locks.lock("order").max_hold(SHORT).blocking().unwrap();
        tripwire.wait();
        block_on(assert_works(&locks));
    });
    let server = Server::start();
    program.spawn(&[&server.url()]).finish();
}

#[test]
fn a_subscriber_that_panics_at_a_lost_connection_does_not_stop_the_reconnect() {
    let program = Role::new("program", |_| {
        let server = Server::start();
        let proxy = Proxy::start(&server);
        let (tripwire, locks) = (Tripwire::subscribe(), client(proxy.url()));
        let _guard = locks.lock("order").ttl(LONG).blocking().unwrap();
        proxy.cut();
        tripwire.wait();
        block_on(assert_works(&locks));
    });
    program.spawn(&[]).finish();
}

#[test]
fn installing_once_the_environments_default_is_in_use_is_an_error() {
    let program = Role::new("program", |_| {
        let _guard = Locks::current().unwrap().lock("order").blocking().unwrap();
        fails_with(Locks::memory().install(), ErrorKind::Config);
        let in_use = Locks::current().unwrap();
        fails_with(in_use.lock("order").blocking(), ErrorKind::Busy);
        in_use.install().unwrap();
    });
    program
        .spawn_with_env(&[], &[("FNLOCK_URL", "memory://")])
        .finish();
}
