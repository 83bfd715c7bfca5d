//! Every kind of function that the attributes go on.

use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use fnlock::{Error, Locks, distributed_lock, idempotent};

use crate::{Held, held, isolated};

struct Shop {
    tenant: String,
}

fn shop() -> Shop {
    let tenant = "acme".to_owned();
    Shop { tenant }
}

struct Path<T>(T);

impl Shop {
    #[distributed_lock(key = "shared:<self.tenant>")]
    async fn by_reference(&self) -> Held {
        held()
    }

    #[distributed_lock(key = "mut:<self.tenant>")]
    async fn rename(&mut self, name: &str) -> Held {
        self.tenant = name.to_owned();
        held()
    }

    #[distributed_lock(key = "arc:<self.tenant>")]
    async fn by_arc(self: Arc<Self>) -> Held {
        held()
    }

    #[distributed_lock(key = "pin:<self.tenant>")]
    async fn by_pin(self: Pin<&mut Self>) -> Held {
        held()
    }

    #[distributed_lock(key = "value:<self.tenant>")]
    fn by_value(mut self) -> Held {
        self.tenant.clear();
        held()
    }

    #[distributed_lock(key = "lend:<self.tenant>")]
    fn lend(&mut self) -> Result<&mut String, Error> {
        Ok(&mut self.tenant)
    }

    #[distributed_lock(key = "lend:<self.tenant>")]
    async fn lend_async(&mut self) -> Result<&mut String, Error> {
        Ok(&mut self.tenant)
    }

    #[distributed_lock(key = "open")]
    fn open() -> Result<Self, Error> {
        Ok(shop())
    }
}

#[tokio::test]
async fn methods_lock_on_a_field_whatever_their_receiver() -> Result<(), Error> {
    isolated(async {
        assert_eq!(Shop::open()?.by_reference().await?, ["shared:acme"]);
        assert_eq!(shop().rename("other").await?, ["mut:acme"]);
        assert_eq!(Arc::new(shop()).by_arc().await?, ["arc:acme"]);
        assert_eq!(Pin::new(&mut shop()).by_pin().await?, ["pin:acme"]);
        assert_eq!(shop().by_value()?, ["value:acme"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_borrowed_result_can_be_returned_from_a_spawned_task() -> Result<(), Error> {
    let task = Locks::memory().scope(async {
        let mut shop = shop();
        shop.lend()?.push('1');
        shop.lend_async().await?.push('2');
        Ok::<_, Error>(shop.tenant)
    });
    assert_eq!(tokio::spawn(task).await.unwrap()?, "acme12");
    Ok(())
}

trait Native {
    fn id(&self) -> u8;

    async fn required(&self) -> Held;

    fn sendable(&self, n: u8) -> impl Future<Output = Held> + Send;

    #[distributed_lock(key = "provided:<self.id()>")]
    async fn provided(&self) -> Held {
        held()
    }
}

impl Native for Shop {
    fn id(&self) -> u8 {
        7
    }

    #[distributed_lock(key = "required:<self.tenant>")]
    async fn required(&self) -> Held {
        held()
    }

    #[expect(clippy::manual_async_fn)]
    #[distributed_lock(key = "sendable:<self.tenant>:<n>")]
    fn sendable(&self, n: u8) -> impl Future<Output = Held> + Send {
        async move {
            tokio::task::yield_now().await;
            held()
        }
    }
}

#[tokio::test]
async fn native_trait_methods_lock() -> Result<(), Error> {
    isolated(async {
        assert_eq!(shop().required().await?, ["required:acme"]);
        assert_eq!(shop().provided().await?, ["provided:7"]);
        assert_eq!(shop().sendable(1).await?, ["sendable:acme:1"]);
        Ok(())
    })
    .await
}

#[async_trait]
trait Boxed: Sync {
    async fn pattern(&self, path: Path<String>, unused: String) -> Held;
    async fn traced_inside(&self, id: u8) -> Held;
    async fn traced_outside(&self, id: u8) -> Held;
    async fn count(&self, runs: &mut u8) -> Result<u8, Error>;

    #[distributed_lock(key = "provided:<id>", or_else = |_| Ok(Vec::new()))]
    async fn with_default(&self, mut id: u8) -> Held {
        id += 1;
        assert_eq!(id, 2);
        held()
    }
}

#[async_trait]
impl Boxed for Shop {
    #[distributed_lock(key = "<self.tenant>:<id>")]
    async fn pattern(&self, Path(id): Path<String>, _: String) -> Held {
        tokio::task::yield_now().await;
        drop(id);
        held()
    }

    #[tracing::instrument(skip(self))]
    #[distributed_lock(key = "<self.tenant>:inside:<id>")]
    async fn traced_inside(&self, id: u8) -> Held {
        assert_eq!(id, 1);
        held()
    }

    #[distributed_lock(key = "<self.tenant>:outside:<id>")]
    #[tracing::instrument(skip(self))]
    async fn traced_outside(&self, id: u8) -> Held {
        held()
    }

    #[idempotent(key = "count:<self.tenant>")]
    async fn count(&self, runs: &mut u8) -> Result<u8, Error> {
        *runs += 1;
        Ok(*runs)
    }
}

#[tokio::test]
async fn async_trait_methods_lock_while_their_future_runs() -> Result<(), Error> {
    let shop: &dyn Boxed = &shop();
    isolated(async {
        let path = Path("x".to_owned());
        assert_eq!(shop.pattern(path, String::new()).await?, ["acme:x"]);
        assert_eq!(shop.with_default(1).await?, ["provided:1"]);
        assert_eq!(shop.traced_inside(1).await?, ["acme:inside:1"]);
        assert_eq!(shop.traced_outside(1).await?, ["acme:outside:1"]);
        let mut runs = 0;
        shop.count(&mut runs).await?;
        assert_eq!(shop.count(&mut runs).await?, 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn instrument_works_on_either_side() -> Result<(), Error> {
    #[tracing::instrument(err)]
    #[distributed_lock(key = "a:<id>")]
    async fn above(id: u8, _: Shop) -> Held {
        held()
    }

    #[distributed_lock(key = "b:<id>")]
    #[tracing::instrument(err, skip(id))]
    async fn below(Path(id): Path<u8>, _: Shop) -> Held {
        held()
    }

    #[tracing::instrument]
    #[distributed_lock(key = "c:<id>")]
    fn plain_above(id: u8) -> Held {
        held()
    }

    #[idempotent(key = "d:<id>")]
    #[tracing::instrument(ret)]
    fn plain_below(id: u8) -> Held {
        held()
    }

    isolated(async {
        assert_eq!(above(1, shop()).await?, ["a:1"]);
        assert_eq!(below(Path(1), shop()).await?, ["b:1"]);
        assert_eq!(plain_above(1)?, ["c:1"]);
        assert_eq!(plain_below(1)?, ["d:1"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn generic_functions_lock() -> Result<(), Error> {
    #[distributed_lock(key = "<a>:<b>:<c>")]
    async fn generic<A, E, const N: usize>(
        a: &A,
        b: impl Display,
        c: &dyn Display,
    ) -> Result<Vec<String>, E>
    where
        A: Display + ?Sized,
        E: From<Error>,
    {
        assert_eq!(N, 3);
        Ok(held()?)
    }

    let keys = isolated(generic::<_, Error, 3>("a", 2, &'c')).await?;
    assert_eq!(keys, ["a:2:c"]);
    Ok(())
}

#[tokio::test]
async fn both_attributes_fit_one_function() -> Result<(), Error> {
    #[distributed_lock(key = "account:<account>")]
    #[idempotent(key = "event:<event>")]
    async fn apply(account: u8, event: u8, _: String) -> Held {
        held()
    }

    isolated(async {
        assert_eq!(apply(1, 2, String::new()).await?, ["account:1", "event:2"]);
        // The lower attribute comes first, so a replay does not need the account.
        let _account = Locks::current()?.lock("account:1").await?;
        assert_eq!(apply(1, 2, String::new()).await?.len(), 2);
        Ok(())
    })
    .await
}

#[test]
fn the_attribute_works_inside_macro_rules() -> Result<(), Error> {
    macro_rules! key_from_outside {
        ($name:ident, $key:literal, $ttl:expr, $output:ty, $body:block) => {
            #[distributed_lock(key = $key, ttl = $ttl)]
            fn $name(id: u8) -> $output $body
        };
    }
    macro_rules! function_from_outside {
        ($function:item) => {
            #[distributed_lock(key = "item:<id>")]
            $function
        };
    }
    macro_rules! method {
        ($receiver:ident, $pattern:pat) => {
            impl Shop {
                #[idempotent(key = "<self.tenant>:<id>")]
                fn generated(&$receiver, $pattern: Path<u8>) -> Held {
                    held()
                }
            }
        };
    }
    key_from_outside!(first, "fragments:<id>", "5s", Held, { held() });
    function_from_outside! {
        fn second(id: u8) -> Held {
            held()
        }
    }
    #[expect(non_local_definitions)]
    {
        method!(self, Path(id));
    }

    Locks::memory().scope_blocking(|| {
        assert_eq!(first(1)?, ["fragments:1"]);
        assert_eq!(second(2)?, ["item:2"]);
        assert_eq!(shop().generated(Path(3))?, ["acme:3"]);
        Ok(())
    })
}

#[test]
fn the_expansion_needs_no_prelude_and_hides_no_name() -> Result<(), Error> {
    #[no_implicit_prelude]
    mod bare {
        use ::fnlock as renamed;

        #[renamed::idempotent(key = "<__request>", crate = renamed, ttl = __ttl)]
        #[renamed::distributed_lock(key = "<__value>", crate = "renamed", permits = 2)]
        pub fn sum(
            __request: u8,
            __value: u8,
            __ttl: ::std::time::Duration,
        ) -> ::std::result::Result<u8, renamed::Error> {
            #![allow(clippy::identity_op)]
            ::std::result::Result::Ok(__request + __value + 0)
        }
    }

    let ttl = std::time::Duration::from_secs(30);
    assert_eq!(Locks::memory().scope_blocking(|| bare::sum(1, 2, ttl))?, 3);
    Ok(())
}

#[test]
fn a_large_body_is_stored_once() {
    const SIZE: usize = 64 * 1024;

    #[distributed_lock(key = "large")]
    async fn locked() -> Result<u8, Error> {
        let buffer = [1; SIZE];
        tokio::task::yield_now().await;
        Ok(std::hint::black_box(&buffer)[0])
    }

    #[idempotent(key = "large")]
    async fn recorded() -> Result<u8, Error> {
        let buffer = [1; SIZE];
        tokio::task::yield_now().await;
        Ok(std::hint::black_box(&buffer)[0])
    }

    for size in [size_of_val(&locked()), size_of_val(&recorded())] {
        assert!((SIZE..SIZE + 4096).contains(&size), "{size} bytes");
    }
}
