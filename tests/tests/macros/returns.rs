//! How the body's value and the lock's error reach the caller.

use std::fmt::{Debug, Display};

use fnlock::{Error, ErrorKind, Lease, Locks, distributed_lock, idempotent};

use crate::isolated;

#[derive(Debug, PartialEq)]
enum Failure {
    Own,
    Lock(ErrorKind),
    Handled(ErrorKind),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lock(error.kind())
    }
}

type Alias<T = ()> = Result<T, Failure>;
type AnyError = Box<dyn std::error::Error + Send + Sync>;

#[tokio::test]
async fn any_result_takes_the_error_through_from() -> Result<(), Error> {
    #[distributed_lock(key = "k")]
    async fn aliased() -> Alias {
        Ok(())
    }

    #[idempotent(key = "<id>")]
    fn boxed(id: &str) -> Result<(), AnyError> {
        Ok(())
    }

    isolated(async {
        let _guard = Locks::current()?.lock("k").await?;
        assert_eq!(aliased().await, Err(Failure::Lock(ErrorKind::Busy)));
        let error = boxed("").unwrap_err().downcast::<Error>().unwrap();
        assert_eq!(error.kind(), ErrorKind::InvalidKey);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn or_else_serves_any_return_type() -> Result<(), Error> {
    fn describe(error: Error) -> String {
        format!("{:?}", error.kind())
    }

    #[distributed_lock(key = "k", or_else = describe)]
    async fn text() -> String {
        "ran".to_owned()
    }

    #[distributed_lock(key = "k", or_else = |error| error.is_retryable().then_some(id))]
    fn optional(id: u8) -> Option<u8> {
        Some(id.checked_sub(1)? * 10)
    }

    #[distributed_lock(key = "k", or_else = |error| panic!("{:?}", error.kind()))]
    fn nothing() {}

    #[idempotent(key = "<id>", or_else = |error| Err(error.is_retryable()))]
    async fn without_from(id: &str) -> Result<(), bool> {
        Ok(())
    }

    isolated(async {
        nothing();
        assert_eq!(
            (text().await, optional(3), optional(0)),
            ("ran".into(), Some(20), None)
        );
        let _guard = Locks::current()?.lock("k").await?;
        assert_eq!((text().await, optional(3)), ("Busy".into(), Some(3)));
        assert_eq!(without_from("").await, Err(false));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn return_and_question_mark_infer_as_without_the_attribute() -> Result<(), AnyError> {
    #[distributed_lock(key = "k")]
    async fn coerced(text: &str) -> Result<Box<dyn Debug + Send>, AnyError> {
        if text.is_empty() {
            return Ok(Box::new("empty"));
        }
        Ok(Box::new(text.parse::<u8>()?))
    }

    #[distributed_lock(key = "k", or_else = |_| Box::new('!'))]
    async fn unsized_value(early: bool) -> Box<dyn Debug> {
        if early {
            return Box::new(1);
        }
        Box::new("late")
    }

    #[distributed_lock(key = "k")]
    async fn digits(text: &str) -> Result<impl Iterator<Item = impl Display>, AnyError> {
        Ok(0..text.parse::<u8>()?)
    }

    #[distributed_lock(key = "k", or_else = |_| 0)]
    fn opaque() -> impl Display {
        7
    }

    #[distributed_lock(key = "k", or_else = |error| panic!("{error}"))]
    fn endless() -> ! {
        panic!("ran")
    }

    isolated(async {
        let panic = std::panic::catch_unwind(|| endless()).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"ran"));
        let values = (coerced("").await?, coerced("4").await?);
        assert_eq!(format!("{values:?}"), r#"("empty", 4)"#);
        assert!(coerced("x").await.is_err());
        let values = (unsized_value(true).await, unsized_value(false).await);
        assert_eq!(format!("{values:?}"), r#"(1, "late")"#);
        assert_eq!(digits("3").await?.count(), 3);
        assert_eq!(opaque().to_string(), "7");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_bodys_own_error_wins_over_a_lost_lock() {
    fn lose(lease: &Lease) {
        let locks = Locks::current().unwrap();
        assert!(locks.force_release_blocking(lease.key()).unwrap());
        fnlock_tests::eventually("the lease is lost", || !lease.is_held());
    }

    fn handled(error: Error) -> Alias {
        Err(Failure::Handled(error.kind()))
    }

    #[distributed_lock(key = "a", ttl = "2s", lease = lease)]
    fn converted(result: Alias) -> Alias {
        lose(&lease);
        result
    }

    #[distributed_lock(key = "b", ttl = "2s", lease = lease, or_else = handled)]
    async fn with_or_else(result: Alias) -> Alias {
        lose(&lease);
        result
    }

    #[distributed_lock(key = "c", ttl = "2s", lease = lease, or_else = |e| Some(e.kind()))]
    fn not_a_result() -> Option<ErrorKind> {
        lose(&lease);
        None
    }

    isolated(async {
        assert_eq!(converted(Err(Failure::Own)), Err(Failure::Own));
        assert_eq!(converted(Ok(())), Err(Failure::Lock(ErrorKind::Lost)));
        assert_eq!(with_or_else(Err(Failure::Own)).await, Err(Failure::Own));
        assert_eq!(
            with_or_else(Ok(())).await,
            Err(Failure::Handled(ErrorKind::Lost))
        );
        assert_eq!(not_a_result(), Some(ErrorKind::Lost));
    })
    .await;
}
