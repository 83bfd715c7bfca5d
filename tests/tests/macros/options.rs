//! Each option reaches the runtime, and each expression runs once.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fnlock::{Error, ErrorKind, Locks, Status, distributed_lock, idempotent};

use crate::{Held, held, isolated};

type Done = Result<(), Error>;

const MINUTE: Duration = Duration::from_secs(60);

/// The time that `key` has left, to the nearest ten minutes.
fn minutes_left(key: &str) -> Result<u64, Error> {
    match Locks::current()?.inspect_blocking(key)? {
        Status::Held { time_left, .. } | Status::Done { time_left, .. } => {
            Ok((time_left.as_secs() + 300) / 600 * 10)
        }
        status => panic!("{key} is {status:?}"),
    }
}

#[test]
fn durations_are_strings_or_expressions() -> Done {
    #[distributed_lock(key = "a", ttl = "1h30m")]
    fn compound() -> Result<u64, Error> {
        minutes_left("a")
    }

    #[distributed_lock(key = "b", ttl = MINUTE * minutes)]
    fn computed(minutes: u32) -> Result<u64, Error> {
        minutes_left("b")
    }

    #[distributed_lock(key = "c", min_hold = "0.5h")]
    fn cron() -> Done {
        Ok(())
    }

    #[idempotent(key = "d", window = " 2 hours ")]
    fn record() -> Done {
        Ok(())
    }

    Locks::memory().scope_blocking(|| {
        assert_eq!((compound()?, computed(40)?), (90, 40));
        assert_eq!(computed(0).unwrap_err().kind(), ErrorKind::Config);
        cron()?;
        record()?;
        assert_eq!((minutes_left("c")?, minutes_left("d")?), (30, 120));
        Ok(())
    })
}

#[tokio::test]
async fn expressions_run_once_and_hold_nothing_afterwards() -> Done {
    fn note<T>(log: &mut Vec<&'static str>, name: &'static str, value: T) -> T {
        log.push(name);
        value
    }

    // Each guard would deadlock the next, and would keep the future from being spawned.
    #[idempotent(
        key = "<log.try_lock().is_ok()>",
        locks = note(&mut log.lock().unwrap(), "locks", locks),
        ttl = note(&mut log.try_lock().unwrap(), "ttl", MINUTE),
        fingerprint = note(&mut log.try_lock().unwrap(), "fingerprint", 1),
        or_else = note(&mut log.try_lock().unwrap(), "or_else", Err),
    )]
    async fn work(log: Arc<Mutex<Vec<&'static str>>>, locks: &Locks) -> Done {
        note(&mut log.try_lock().unwrap(), "body", Ok(()))
    }

    let log = Arc::<Mutex<Vec<_>>>::default();
    let shared = log.clone();
    let task = tokio::spawn(async move { work(shared, &Locks::memory()).await });
    fnlock_tests::in_time(task).await.unwrap()?;
    assert_eq!(
        *log.lock().unwrap(),
        ["locks", "ttl", "fingerprint", "or_else", "body"]
    );
    Ok(())
}

#[tokio::test]
async fn the_locks_option_beats_the_scope() -> Done {
    struct Service {
        locks: Arc<Locks>,
    }

    impl Service {
        #[distributed_lock(key = "k", locks = self.locks)]
        async fn work(&mut self) -> Result<(Vec<String>, Vec<String>), Error> {
            Ok((self.locks.scope_blocking(held)?, held()?))
        }
    }

    let locks = Arc::new(Locks::memory());
    let (own, scoped) = isolated(Service { locks }.work()).await?;
    assert_eq!((own, scoped), (vec!["k".to_owned()], vec![]));
    Ok(())
}

#[tokio::test]
async fn several_keys_come_from_templates_or_an_expression() -> Done {
    #[distributed_lock(key = ["account:<from>", "account:<to>"])]
    async fn transfer(from: u8, to: u8) -> Held {
        held()
    }

    #[distributed_lock(keys = ids.iter().map(|id| format!("account:{id}")))]
    async fn mapped(ids: &[u8]) -> Held {
        held()
    }

    #[distributed_lock(keys = names)]
    fn named(names: Vec<String>) -> Held {
        drop(names);
        held()
    }

    isolated(async {
        assert_eq!(transfer(2, 1).await?, ["account:1", "account:2"]);
        assert_eq!(transfer(1, 1).await?, ["account:1"]);
        assert_eq!(mapped(&[3, 4]).await?, ["account:3", "account:4"]);
        assert_eq!(named(vec!["x".into(), "y".into()])?, ["x", "y"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn permits_and_shared_admit_a_second_holder() -> Done {
    #[distributed_lock(key = "pool", permits = size)]
    async fn pooled(size: u32) -> Done {
        Ok(())
    }

    #[distributed_lock(key = "page", shared)]
    async fn read() -> Done {
        Ok(())
    }

    #[distributed_lock(key = "page", shared = false)]
    async fn write() -> Done {
        Ok(())
    }

    isolated(async {
        let locks = Locks::current()?;
        let _others = (
            locks.lock("pool").permits(2).await?,
            locks.lock("page").shared().await?,
        );
        pooled(2).await?;
        read().await?;
        assert_eq!(write().await.unwrap_err().kind(), ErrorKind::Busy);
        Ok(())
    })
    .await
}

#[test]
fn reentrant_lets_a_plain_function_recurse() -> Done {
    #[distributed_lock(key = "k", reentrant)]
    fn depth(n: u8) -> Result<u8, Error> {
        Ok(if n == 0 { 0 } else { depth(n - 1)? + 1 })
    }

    assert_eq!(Locks::memory().scope_blocking(|| depth(3))?, 3);
    Ok(())
}

#[tokio::test]
async fn wait_forever_queues_until_the_release() -> Done {
    #[distributed_lock(key = "k", wait = "forever")]
    async fn patient() -> Done {
        Ok(())
    }

    isolated(async {
        let guard = Locks::current()?.lock("k").await?;
        let release = async {
            tokio::time::sleep(Duration::from_millis(50)).await;
            guard.release().await
        };
        tokio::try_join!(patient(), release).map(drop)
    })
    .await
}

#[tokio::test]
async fn on_lost_decides_whether_the_body_finishes() {
    #[distributed_lock(key = "a", max_hold = "1s", on_lost = "cancel")]
    async fn cancelled() -> Done {
        std::future::pending().await
    }

    #[distributed_lock(key = "b", max_hold = "1s", on_lost = "finish", lease = lease)]
    async fn finished() -> Done {
        lease.lost().await;
        tokio::task::yield_now().await;
        Ok(())
    }

    let (cancelled, finished) = isolated(async { tokio::join!(cancelled(), finished()) }).await;
    let facts = |result: Done| result.map_err(|error| (error.kind(), error.body_finished()));
    assert_eq!(facts(cancelled), Err((ErrorKind::Lost, false)));
    assert_eq!(facts(finished), Err((ErrorKind::Lost, true)));
}

#[test]
fn replay_options_shape_what_a_duplicate_gets() -> Done {
    struct NoSerde;

    #[idempotent(key = "a", replay = false)]
    fn once() -> Result<NoSerde, Error> {
        Ok(NoSerde)
    }

    #[idempotent(key = "b", fingerprint = text, on_replay = |first| first.to_uppercase())]
    fn echo(text: &str) -> Result<String, Error> {
        Ok(text.to_owned())
    }

    Locks::memory().scope_blocking(|| {
        once()?;
        assert_eq!(
            once().err().map(|error| error.kind()),
            Some(ErrorKind::Duplicate)
        );
        assert_eq!([echo("hi")?, echo("hi")?], ["hi", "HI"]);
        assert_eq!(echo("ho").unwrap_err().kind(), ErrorKind::Mismatch);
        Ok(())
    })
}

#[tokio::test]
async fn an_owner_is_anything_display_and_stays_with_the_body() -> Result<(), Error> {
    #[distributed_lock(key = "lock", owner = request)]
    #[idempotent(key = "record", owner = format_args!("request {request}"))]
    async fn handle(request: String) -> Result<String, Error> {
        Ok(request)
    }

    let task = tokio::spawn(Locks::memory().scope(handle("7".into())));
    assert_eq!(task.await.unwrap()?, "7");
    Ok(())
}
