//! What the attributes' expansions call. Not part of the public API: it changes with the macros.

mod key;
mod name;
mod request;
mod returns;

// An expansion cannot trust the prelude, since user code may shadow it.
pub use std::option::Option::{None, Some};
pub use std::result::Result::{Err, Ok};
pub use std::time::Duration;

pub use self::key::Key;
pub use self::name::function_path;
pub use self::request::{idempotent, lock, lock_all};
pub use self::returns::{
    Actix, Axum, Returned, either, on_replay, or_else, or_error, or_response, replay, settle,
};
pub use crate::duration::parse_duration;
pub use crate::idempotent::Replay;
