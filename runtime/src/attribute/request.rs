//! Starts the request that an attribute runs: writes its keys and picks its `Locks`.

use std::cell::Cell;
use std::fmt::Display;

use super::key::{EmptyValues, Key};
use crate::idempotent::Site;
use crate::{Error, IdempotentRequest, LockRequest, Locks};

thread_local! {
    /// Keys are written here, so that the request's own copy is a call's only allocation for one.
    static SCRATCH: Cell<String> = const { Cell::new(String::new()) };
}

/// For `key = ..` on `#[distributed_lock]`.
pub fn lock(
    locks: Option<&Locks>,
    template: &'static str,
    keys: &[Key<'_>],
) -> Result<LockRequest, Error> {
    if let [key] = keys {
        return with_key(key, template, EmptyValues::Allow, |key| {
            with_locks(locks, |locks| locks.lock(key).label(template))
        });
    }
    let keys: Vec<String> = keys
        .iter()
        .map(|key| with_key(key, template, EmptyValues::Allow, |key| Ok(key.to_owned())))
        .collect::<Result<_, _>>()?;
    lock_all(locks, template, keys)
}

/// For `keys = ..` on `#[distributed_lock]`.
pub fn lock_all(
    locks: Option<&Locks>,
    label: &'static str,
    keys: impl IntoIterator<Item: AsRef<str>>,
) -> Result<LockRequest, Error> {
    with_locks(locks, |locks| locks.lock_all(keys).label(label))
}

/// For `#[idempotent]`.
pub fn idempotent(
    locks: Option<&Locks>,
    template: &'static str,
    key: &Key<'_>,
) -> Result<IdempotentRequest, Error> {
    with_key(key, template, EmptyValues::Refuse, |key| {
        with_locks(locks, |locks| locks.idempotent(key).label(template))
    })
}

/// Says which function makes the request: the one at `site`, in which `marker` is written.
pub fn made_by<F: Fn()>(
    request: IdempotentRequest,
    site: &'static Site,
    _marker: F,
    selectors: &[&dyn Display],
) -> IdempotentRequest {
    request.made_by(site.handler::<F>(selectors))
}

/// For `<value?>`. Taking a reference lets any number of others lie around the `Option`.
pub fn present<T>(value: &Option<T>) -> Option<&T> {
    value.as_ref()
}

fn with_locks<T>(locks: Option<&Locks>, start: impl FnOnce(&Locks) -> T) -> Result<T, Error> {
    match locks {
        Some(locks) => Ok(start(locks)),
        None => Ok(start(&Locks::current()?)),
    }
}

fn with_key<T>(
    key: &Key<'_>,
    template: &str,
    empty_values: EmptyValues,
    start: impl FnOnce(&str) -> Result<T, Error>,
) -> Result<T, Error> {
    // Taken rather than borrowed: a `Display` may itself call an annotated function, and the
    // thread may be running its destructors.
    let mut text = SCRATCH.try_with(Cell::take).unwrap_or_default();
    text.clear();
    let started = key
        .write(&mut text, template, empty_values)
        .and_then(|()| start(&text));
    let _ = SCRATCH.try_with(|scratch| scratch.set(text));
    started
}
