//! Fits the runtime's answer, and its error, to whatever the annotated function returns.
//!
//! The traits are here for their compile errors, which say what to change.

use std::ops::Deref;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::idempotent::{FinalErrors, Replay};
use crate::{Error, Outcome};

/// A return type that can carry the lock's error.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot carry a `fnlock::Error`",
    label = "the caller must learn when the lock is busy, lost or unreachable",
    note = "return a `Result` whose error implements `From<fnlock::Error>`, or add \
            `or_else = |error| ...` to the attribute",
    note = "for a web response, turn on fnlock's `axum` or `actix-web` feature"
)]
pub trait FromLockError {
    /// What the caller gets instead of the body's value.
    fn from_lock_error(error: Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<Error>> FromLockError for Result<T, E> {
    fn from_lock_error(error: Error) -> Self {
        Err(error.into())
    }
}

#[cfg(any(feature = "axum", feature = "actix-web"))]
macro_rules! responses {
    ($($response:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl FromLockError for $response {
            fn from_lock_error(error: Error) -> Self {
                error.into()
            }
        }
    )*};
}
#[cfg(feature = "axum")]
responses!(
    axum_core::response::Response,
    http::StatusCode,
    (http::StatusCode, String)
);
#[cfg(feature = "actix-web")]
responses!(actix_web::HttpResponse);

/// Without `or_else`.
pub fn or_error<R: FromLockError>(outcome: Result<R, Error>) -> R {
    outcome.unwrap_or_else(R::from_lock_error)
}

/// Gives an `or_else` closure its signature, so that it needs no annotations.
pub fn or_else<R, F: FnOnce(Error) -> R>(or_else: F) -> F {
    or_else
}

/// Stands for `impl IntoResponse`.
pub struct Axum;
/// Stands for `impl Responder`.
pub struct Actix;

/// A web framework whose feature is on.
#[diagnostic::on_unimplemented(
    message = "a `fnlock::Error` cannot become this response",
    label = "the client must learn when the lock is busy, lost or unreachable",
    note = "turn on fnlock's `axum` or `actix-web` feature, or add `or_else = |error| ...` to \
            the attribute"
)]
pub trait Enabled {}
#[cfg(feature = "axum")]
#[diagnostic::do_not_recommend]
impl Enabled for Axum {}
#[cfg(feature = "actix-web")]
#[diagnostic::do_not_recommend]
impl Enabled for Actix {}

/// To both frameworks a `Result` is a response, given the feature that makes the error one.
#[cfg(any(feature = "axum", feature = "actix-web"))]
pub fn or_response<Framework: Enabled, R>(outcome: Result<R, Error>) -> Result<R, Error> {
    outcome
}

/// No call compiles. Giving the body's type leaves the missing feature as the only error.
#[cfg(not(any(feature = "axum", feature = "actix-web")))]
pub fn or_response<Framework: Enabled, R>(_: Result<R, Error>) -> R {
    unreachable!("nothing implements `Enabled`")
}

/// Lets the body and `or_else` give different responders.
#[cfg(feature = "actix-web")]
pub fn either<L, R>(outcome: Result<L, R>) -> actix_web::Either<L, R> {
    outcome.map_or_else(actix_web::Either::Right, actix_web::Either::Left)
}

/// Without the feature, the body and `or_else` must give the same responder.
#[cfg(not(feature = "actix-web"))]
pub fn either<R>(outcome: Result<R, R>) -> R {
    let (Ok(responder) | Err(responder)) = outcome;
    responder
}

/// Tells whether the body returned its own error, for any return type.
///
/// Method lookup finds `failed` here for a `Result`, under any alias, and through `Deref` for the rest.
pub struct Returned<'a, R>(pub &'a R);

/// Any value but a `Result`.
pub struct NotAResult;

impl<T, E> Returned<'_, Result<T, E>> {
    /// Whether it is an `Err`.
    pub fn failed(&self) -> bool {
        self.0.is_err()
    }
}

impl NotAResult {
    /// Only an `Err` is a failure.
    pub fn failed(&self) -> bool {
        false
    }
}

impl<R> Deref for Returned<'_, R> {
    type Target = NotAResult;

    fn deref(&self) -> &NotAResult {
        &NotAResult
    }
}

/// An `Ok` value that a duplicate can be given.
#[diagnostic::on_unimplemented(
    message = "#[idempotent] cannot replay `{Self}`, which lacks `Serialize` or `DeserializeOwned`",
    label = "a duplicate call gets the first call's `Ok` value",
    note = "derive serde's `Serialize` and `Deserialize`, or set `replay = false`",
    note = "for a web handler, use `fnlock::web::IdempotencyLayer`"
)]
pub trait Replayable: Sized {
    /// How to store and restore it.
    fn replay() -> Replay<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Replayable for T {
    fn replay() -> Replay<T> {
        Replay::on()
    }
}

/// For `replay = true`.
pub fn replay<T: Replayable>() -> Replay<T> {
    T::replay()
}

/// Names the `Ok` type of a `Result` that may be written as an alias.
#[diagnostic::on_unimplemented(
    message = "#[idempotent] records only `Ok`, so the function must return a `Result`, not `{Self}`",
    note = "for a web handler, use `fnlock::web::IdempotencyLayer`"
)]
pub trait Recordable {
    /// The type that is recorded.
    type Value;
    /// The type that `record_err` is asked about.
    type Error;
}

#[diagnostic::do_not_recommend]
impl<T, E> Recordable for Result<T, E> {
    type Value = T;
    type Error = E;
}

/// Gives an `on_replay` closure its signature, so that it needs no annotations.
pub fn on_replay<R: Recordable, F: FnOnce(R::Value) -> R::Value>(on_replay: F) -> F {
    on_replay
}

/// An error that a duplicate can be given.
#[diagnostic::on_unimplemented(
    message = "`record_err` cannot replay `{Self}`, which lacks `Serialize` or `DeserializeOwned`",
    label = "a duplicate call gets the first call's final error",
    note = "derive serde's `Serialize` and `Deserialize`, with `#[serde(skip)]` on the variants \
            that are never final"
)]
pub trait ReplayableError: Sized {
    /// How to store and restore it.
    fn replay() -> Replay<Self>;
}

#[diagnostic::do_not_recommend]
impl<E: Serialize + DeserializeOwned> ReplayableError for E {
    fn replay() -> Replay<E> {
        Replay::on()
    }
}

/// Gives a `record_err` closure its signature, so that it needs no annotations.
pub fn record_err<R, F>(is_final: F) -> FinalErrors<R::Error, F>
where
    R: Recordable<Error: ReplayableError>,
    F: FnOnce(&R::Error) -> bool,
{
    FinalErrors {
        is_final,
        replay: ReplayableError::replay(),
    }
}

/// Takes the value out of a record's outcome.
pub fn settle<T, E>(
    outcome: Result<Result<Outcome<T>, E>, Error>,
    on_replay: impl FnOnce(T) -> T,
) -> Result<Result<T, E>, Error> {
    Ok(outcome?.map(|outcome| match outcome {
        Outcome::Ran(value) => value,
        Outcome::Replayed(value) => on_replay(value),
    }))
}
