//! One small service, built on each framework and served on a thread of the test.
//!
//! `/a/…` and `/b/…` are under the `IdempotencyLayer`, `/deep` calls a locked function under the
//! `DetachLayer`, and `/locked` is a locked handler. All of them do [`Shop::work`].

mod actix;
mod axum;

use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use ::axum::body::Bytes;
use fnlock::web::IdempotencyLayer;
use fnlock::{Locks, distributed_lock};
use fnlock_tests::PATIENCE;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::{Semaphore, oneshot};

use crate::client::{Call, Request};

#[derive(Clone, Copy, Debug)]
pub enum Framework {
    Axum,
    Actix,
}

/// Makes two tests of each function that takes a [`Framework`].
macro_rules! on_both_frameworks {
    ($($test:ident,)*) => {
        mod axum {
            $(#[test] fn $test() { super::$test(super::Framework::Axum) })*
        }
        mod actix {
            $(#[test] fn $test() { super::$test(super::Framework::Actix) })*
        }
    };
}
pub(crate) use on_both_frameworks;

/// The one setting of the `IdempotencyLayer` that a test changes.
#[derive(Clone, Copy)]
pub enum Setting {
    Defaults,
    RequireKey,
    MaxBodySize(usize),
    KeepIf(fn(u16) -> bool),
    Window(Duration),
    Ttl(Duration),
    MaxHold(Duration),
}

impl Setting {
    fn apply<R>(self, layer: IdempotencyLayer<R>) -> IdempotencyLayer<R> {
        match self {
            Self::Defaults => layer,
            Self::RequireKey => layer.require_key(),
            Self::MaxBodySize(bytes) => layer.max_body_size(bytes),
            Self::KeepIf(keeps) => layer.keep_if(keeps),
            Self::Window(window) => layer.window(window),
            Self::Ttl(ttl) => layer.ttl(ttl),
            Self::MaxHold(max_hold) => layer.max_hold(max_hold),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Event {
    /// A handler waits for [`Site::let_go`].
    Holding,
    /// The framework has dropped a request's future before its end.
    Dropped,
}

struct Shop {
    locks: Locks,
    runs: AtomicUsize,
    ended: AtomicUsize,
    gate: Arc<Semaphore>,
    events: mpsc::Sender<Event>,
}

struct Output {
    status: u16,
    headers: Vec<(&'static str, &'static str)>,
    body: OutputBody,
}

enum OutputBody {
    Whole(Bytes),
    Stream(BoxStream<'static, io::Result<Bytes>>),
}

impl Shop {
    /// Answers with the run's number and the request's body. `plan` is the `Plan` header, which is
    /// no part of what makes two requests the same.
    async fn work(&self, plan: &str, body: &[u8]) -> Output {
        let run = self.runs.fetch_add(1, Ordering::SeqCst) + 1;
        let body = Bytes::from([format!("run {run}:").as_bytes(), body].concat());
        if plan == "hold" {
            _ = self.events.send(Event::Holding);
            self.gate.acquire().await.unwrap().forget();
        }
        self.ended.fetch_add(1, Ordering::SeqCst);
        let mut headers = vec![
            ("link", "</receipt>"),
            ("link", "</refund>"),
            ("set-cookie", "session=1"),
            ("keep-alive", "timeout=5"),
            ("connection", "close, X-Hop"),
            ("x-hop", "1"),
        ];
        let chunks = stream::iter(
            body.chunks(100)
                .map(Bytes::copy_from_slice)
                .collect::<Vec<_>>(),
        );
        let body = match plan {
            "panic" => panic!("the handler fails after its effect"),
            "stream" => OutputBody::Stream(chunks.map(Ok).boxed()),
            "break off" => {
                let error = stream::iter([Err(io::Error::other("the source is gone"))]);
                OutputBody::Stream(chunks.map(Ok).chain(error).boxed())
            }
            "events" => {
                headers.push(("content-type", "text/event-stream"));
                let last = stream::once(self.gate.clone().acquire_owned()).map(|_| "end".into());
                OutputBody::Stream(chunks.chain(last).map(Ok).boxed())
            }
            _ => OutputBody::Whole(body),
        };
        Output {
            status: plan.parse().unwrap_or(201),
            headers,
            body,
        }
    }

    #[distributed_lock(key = "refund", locks = self.locks)]
    async fn refund(&self, plan: &str) -> Result<Output, fnlock::Error> {
        Ok(self.work(plan, b"").await)
    }

    /// Tells the test if `request` is dropped before its end.
    fn watch<F: Future>(&self, request: F) -> impl Future<Output = F::Output> + use<F> {
        struct Watch(Option<mpsc::Sender<Event>>);

        impl Drop for Watch {
            fn drop(&mut self) {
                _ = self.0.take().map(|events| events.send(Event::Dropped));
            }
        }

        let watch = Watch(Some(self.events.clone()));
        async move {
            let mut watch = watch;
            let response = request.await;
            watch.0 = None;
            response
        }
    }
}

pub struct Site {
    address: String,
    shop: Arc<Shop>,
    events: mpsc::Receiver<Event>,
    stop: Option<oneshot::Sender<()>>,
    server: thread::JoinHandle<()>,
}

impl Site {
    pub fn start(framework: Framework) -> Self {
        Self::with(framework, Locks::memory(), Setting::Defaults)
    }

    pub fn with(framework: Framework, locks: Locks, setting: Setting) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let ((sender, events), (stop, stopped)) = (mpsc::channel(), oneshot::channel());
        let shop = Arc::new(Shop {
            locks,
            runs: AtomicUsize::new(0),
            ended: AtomicUsize::new(0),
            gate: Arc::new(Semaphore::new(0)),
            events: sender,
        });
        let served = shop.clone();
        let server = thread::spawn(move || match framework {
            Framework::Axum => axum::serve(listener, served, setting, stopped),
            Framework::Actix => actix::serve(listener, served, setting, stopped),
        });
        Self {
            address,
            shop,
            events,
            stop: Some(stop),
            server,
        }
    }

    pub fn request(&self, line: &str) -> Request {
        Request::new(&self.address, line)
    }

    pub fn locks(&self) -> &Locks {
        &self.shop.locks
    }

    /// How many handlers have started.
    pub fn runs(&self) -> usize {
        self.shop.runs.load(Ordering::SeqCst)
    }

    /// Sends `request`, and returns once its handler is half-way.
    pub fn hold(&self, request: &Request) -> Call {
        let call = request.clone().header("Plan", "hold").send();
        assert_eq!(self.events.recv_timeout(PATIENCE), Ok(Event::Holding));
        call
    }

    /// Returns once the framework has dropped the request.
    pub fn hang_up(&self, call: Call) {
        call.hang_up();
        assert_eq!(self.events.recv_timeout(PATIENCE), Ok(Event::Dropped));
    }

    pub fn let_go(&self) {
        self.shop.gate.add_permits(1);
    }

    /// Begins the shutdown that the manual gives for the framework.
    pub fn stop(&mut self) {
        self.stop = None;
    }

    pub fn has_stopped(&self) -> bool {
        self.server.is_finished()
    }

    /// Waits until the server and its runtime are gone. Says how many handlers ran to their end.
    pub fn join(self) -> usize {
        self.server.join().unwrap();
        self.shop.ended.load(Ordering::SeqCst)
    }
}
