//! `#[idempotent]` and `Locks::idempotent`, async and plain.

use std::assert_matches;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use fnlock::{Error, ErrorKind, IdempotentRequest, Locks, OnLost, Outcome, Status, idempotent};
use fnlock_tests::{PATIENCE, eventually_async};
use futures_util::FutureExt;
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::backend::Backend;

on_every_backend!(
    only_a_success_is_recorded_and_then_it_is_replayed,
    a_retry_after_a_panic_runs_at_once,
    awkward_values_run_once_and_replay_exactly,
    concurrent_duplicates_share_one_run,
    waiting_duplicates_get_the_result_or_a_mismatch,
    a_waiting_duplicate_runs_if_the_first_run_fails,
    a_duplicate_past_its_wait_is_busy,
    a_call_nested_in_its_own_run_is_busy_at_once,
    a_run_dropped_in_mid_body_keeps_its_claim_until_the_ttl,
    a_run_longer_than_its_ttl_keeps_its_claim,
    the_window_starts_at_the_end_and_duplicates_do_not_extend_it,
    the_body_runs_again_after_the_window,
    a_fingerprint_ignores_map_order_but_not_sequence_order,
    a_fingerprint_ignores_set_order_and_a_new_empty_field,
    a_fingerprint_that_cannot_be_encoded_stops_the_call,
    another_handler_is_refused_unless_it_takes_the_name,
    without_replay_a_duplicate_is_an_error,
    on_replay_changes_only_replayed_values,
    a_result_that_cannot_be_replayed_still_counts_as_done,
    an_empty_id_is_an_invalid_key,
    an_option_that_makes_no_sense_is_refused,
    a_run_that_lost_its_key_to_another_leaves_it_alone,
    a_run_that_lost_its_key_to_nobody_is_recorded,
    by_default_a_run_outlives_the_loss_of_its_claim,
    max_hold_stops_a_hung_run_and_lets_a_retry_in,
    max_hold_stops_a_hung_run_that_had_lost_its_claim,
    a_final_error_is_replayed_and_another_is_not,
    without_its_optional_key_a_body_just_runs,
    a_record_can_be_inspected_and_removed_but_not_locked,
    the_options_of_a_lock_work_on_a_record,
);

const KEY: &str = "event";
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug, PartialEq)]
enum Failure {
    Own,
    Lock(ErrorKind),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lock(error.kind())
    }
}

type Answer = Result<u32, Failure>;

const MISMATCH: Answer = Err(Failure::Lock(ErrorKind::Mismatch));
const BUSY: Answer = Err(Failure::Lock(ErrorKind::Busy));

/// Runs `request` with a body that returns `value`.
async fn offer<T: Serialize + DeserializeOwned>(
    request: IdempotentRequest,
    value: T,
) -> Result<Outcome<T>, Error> {
    request.run(|_| async { Ok(value) }).await
}

async fn answer(request: IdempotentRequest, value: u32) -> Answer {
    Ok(offer(request, value).await?.into_inner())
}

fn request(backend: &Backend) -> IdempotentRequest {
    backend.client().idempotent(KEY).name("handler")
}

/// The four ways to make the same call. None of them waits.
#[derive(Clone, Copy, Debug)]
enum Way {
    Attribute,
    PlainAttribute,
    Api,
    PlainApi,
}

impl Way {
    const ALL: [Self; 4] = [
        Self::Attribute,
        Self::PlainAttribute,
        Self::Api,
        Self::PlainApi,
    ];

    async fn call(self, key: &str, payload: u8, body: impl FnOnce() -> Answer) -> Answer {
        #[idempotent(key = "<key>", fingerprint = payload, name = "handler", wait = "0s")]
        async fn attribute(key: &str, payload: u8, body: impl FnOnce() -> Answer) -> Answer {
            body()
        }
        #[idempotent(key = "<key>", fingerprint = payload, name = "handler", wait = "0s")]
        fn plain_attribute(key: &str, payload: u8, body: impl FnOnce() -> Answer) -> Answer {
            body()
        }

        let api = Locks::current()?.idempotent(key).name("handler");
        let api = api.fingerprint(&payload).wait(Duration::ZERO);
        match self {
            Self::Attribute => attribute(key, payload, body).await,
            Self::PlainAttribute => plain_attribute(key, payload, body),
            Self::Api => Ok(api.run(|_| async { body() }).await?.into_inner()),
            Self::PlainApi => Ok(api.run_blocking(|_| body())?.into_inner()),
        }
    }

    fn key(self) -> String {
        format!("{self:?}")
    }
}

/// A call whose body has started, and waits to be told what to return.
struct Running {
    finish: oneshot::Sender<Answer>,
    call: JoinHandle<Result<Outcome<u32>, Failure>>,
}

impl Running {
    async fn start(request: IdempotentRequest) -> Self {
        let (started, has_started) = oneshot::channel();
        let (finish, answer) = oneshot::channel();
        let call = tokio::spawn(request.run(|_| async {
            started.send(()).unwrap();
            answer.await.unwrap()
        }));
        has_started.await.expect("the body runs");
        Self { finish, call }
    }

    async fn finish(self, answer: Answer) -> Answer {
        self.finish.send(answer).expect("the body is still running");
        self.call.await.unwrap().map(Outcome::into_inner)
    }
}

/// Callers queued behind a holder in their own client are seen only by that client.
async fn until_someone_waits(observer: &Locks) {
    let waits = async || {
        matches!(
            observer.inspect(KEY).await,
            Ok(Status::Held { waiters: 1.., .. })
        )
    };
    eventually_async("a duplicate waits", waits).await;
}

async fn window_left(backend: &Backend) -> Duration {
    match backend.client().inspect(KEY).await.unwrap() {
        Status::Done { time_left, .. } => time_left,
        other => panic!("there is no record: {other:?}"),
    }
}

async fn only_a_success_is_recorded_and_then_it_is_replayed(_: &Backend) {
    for first in Way::ALL {
        let key = first.key();
        // A failed attempt does not pin the payload either.
        assert_eq!(
            first.call(&key, 0, || Err(Failure::Own)).await,
            Err(Failure::Own)
        );
        assert_eq!(first.call(&key, 1, || Ok(7)).await, Ok(7));
        for later in Way::ALL {
            assert_eq!(later.call(&key, 1, || panic!("it ran again")).await, Ok(7));
            assert_eq!(
                later.call(&key, 2, || panic!("it ran again")).await,
                MISMATCH
            );
        }
    }
}

async fn a_retry_after_a_panic_runs_at_once(backend: &Backend) {
    for way in Way::ALL {
        let key = way.key();
        let call = way.call(&key, 1, || panic!("on purpose"));
        assert!(AssertUnwindSafe(call).catch_unwind().await.is_err());
        // Well within the 30 s that an abandoned claim would last.
        let retry = backend
            .client()
            .idempotent(&key)
            .wait(Duration::from_secs(15));
        assert_eq!(answer(retry, 2).await, Ok(2), "{way:?}");
    }
}

async fn awkward_values_run_once_and_replay_exactly(_: &Backend) {
    #[idempotent(key = "<key>")]
    async fn once<T: Serialize + DeserializeOwned>(
        key: &str,
        value: Option<T>,
    ) -> Result<T, Error> {
        Ok(value.expect("the body runs once"))
    }
    async fn check<T: Serialize + DeserializeOwned + Debug>(value: T) {
        let (key, expected) = (uuid::Uuid::new_v4().to_string(), format!("Ok({value:?})"));
        assert_eq!(format!("{:?}", once(&key, Some(value)).await), expected);
        assert_eq!(format!("{:?}", once::<T>(&key, None).await), expected);
    }

    check(()).await;
    check(None::<u8>).await;
    check(Some(None::<u8>)).await;
    check(0).await;
    check(false).await;
    check(String::new()).await;
    check(f64::NAN).await;
    check(u128::MAX).await;
    check(BTreeMap::from([((1, 2), 'a'), ((2, 1), 'b')])).await;
    check((0..=u8::MAX).collect::<Vec<_>>()).await;
    check("fnlock1:L:\0\r\n".repeat(10_000)).await;
}

async fn concurrent_duplicates_share_one_run(backend: &Backend) {
    #[idempotent(key = "event:<id>", locks = locks)]
    async fn handle(locks: &Locks, id: usize, runs: &AtomicU32) -> Answer {
        tokio::task::yield_now().await;
        Ok(runs.fetch_add(1, SeqCst))
    }
    let (clients, runs) = ([(); 3].map(|()| backend.client()), AtomicU32::new(0));
    let answers = join_all((0..150).map(|n| handle(&clients[n % 3], n % 10, &runs))).await;

    assert_eq!(runs.load(SeqCst), 10);
    for (n, answer) in answers.iter().enumerate() {
        assert!(answer.is_ok() && *answer == answers[n % 10], "{answers:?}");
    }
}

async fn waiting_duplicates_get_the_result_or_a_mismatch(backend: &Backend) {
    let (local, remote) = (backend.client(), backend.client());
    let call = |locks: &Locks, payload: u8| locks.idempotent(KEY).fingerprint(&payload);
    let first = Running::start(call(&local, 1)).await;
    let duplicates = [(&remote, 2), (&remote, 1), (&local, 2), (&local, 1)];
    let duplicates = duplicates.map(|(locks, payload)| answer(call(locks, payload), 0));
    let duplicates = tokio::spawn(join_all(duplicates));
    until_someone_waits(&remote).await;

    assert_eq!(first.finish(Ok(7)).await, Ok(7));
    assert_eq!(
        duplicates.await.unwrap(),
        [MISMATCH, Ok(7), MISMATCH, Ok(7)]
    );
}

async fn a_waiting_duplicate_runs_if_the_first_run_fails(backend: &Backend) {
    let local = backend.client();
    for other in [local.clone(), backend.client()] {
        let first = Running::start(local.idempotent(KEY)).await;
        let duplicates = [2, 3].map(|value| answer(other.idempotent(KEY), value));
        let duplicates = tokio::spawn(join_all(duplicates));
        until_someone_waits(&other).await;

        assert_eq!(first.finish(Err(Failure::Own)).await, Err(Failure::Own));
        assert_eq!(duplicates.await.unwrap(), [Ok(2), Ok(2)]);
        assert!(local.delete_record(KEY).await.unwrap());
    }
}

async fn a_duplicate_past_its_wait_is_busy(backend: &Backend) {
    let first = Running::start(request(backend)).await;
    for wait in [Duration::ZERO, Duration::from_millis(50)] {
        let error = offer(request(backend).wait(wait), 2).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.is_retryable()),
            (ErrorKind::Busy, true)
        );
    }
    assert_eq!(first.finish(Ok(1)).await, Ok(1));
    assert_eq!(answer(request(backend), 2).await, Ok(1));
}

async fn a_call_nested_in_its_own_run_is_busy_at_once(_: &Backend) {
    #[idempotent(key = "async", wait = "forever")]
    async fn recurse(outer: bool) -> Answer {
        assert!(outer);
        assert_eq!(Box::pin(recurse(false)).await, BUSY);
        Ok(1)
    }
    // A hang here would block the thread that enforces the test's time limit.
    #[idempotent(key = "plain", wait = PATIENCE)]
    fn recurse_plain(outer: bool) -> Answer {
        assert!(outer);
        assert_eq!(recurse_plain(false), BUSY);
        Ok(1)
    }
    assert_eq!(recurse(true).await, Ok(1));
    let started = std::time::Instant::now();
    assert_eq!(recurse_plain(true), Ok(1));
    assert!(started.elapsed() < PATIENCE);
}

async fn a_run_dropped_in_mid_body_keeps_its_claim_until_the_ttl(backend: &Backend) {
    let locks = backend.client();
    for (key, ttl) in [("long", HOUR), ("short", Duration::from_millis(600))] {
        let running = Running::start(locks.idempotent(key).ttl(ttl)).await;
        running.call.abort();
        assert!(running.call.await.is_err());
    }
    locks.shutdown().await;

    for locks in [locks, backend.client()] {
        assert_eq!(
            answer(locks.idempotent("long").wait(Duration::ZERO), 2).await,
            BUSY
        );
        assert_eq!(answer(locks.idempotent("short"), 2).await, Ok(2));
    }
}

async fn a_run_longer_than_its_ttl_keeps_its_claim(backend: &Backend) {
    let ttl = Duration::from_millis(1500);
    let first = Running::start(request(backend).ttl(ttl)).await;
    backend.pass(ttl + ttl / 10).await;
    assert_eq!(answer(request(backend).wait(Duration::ZERO), 2).await, BUSY);
    assert_eq!(first.finish(Ok(1)).await, Ok(1));
    assert!((23 * HOUR..=24 * HOUR).contains(&window_left(backend).await));
}

async fn the_window_starts_at_the_end_and_duplicates_do_not_extend_it(backend: &Backend) {
    let pause = Duration::from_millis(200);
    let first = Running::start(request(backend).window(HOUR)).await;
    backend.pass(pause).await;
    let ended = std::time::Instant::now();
    assert_eq!(first.finish(Ok(1)).await, Ok(1));
    let left = window_left(backend).await;
    assert!(
        left <= HOUR && left + ended.elapsed() + pause / 10 >= HOUR,
        "{left:?}"
    );

    backend.pass(pause).await;
    assert_eq!(answer(request(backend).window(2 * HOUR), 2).await, Ok(1));
    assert!(window_left(backend).await <= left - pause / 2);
}

async fn the_body_runs_again_after_the_window(backend: &Backend) {
    #[idempotent(key = "event", window = "100ms")]
    async fn handle(value: u32) -> Answer {
        Ok(value)
    }
    assert_eq!(handle(1).await, Ok(1));
    backend.pass(Duration::from_millis(110)).await;
    assert_eq!(handle(2).await, Ok(2));
}

async fn a_fingerprint_ignores_map_order_but_not_sequence_order(backend: &Backend) {
    #[idempotent(key = "event", fingerprint = payload, name = "handler")]
    async fn handle(payload: HashMap<u32, [u8; 2]>, value: u32) -> Answer {
        drop(payload);
        Ok(value)
    }
    let payload = |pair| (0..50).map(|n| (n, pair)).collect();
    assert_eq!(handle(payload([1, 2]), 1).await, Ok(1));
    assert_eq!(handle(payload([1, 2]), 2).await, Ok(1));
    assert_eq!(handle(payload([2, 1]), 3).await, MISMATCH);
    assert_eq!(answer(request(backend).fingerprint(&()), 4).await, MISMATCH);
}

async fn a_fingerprint_ignores_set_order_and_a_new_empty_field(backend: &Backend) {
    #[derive(Serialize)]
    struct Before {
        tags: HashSet<u8>,
    }
    #[derive(Serialize)]
    struct After {
        tags: HashSet<u8>,
        coupon: Option<u8>,
    }
    let tags = || (0..20).collect();
    let after = |coupon| {
        request(backend).fingerprint(&After {
            tags: tags(),
            coupon,
        })
    };

    let before = request(backend).fingerprint(&Before { tags: tags() });
    assert_eq!(answer(before, 1).await, Ok(1));
    assert_eq!(answer(after(None), 2).await, Ok(1));
    assert_eq!(answer(after(Some(0)), 3).await, MISMATCH);
}

/// Fails to serialize, as a path that is not UTF-8 does.
#[derive(Debug, Deserialize)]
struct Unencodable;

impl Serialize for Unencodable {
    fn serialize<S: serde::Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        Err(serde::ser::Error::custom("it holds a socket"))
    }
}

#[track_caller]
fn assert_error<T: Debug>(result: Result<T, Error>, kind: ErrorKind, words: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(
        (error.kind(), error.is_retryable()),
        (kind, false),
        "{error}"
    );
    for word in words {
        assert!(error.to_string().contains(word), "no {word:?} in: {error}");
    }
}

async fn a_fingerprint_that_cannot_be_encoded_stops_the_call(backend: &Backend) {
    let call = offer(request(backend).fingerprint(&Unencodable), 1);
    assert_error(
        call.await,
        ErrorKind::Config,
        &["fingerprint", "it holds a socket"],
    );
    assert_eq!(
        answer(request(backend).wait(Duration::ZERO), 2).await,
        Ok(2)
    );
}

async fn another_handler_is_refused_unless_it_takes_the_name(_: &Backend) {
    mod billing {
        #[fnlock::idempotent(key = "event")]
        pub async fn handle() -> Result<u32, fnlock::Error> {
            Ok(1)
        }
    }
    struct Mailer;
    impl Mailer {
        #[idempotent(key = "event")]
        async fn handle(&self) -> Result<u32, Error> {
            Ok(2)
        }
    }
    #[idempotent(
        key = "event",
        name = "conformance::records::another_handler_is_refused_unless_it_takes_the_name::billing::handle"
    )]
    async fn renamed() -> Answer {
        Ok(3)
    }

    assert_eq!(billing::handle().await.unwrap(), 1);
    let words = ["billing::handle", "Mailer::handle", "name"];
    assert_error(Mailer.handle().await, ErrorKind::OtherHandler, &words);
    assert_eq!(renamed().await, Ok(1));
}

async fn without_replay_a_duplicate_is_an_error(backend: &Backend) {
    #[derive(Debug)]
    struct NoSerde;
    #[idempotent(key = "event", replay = false, name = "handler")]
    async fn handle() -> Result<NoSerde, Error> {
        Ok(NoSerde)
    }
    #[idempotent(key = "event", replay = false, name = "handler")]
    fn handle_plain() -> Result<NoSerde, Error> {
        Ok(NoSerde)
    }

    handle().await.unwrap();
    let duplicates = [
        handle().await,
        handle_plain(),
        request(backend)
            .run_without_replay(|_| async { Ok(NoSerde) })
            .await,
        request(backend).run_without_replay_blocking(|_| Ok(NoSerde)),
    ];
    for duplicate in duplicates {
        assert_error(duplicate, ErrorKind::Duplicate, &[KEY]);
    }
    assert_error(
        offer(request(backend), ()).await,
        ErrorKind::Duplicate,
        &[KEY],
    );
}

async fn on_replay_changes_only_replayed_values(backend: &Backend) {
    #[idempotent(key = "async", on_replay = |value| value + 100)]
    async fn handle() -> Answer {
        Ok(1)
    }
    #[idempotent(key = "plain", on_replay = u32::swap_bytes)]
    fn handle_plain() -> Answer {
        Ok(1)
    }
    assert_eq!(
        [handle().await, handle().await, handle().await],
        [Ok(1), Ok(101), Ok(101)]
    );
    assert_eq!([handle_plain(), handle_plain()], [Ok(1), Ok(1 << 24)]);
    assert!(matches!(
        offer(request(backend), 1).await,
        Ok(Outcome::Ran(1))
    ));
    assert!(matches!(
        offer(request(backend), 2).await,
        Ok(Outcome::Replayed(1))
    ));
}

async fn a_result_that_cannot_be_replayed_still_counts_as_done(backend: &Backend) {
    let locks = backend.client();
    let on = |key| locks.idempotent(key);
    let duplicate = ErrorKind::Duplicate;

    offer(on("unencodable"), Unencodable).await.unwrap();
    assert_error(
        offer(on("unencodable"), Unencodable).await,
        duplicate,
        &["it holds a socket"],
    );

    let text = |length| "x".repeat(length);
    offer(on("large"), text(1 << 20)).await.unwrap();
    assert_error(
        offer(on("large"), text(0)).await,
        duplicate,
        &["max_result_size"],
    );
    offer(on("fits"), text(1_000_000)).await.unwrap();
    assert_eq!(
        offer(on("fits"), text(0)).await.unwrap().into_inner().len(),
        1_000_000
    );

    offer(on("changed"), 5).await.unwrap();
    assert_error(
        offer(on("changed"), text(0)).await,
        ErrorKind::Unreadable,
        &["expected a string"],
    );
    assert_eq!(answer(on("changed"), 6).await, Ok(5));
}

async fn an_empty_id_is_an_invalid_key(backend: &Backend) {
    #[idempotent(key = "event:<source>:<id>")]
    async fn handle(source: &str, id: &str) -> Answer {
        panic!("{source}:{id} ran")
    }
    let invalid = Err(Failure::Lock(ErrorKind::InvalidKey));
    for (source, id) in [("shop", ""), ("shop", ""), ("", "1")] {
        assert_eq!(handle(source, id).await, invalid);
    }
    assert_eq!(answer(backend.client().idempotent(""), 1).await, invalid);
}

async fn an_option_that_makes_no_sense_is_refused(backend: &Backend) {
    let zero = Duration::ZERO;
    assert_error(
        offer(request(backend).window(zero), 1).await,
        ErrorKind::Config,
        &["window"],
    );
    assert_error(
        offer(request(backend).ttl(zero), 1).await,
        ErrorKind::Config,
        &["ttl"],
    );
    // Redis refuses an expiry this far off, and the body would have run for nothing.
    match offer(request(backend).window(Duration::MAX), 1).await {
        Ok(_) => assert!(window_left(backend).await > 24 * HOUR),
        refused => assert_error(refused, ErrorKind::Config, &["window"]),
    }
}

async fn a_run_that_lost_its_key_to_another_leaves_it_alone(backend: &Backend) {
    let lost = Err(Failure::Lock(ErrorKind::Lost));
    let operator = backend.client();
    for rival_is_done in [false, true] {
        let stale = Running::start(request(backend).on_lost(OnLost::Finish)).await;
        assert!(operator.force_release(KEY).await.unwrap());
        let rival = Running::start(request(backend)).await;
        if rival_is_done {
            assert_eq!(rival.finish(Ok(2)).await, Ok(2));
            assert_eq!(stale.finish(Ok(1)).await, lost);
        } else {
            assert_eq!(stale.finish(Ok(1)).await, lost);
            assert_eq!(rival.finish(Ok(2)).await, Ok(2));
        }
        assert_eq!(answer(request(backend), 3).await, Ok(2));
        assert!(operator.delete_record(KEY).await.unwrap());
    }
}

async fn a_run_that_lost_its_key_to_nobody_is_recorded(backend: &Backend) {
    #[idempotent(key = "event", max_hold = "1s", on_lost = "finish", lease = lease)]
    async fn handle(backend: &Backend, value: u32) -> Answer {
        lease.lost().await;
        backend.until_free(KEY).await;
        Ok(value)
    }
    assert_eq!(handle(backend, 1).await, Ok(1));
    assert_eq!(handle(backend, 2).await, Ok(1));
}

async fn max_hold_stops_a_hung_run_and_lets_a_retry_in(backend: &Backend) {
    let hung = request(backend).max_hold(Duration::from_millis(300));
    let hung = hung.run(|_| std::future::pending::<Result<u32, Error>>());
    let error = hung.await.unwrap_err();
    assert_eq!(
        (error.kind(), error.body_finished()),
        (ErrorKind::Lost, false)
    );
    assert_eq!(
        answer(request(backend).wait(Duration::from_secs(15)), 2).await,
        Ok(2)
    );
}

async fn by_default_a_run_outlives_the_loss_of_its_claim(backend: &Backend) {
    #[idempotent(key = "default", ttl = "1s", lease = lease)]
    async fn by_default(operator: &Locks) -> Answer {
        lose(operator, &lease).await
    }
    #[idempotent(key = "limited", ttl = "1s", max_hold = "1h", lease = lease)]
    async fn limited(operator: &Locks) -> Answer {
        lose(operator, &lease).await
    }
    #[idempotent(key = "cancel", ttl = "1s", on_lost = "cancel", lease = lease)]
    async fn cancelling(operator: &Locks) -> Answer {
        lose(operator, &lease).await
    }
    async fn lose(operator: &Locks, lease: &fnlock::Lease) -> Answer {
        operator.force_release(lease.key()).await?;
        lease.lost().await;
        tokio::task::yield_now().await;
        Ok(1)
    }

    let operator = &backend.client();
    let answers = tokio::join!(
        by_default(operator),
        limited(operator),
        cancelling(operator)
    );
    assert_eq!(answers, (Ok(1), Ok(1), Err(Failure::Lock(ErrorKind::Lost))));
    assert_matches!(operator.inspect("default").await, Ok(Status::Done { .. }));
}

async fn max_hold_stops_a_hung_run_that_had_lost_its_claim(backend: &Backend) {
    let (ttl, max_hold) = (Duration::from_millis(900), Duration::from_millis(1500));
    let hung = Running::start(request(backend).ttl(ttl).max_hold(max_hold)).await;
    backend.client().force_release(KEY).await.unwrap();
    assert_eq!(
        hung.call.await.unwrap(),
        Err(Failure::Lock(ErrorKind::Lost))
    );
}

async fn a_final_error_is_replayed_and_another_is_not(_: &Backend) {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Refusal {
        Declined(u8),
        Timeout,
        #[serde(skip)]
        Lock(ErrorKind),
    }
    impl From<Error> for Refusal {
        fn from(error: Error) -> Self {
            Self::Lock(error.kind())
        }
    }
    type Paid = Result<u8, Refusal>;
    #[idempotent(key = "async", fingerprint = cents, record_err = |error| matches!(error, Refusal::Declined(_)))]
    async fn pay(cents: u8, bank: Paid) -> Paid {
        bank
    }
    #[idempotent(key = "plain", record_err = |error| *error != Refusal::Timeout)]
    fn pay_plain(bank: Paid) -> Paid {
        bank
    }

    assert_eq!(pay(1, Err(Refusal::Timeout)).await, Err(Refusal::Timeout));
    assert_eq!(pay_plain(Err(Refusal::Timeout)), Err(Refusal::Timeout));
    for bank in [|| Err(Refusal::Declined(51)), || Ok(1)] {
        assert_eq!(pay(1, bank()).await, Err(Refusal::Declined(51)));
        assert_eq!(pay_plain(bank()), Err(Refusal::Declined(51)));
    }
    assert_eq!(pay(2, Ok(1)).await, Err(Refusal::Lock(ErrorKind::Mismatch)));
}

async fn without_its_optional_key_a_body_just_runs(_: &Backend) {
    #[idempotent(key = "async:<account>:<id?>", lease = lease)]
    async fn handle(account: u8, id: Option<String>, value: u32) -> Answer {
        assert_eq!(lease.is_some(), id.is_some());
        Ok(value)
    }
    #[idempotent(key = "plain:<event.0?>")]
    fn handle_plain(event: &(Option<&str>,), value: u32) -> Answer {
        Ok(value)
    }

    for (id, expected) in [(None, [1, 2]), (Some("a"), [1, 1])] {
        for (value, expected) in [1, 2].into_iter().zip(expected) {
            assert_eq!(handle(7, id.map(Into::into), value).await, Ok(expected));
            assert_eq!(handle_plain(&(id,), value), Ok(expected));
        }
    }
    assert_eq!(
        handle_plain(&(Some(""),), 1),
        Err(Failure::Lock(ErrorKind::InvalidKey))
    );
    let listed = Locks::current().unwrap().list("").await.unwrap();
    let keys: HashSet<_> = listed.iter().map(|(key, _)| key.as_str()).collect();
    assert_eq!(keys, HashSet::from(["async:7:a", "plain:a"]));
}

async fn a_record_can_be_inspected_and_removed_but_not_locked(backend: &Backend) {
    let locks = backend.client();
    let running = Running::start(request(backend)).await;
    let status = locks.inspect(KEY).await.unwrap();
    assert!(matches!(status, Status::Held { holders, .. } if holders[0].pid == std::process::id()));
    assert_eq!(running.finish(Ok(1)).await, Ok(1));

    for wait in [Duration::ZERO, Duration::MAX] {
        let lock = locks.lock(KEY).wait(wait).run(|_| async {});
        assert_error(lock.await, ErrorKind::KeyInUse, &[KEY]);
    }
    let listed = locks.list("").await.unwrap();
    assert!(
        matches!(&listed[..], [(key, Status::Done { .. })] if key == KEY),
        "{listed:?}"
    );
    assert!(locks.delete_record(KEY).await.unwrap());
    assert_eq!(answer(request(backend), 2).await, Ok(2));
}

async fn the_options_of_a_lock_work_on_a_record(backend: &Backend) {
    struct Service {
        locks: Locks,
    }
    impl Service {
        #[idempotent(
            key = "event:<id>",
            locks = self.locks,
            lease = lease,
            or_else = |error| Err(error.kind())
        )]
        async fn handle(&self, id: &str) -> Result<(String, u64), ErrorKind> {
            Ok((lease.key().to_owned(), lease.fence().await.unwrap()))
        }
    }
    let service = Service {
        locks: backend.client(),
    };
    let first = service.handle("1").await.unwrap();
    assert_eq!(first.0, "event:1");
    assert_eq!(service.handle("1").await.unwrap(), first);
    assert_eq!(service.handle("").await, Err(ErrorKind::InvalidKey));

    service.locks.delete_record("event:1").await.unwrap();
    assert!(service.handle("1").await.unwrap().1 > first.1);
}
