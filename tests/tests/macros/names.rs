//! The name that a record is made under.

use std::marker::PhantomData;

use async_trait::async_trait;
use fnlock::{Error, ErrorKind, Locks, idempotent};

use crate::isolated;

type Done = Result<(), Error>;

#[idempotent(key = "k")]
async fn free(_: impl Send) -> Done {
    Ok(())
}

struct Mail;
struct Audit;
struct Store<'a, T>(PhantomData<&'a T>);

impl Mail {
    #[idempotent(key = "k")]
    fn handle() -> Done {
        Ok(())
    }
}

impl Audit {
    #[idempotent(key = "k")]
    fn handle() -> Done {
        Ok(())
    }
}

impl<T> Store<'_, T> {
    #[idempotent(key = "k")]
    fn handle() -> Done {
        Ok(())
    }
}

#[async_trait]
trait Handler<Event> {
    #[idempotent(key = "k")]
    async fn on(&self) -> Done {
        Ok(())
    }
}

impl Handler<String> for Mail {}

#[async_trait]
impl Handler<String> for Audit {
    #[tracing::instrument(skip_all)]
    #[idempotent(key = "k")]
    async fn on(&self) -> Done {
        Ok(())
    }
}

/// Records are compared across builds, so a change in any of these names is a breaking change.
#[tokio::test]
async fn the_default_name_is_the_functions_full_path() -> Done {
    async fn check(name: &str, call: impl Future<Output = Done>) -> Done {
        isolated(async {
            call.await?;
            let same = Locks::current()?.idempotent("k").name(name.to_owned());
            same.run(|_| async { panic!("{name} left no record") })
                .await
                .map(|outcome| outcome.into_inner())
        })
        .await
    }

    check("macros::names::free", free(1)).await?;
    check("macros::names::free", free("another type")).await?;
    check("macros::names::Mail::handle", async { Mail::handle() }).await?;
    let generic = async { Store::<Vec<&str>>::handle() };
    check("macros::names::Store<Vec<&str>>::handle", generic).await?;
    let provided = "<macros::names::Mail as macros::names::Handler<String>>::on";
    check(provided, Mail.on()).await?;
    check(&provided.replace("Mail", "Audit"), Audit.on()).await
}

#[test]
fn same_named_methods_of_two_types_do_not_swallow_each_others_events() -> Done {
    Locks::memory().scope_blocking(|| {
        Mail::handle()?;
        assert_eq!(Audit::handle().unwrap_err().kind(), ErrorKind::OtherHandler);
        Ok(())
    })
}

#[test]
fn a_given_name_survives_a_rename() -> Done {
    #[idempotent(key = "k", name = "handler")]
    fn old() -> Result<u8, Error> {
        Ok(1)
    }

    #[idempotent(key = "k", name = name.to_owned())]
    fn new(name: &str) -> Result<u8, Error> {
        Ok(2)
    }

    Locks::memory().scope_blocking(|| {
        assert_eq!((old()?, new("handler")?), (1, 1));
        Ok(())
    })
}
