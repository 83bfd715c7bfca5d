//! Which calls outlive a caller that drops them, and what they take along.
#![deny(warnings, unused, clippy::pedantic)]

use std::rc::Rc;
use std::sync::Arc;

use actix_web::rt::System;
use actix_web::web::Data;
use actix_web::{HttpResponse, Responder};
use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use fnlock::{Error, ErrorKind, Locks, Status, distributed_lock, idempotent};
use fnlock_tests::{PATIENCE, begin, in_time, until_waiters};
use futures_util::FutureExt;
use tokio::sync::Notify;
use tracing::{Instrument, Span};

/// A body's slow step.
#[derive(Default)]
struct Step {
    started: Notify,
    go_on: Notify,
    ended: Notify,
}

thread_local! {
    static STEP: Arc<Step> = Arc::default();
}

async fn step() {
    let step = STEP.with(Arc::clone);
    step.started.notify_one();
    step.go_on.notified().await;
    step.ended.notify_one();
}

/// Drops `call` at its [`step`], and says whether it went on from there under its lock.
async fn outlives_its_caller(locks: &Locks, call: impl Future) -> bool {
    let step = STEP.with(Arc::clone);
    tokio::select! {
        _ = locks.scope(call) => panic!("the body did not reach its step"),
        () = step.started.notified() => {}
    }
    let is_held = matches!(locks.inspect("k").await.unwrap(), Status::Held { .. });
    step.go_on.notify_waiters();
    in_time(locks.shutdown()).await;
    let has_ended = step.ended.notified().now_or_never().is_some();
    assert!(is_held || !has_ended, "it ran on without its lock");
    has_ended
}

async fn detaches(call: impl Future) -> bool {
    outlives_its_caller(&Locks::memory(), call).await
}

/// Defines a locked function with these options and signature, and calls [`detaches`] on it.
macro_rules! detaches {
    ($([$($option:tt)*])? ($($name:ident: $type:ty = $argument:expr),*) -> $output:ty $body:block) => {{
        #[distributed_lock(key = "k", $($($option)*)?)]
        async fn function($($name: $type),*) -> $output {
            step().await;
            $body
        }
        detaches(function($($argument),*)).await
    }};
}

struct AppError;

impl From<Error> for AppError {
    fn from(_: Error) -> Self {
        Self
    }
}

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        StatusCode::CONFLICT.into_response()
    }
}

type AppResult<T> = Result<T, AppError>;

#[tokio::test]
async fn a_function_that_returns_a_response_or_takes_an_extractor_detaches() {
    assert!(detaches!(() -> StatusCode { StatusCode::OK }));
    assert!(detaches!(() -> impl IntoResponse { "ok" }));
    assert!(detaches!(() -> Result<impl IntoResponse, Error> { Ok("ok") }));
    assert!(detaches!(() -> Result<Json<u8>, Error> { Ok(Json(1)) }));
    assert!(detaches!((id: u64 = 1) -> AppResult<String> { Ok(id.to_string()) }));
    assert!(detaches!((name: &'static str = "a") -> AppResult<&'static str> { Ok(name) }));
    assert!(detaches!([lease = lease] () -> AppResult<String> { Ok(lease.key().into()) }));
    assert!(detaches!((id: Path<u8> = Path(1)) -> anyhow::Result<u8> { Ok(*id) }));
    assert!(detaches!((id: State<u8> = State(1)) -> Result<u8, Error> { Ok(*id) }));
    assert!(detaches!((id: Json<u8> = Json(1)) -> Result<u8, Error> { Ok(*id) }));
    assert!(detaches!((_all: HeaderMap = HeaderMap::new()) -> Result<(), Error> { Ok(()) }));
}

#[tokio::test]
async fn any_other_function_is_cancelled_unless_it_asks() {
    assert!(!detaches!(() -> Result<(), Error> { Ok(()) }));
    assert!(!detaches!((id: String = "a".into()) -> Result<String, Error> { Ok(id) }));
    assert!(!detaches!((id: u64 = 1) -> anyhow::Result<u64> { Ok(id) }));
    assert!(!detaches!([or_else = drop] () -> () {}));
    assert!(!detaches!([detach = false] () -> StatusCode { StatusCode::OK }));
    assert!(detaches!([detach] (id: u64 = 1) -> anyhow::Result<u64> { Ok(id) }));
}

#[test]
fn an_actix_handler_detaches_though_it_is_not_send() {
    System::new().block_on(async {
        assert!(detaches!(() -> HttpResponse { HttpResponse::Ok().finish() }));
        assert!(detaches!((id: Rc<u8> = Rc::new(1)) -> impl Responder { id.to_string() }));
        assert!(detaches!([detach] (id: Rc<u8> = Rc::new(1)) -> Result<u8, Error> { Ok(*id) }));
        assert!(detaches!((id: Data<u8> = Data::new(1)) -> Result<u8, Error> { Ok(**id) }));
    });
}

#[test]
fn on_actix_a_dropped_call_that_is_send_can_still_start_local_tasks() {
    #[distributed_lock(key = "k", detach)]
    async fn audit(done: tokio::sync::oneshot::Sender<()>) -> Result<(), Error> {
        step().await;
        actix_web::rt::spawn(async { done.send(()) });
        Ok(())
    }

    System::new().block_on(async {
        let (done, audited) = tokio::sync::oneshot::channel();
        assert!(detaches(audit(done)).await);
        audited.await.unwrap();
    });
}

struct Api<T>(T);

impl Api<u8> {
    #[distributed_lock(key = "k")]
    async fn handler(State(api): State<Arc<Self>>) -> impl IntoResponse {
        step().await;
        api.0.to_string()
    }

    #[distributed_lock(key = "k", detach)]
    async fn shared(self: Arc<Self>) -> Result<u8, Error> {
        step().await;
        Ok(self.0)
    }
}

#[distributed_lock(key = "k")]
async fn generic<T: ToString + Send + 'static>(State(id): State<T>) -> impl IntoResponse {
    step().await;
    id.to_string()
}

#[tokio::test]
async fn associated_and_generic_functions_detach() {
    assert!(detaches(Api::handler(State(Arc::new(Api(1))))).await);
    assert!(detaches(Arc::new(Api(1)).shared()).await);
    assert!(detaches(generic(State(1))).await);
}

impl<T: ToString> Api<T> {
    #[distributed_lock(key = "k")]
    async fn method(&self) -> AppResult<String> {
        Ok(self.0.to_string())
    }

    #[distributed_lock(key = "k")]
    async fn of_a_generic_type(State(id): State<T>) -> AppResult<String> {
        Ok(id.to_string())
    }

    #[distributed_lock(key = "k")]
    async fn of_itself(State(api): State<Self>) -> AppResult<String> {
        Ok(api.0.to_string())
    }
}

impl<Store: ToString> Api<Store> {
    #[distributed_lock(key = "k")]
    async fn of_a_generic_type_with_a_name(store: Store) -> AppResult<String> {
        Ok(store.to_string())
    }
}

#[distributed_lock(key = "k")]
async fn borrowing(State(name): State<&str>) -> AppResult<String> {
    Ok(name.into())
}

#[distributed_lock(key = "k")]
async fn unbounded<T: ToString>(State(id): State<T>, unit: impl ToString) -> AppResult<String> {
    Ok(id.to_string() + &unit.to_string())
}

#[distributed_lock(key = "k")]
async fn not_send(Path(id): Path<u8>) -> AppResult<String> {
    let id = Rc::new((id, StatusCode::OK));
    tokio::task::yield_now().await;
    Ok(id.0.to_string())
}

#[distributed_lock(key = "k:<depth>")]
async fn recursive(Path(depth): Path<u8>) -> AppResult<String> {
    match depth {
        0 => Ok("1".into()),
        _ => Box::pin(recursive(Path(depth - 1))).await,
    }
}

#[tokio::test]
async fn a_handler_that_could_not_be_spawned_still_compiles_and_runs() {
    let name = String::from("1");
    let calls = async {
        [
            Api(&name).method().await,
            Api::of_a_generic_type(State(&name)).await,
            Api::of_itself(State(Api(&name))).await,
            Api::of_a_generic_type_with_a_name(&name).await,
            borrowing(State(&name)).await,
            unbounded(State(&name), "").await,
            not_send(Path(1)).await,
            recursive(Path(2)).await,
        ]
    };
    for answer in Locks::memory().scope(calls).await {
        assert_eq!(answer.ok().as_ref(), Some(&name));
    }
}

#[tokio::test]
async fn a_detached_run_is_recorded() {
    #[idempotent(key = "k", detach, record_err = |_| cents > 100)]
    async fn pay(cents: u64) -> Result<u64, Declined> {
        step().await;
        Ok(cents)
    }

    #[derive(serde::Serialize, serde::Deserialize)]
    struct Declined;

    impl From<Error> for Declined {
        fn from(_: Error) -> Self {
            Self
        }
    }

    let locks = Locks::memory();
    assert!(outlives_its_caller(&locks, pay(1)).await);
    assert_eq!(in_time(locks.scope(pay(2))).await.ok(), Some(1));
}

#[tokio::test]
async fn a_call_that_still_waits_for_its_key_is_cancelled() {
    #[distributed_lock(key = "k", detach, wait = "forever")]
    async fn waiter() -> Result<(), Error> {
        std::future::pending().await
    }

    let locks = Locks::memory();
    let guard = locks.lock("k").await.unwrap();
    let call = begin(locks.scope(waiter()));
    until_waiters(&locks, "k", 1).await;
    drop(call);
    guard.release().await.unwrap();
    locks
        .lock("k")
        .wait(PATIENCE)
        .run(|_| async {})
        .await
        .unwrap();
}

tokio::task_local! {
    static REQUEST_ID: u8;
}

#[tokio::test]
async fn a_call_that_is_not_dropped_stays_in_its_task() {
    #[distributed_lock(key = "k", detach)]
    async fn request_id() -> Result<u8, Error> {
        tokio::task::yield_now().await;
        assert_eq!(
            tokio::runtime::Handle::current()
                .metrics()
                .num_alive_tasks(),
            0
        );
        Ok(REQUEST_ID.get())
    }

    let call = REQUEST_ID.scope(7, Locks::memory().scope(request_id()));
    assert_eq!(call.await.unwrap(), 7);
}

#[tokio::test]
async fn a_dropped_call_keeps_its_span_and_scope() {
    #[distributed_lock(key = "k", detach)]
    async fn outer(
        seen: std::sync::mpsc::Sender<(Span, Result<(), ErrorKind>)>,
    ) -> Result<(), Error> {
        step().await;
        let nested = inner().await.map_err(|error| error.kind());
        seen.send((Span::current(), nested)).unwrap();
        Ok(())
    }

    #[distributed_lock(key = "k")]
    async fn inner() -> Result<(), Error> {
        Ok(())
    }

    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::fmt().finish());
    let (span, (sender, seen)) = (tracing::info_span!("request"), std::sync::mpsc::channel());
    assert!(detaches(outer(sender).instrument(span.clone())).await);
    assert!(!span.is_disabled());
    assert_eq!(seen.try_recv(), Ok((span, Ok(()))));
}

/// Defines functions that each call the next.
macro_rules! chain {
    ($output:ty: $name:ident $($next:ident $($rest:ident)*)?) => {
        #[fnlock::distributed_lock(key = "<depth>")]
        pub async fn $name(depth: usize) -> $output {
            $($next(depth + 1).await?;)?
            Ok(())
        }
        $(chain!($output: $next $($rest)*);)?
    };
}

mod ordinary {
    chain!(Result<(), fnlock::Error>: a b c d e f g h i j k l m n o p);
}

mod handlers {
    chain!(super::AppResult<()>: a b c d e f g h i j k l m n o p);
}

#[tokio::test]
async fn sixteen_functions_with_owned_parameters_can_call_each_other_and_be_spawned() {
    let ordinary = tokio::spawn(Locks::memory().scope(ordinary::a(1)));
    let handlers = tokio::spawn(Locks::memory().scope(handlers::a(1)));
    assert!(ordinary.await.unwrap().is_ok() && handlers.await.unwrap().is_ok());
}

#[tokio::test]
async fn a_handler_that_calls_something_else_of_its_name_detaches() {
    mod bank {
        pub async fn refund() {
            super::step().await;
        }
    }

    #[distributed_lock(key = "k")]
    async fn refund() -> StatusCode {
        std::pin::pin!(bank::refund()).await;
        StatusCode::OK
    }

    assert!(detaches(refund()).await);
}

#[distributed_lock(key = "inner")]
async fn inner_handler() -> StatusCode {
    step().await;
    StatusCode::OK
}

#[tokio::test]
async fn a_handler_does_not_outlive_the_locked_body_that_calls_it() {
    let locks = Locks::memory();
    let call = locks.lock("k").run(|_| inner_handler());
    assert!(!outlives_its_caller(&locks, call).await);
}

#[tokio::test]
async fn a_handler_that_a_locked_body_gives_up_on_goes_on() {
    let locks = Locks::memory();
    let call = locks.lock("k").run(async |_| {
        assert!(outlives_its_caller(&locks, inner_handler()).await);
    });
    call.await.unwrap();
}

#[test]
fn a_call_goes_on_wherever_it_is_dropped() {
    #[distributed_lock(key = "k", detach)]
    async fn pay(bank: Arc<Step>, uses_tokio: bool) -> Result<(), Error> {
        bank.started.notify_one();
        bank.go_on.notified().await;
        if uses_tokio {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        bank.ended.notify_one();
        Ok(())
    }

    let runtime = tokio::runtime::Runtime::new().unwrap();
    for uses_tokio in [true, false] {
        let (locks, bank) = (Locks::memory(), Arc::new(Step::default()));
        let mut call = Box::pin(locks.scope(pay(bank.clone(), uses_tokio)));
        fnlock_tests::wait_for("the body starts", || {
            let _entered = uses_tokio.then(|| runtime.enter());
            assert!((&mut call).now_or_never().is_none());
            bank.started.notified().now_or_never()
        });
        drop(call);
        bank.go_on.notify_one();
        locks.shutdown_blocking();
        assert!(bank.ended.notified().now_or_never().is_some());
    }
}

#[idempotent(key = "stacked:<id>")]
#[distributed_lock(key = "k")]
async fn stacked(Path(id): Path<u8>) -> AppResult<u8> {
    Ok(2)
}

#[tokio::test]
async fn a_handler_under_both_attributes_is_not_its_own_rival() {
    let redis = fnlock_tests::Server::start();
    let record = format!("fnlock1:R:{}:\0\0\0\x08web::old-V\x01", "0".repeat(32));
    redis.query::<()>(&["SET", "stacked:1", &record, "EX", "600"]);
    let locks = Locks::connect(redis.url()).await.unwrap();
    assert_eq!(locks.scope(stacked(Path(1))).await.ok(), Some(1));
}

trait Shelf {
    fn count() -> u8;
}

impl Shelf for &str {
    fn count() -> u8 {
        1
    }
}

impl<Store: Shelf> Api<Store> {
    #[distributed_lock(key = "k")]
    async fn with_a_type_in_its_body() -> Result<u8, Error> {
        Ok(Store::count())
    }

    #[distributed_lock(key = "k")]
    async fn with_a_type_in_its_result() -> Result<Option<Store>, Error> {
        Ok(None)
    }

    #[distributed_lock(key = "k")]
    async fn handler_with_a_type_in_its_body() -> AppResult<String> {
        step().await;
        Ok(Store::count().to_string())
    }
}

#[distributed_lock(key = "even:<number>")]
async fn is_even(number: u8) -> Result<bool, Error> {
    Ok(number == 0 || Box::pin(is_odd(number - 1)).await?)
}

#[distributed_lock(key = "odd:<number>")]
async fn is_odd(number: u8) -> Result<bool, Error> {
    Ok(number != 0 && is_even(number - 1).await?)
}

#[tokio::test]
async fn mutual_recursion_and_the_type_parameters_of_an_impl_still_compile() {
    let calls = async {
        assert_eq!(Api::<&str>::with_a_type_in_its_body().await.unwrap(), 1);
        assert_eq!(
            Api::<&str>::with_a_type_in_its_result().await.unwrap(),
            None
        );
        assert!(is_odd(3).await.unwrap());
    };
    Locks::memory().scope(calls).await;
    assert!(detaches(Api::<&str>::handler_with_a_type_in_its_body()).await);
}
