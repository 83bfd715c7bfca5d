//! What the attributes accept, and what their expansions do. Compile errors are in `tests/ui`.

mod arguments;
mod callers;
mod handlers;
mod keys;
mod lints;
mod names;
mod options;
mod returns;
mod shapes;

use fnlock::{Error, Locks};

/// Runs `test` with a store of its own as the default.
async fn isolated<T>(test: impl Future<Output = T>) -> T {
    fnlock_tests::in_time(Locks::memory().scope(test)).await
}

/// The keys that are held, or recorded, in the current store.
fn held() -> Result<Vec<String>, Error> {
    let listed = Locks::current()?.list_blocking("")?;
    let mut keys: Vec<String> = listed.into_iter().map(|(key, _)| key).collect();
    keys.sort();
    Ok(keys)
}

/// What a body returns to show which keys it ran under.
type Held = Result<Vec<String>, Error>;
