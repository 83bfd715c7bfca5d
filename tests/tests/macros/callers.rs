//! What a function's callers see: how deep calls can go, and `#[track_caller]`.

use std::panic::{Location, catch_unwind};

use fnlock::{Error, ErrorKind, Locks, distributed_lock, idempotent};
use fnlock_tests::fails_with;

use crate::held;

/// Defines functions that each call the next, and count them.
macro_rules! chain {
    ($attribute:ident: $name:ident $($rest:ident)*) => {
        #[$attribute(key = "<prefix>:<depth>")]
        pub async fn $name(prefix: &str, depth: usize) -> Result<usize, fnlock::Error> {
            chain!(@call prefix depth $($rest)*)
        }
        chain!($attribute: $($rest)*);
    };
    ($attribute:ident:) => {};
    (@call $prefix:ident $depth:ident $next:ident $($rest:ident)*) => {
        $next($prefix, $depth + 1).await
    };
    (@call $prefix:ident $depth:ident) => {
        Ok($depth)
    };
}

mod locks {
    use fnlock::distributed_lock;
    chain!(distributed_lock: a b c d e f g h i j k l m n o p);
}

mod records {
    use fnlock::idempotent;
    chain!(idempotent: a b c d e f g h i j k l m n o p);
}

#[tokio::test]
async fn sixteen_functions_that_call_each_other_can_be_spawned() {
    let locked = tokio::spawn(Locks::memory().scope(locks::a("lock", 1)));
    let recorded = tokio::spawn(Locks::memory().scope(records::a("record", 1)));
    assert_eq!(locked.await.unwrap().unwrap(), 16);
    assert_eq!(recorded.await.unwrap().unwrap(), 16);
}

#[track_caller]
#[distributed_lock(key = "lock")]
#[idempotent(key = "record:<exit>")]
fn callers_line(exit: &str, mut offset: u32) -> anyhow::Result<u32> {
    assert_eq!(
        held()?
            .iter()
            .filter(|key| *key == "lock" || key.ends_with(exit))
            .count(),
        2
    );
    offset += Location::caller().line();
    match exit {
        "return" => return Ok(offset),
        "question" => _ = exit.parse::<u8>()?,
        "bail" => anyhow::bail!("on purpose"),
        "panic" => panic!("on purpose"),
        _ => {}
    }
    Ok(offset)
}

#[test]
fn a_plain_function_tracks_its_caller_and_is_recorded() {
    Locks::memory().scope_blocking(|| {
        for exit in ["end", "return"] {
            let (first, line) = (callers_line(exit, 0).unwrap(), line!());
            assert_eq!(first, line);
            assert_eq!(callers_line(exit, 1000).unwrap(), line);
        }
        assert_eq!(held().unwrap(), ["record:end", "record:return"]);
    });
}

#[test]
fn a_tracking_function_that_fails_has_released_its_keys() {
    Locks::memory().scope_blocking(|| {
        assert!(callers_line("question", 0).is_err());
        assert!(callers_line("bail", 0).is_err());
        assert!(catch_unwind(|| callers_line("panic", 0)).is_err());
        assert_eq!(held().unwrap(), [""; 0]);
    });
}

#[test]
fn a_tracking_function_reenters_and_reports_a_loss() {
    #[track_caller]
    #[distributed_lock(key = "k", reentrant, lease = lease)]
    fn nest(depth: u8, lose: bool) -> Result<u8, Error> {
        if lose {
            Locks::current()?.force_release_blocking(lease.key())?;
            return Ok(0);
        }
        Ok(if depth == 0 {
            0
        } else {
            nest(depth - 1, false)? + 1
        })
    }

    Locks::memory().scope_blocking(|| {
        assert_eq!(nest(2, false).unwrap(), 2);
        fails_with(nest(0, true), ErrorKind::Lost);
    });
}

#[test]
fn a_return_that_a_macro_hides_is_still_recorded() {
    macro_rules! succeed {
        ($value:expr) => {
            return Ok($value)
        };
    }
    #[track_caller]
    #[idempotent(key = "k")]
    fn hidden(value: u8) -> Result<u8, Error> {
        succeed!(value)
    }

    let values = Locks::memory().scope_blocking(|| [1, 2].map(|value| hidden(value).unwrap()));
    assert_eq!(values, [1, 1]);
}
