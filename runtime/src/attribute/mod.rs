//! What the attributes' expansions call. Not part of the public API: it changes with the macros.

pub mod detach;
mod key;
mod request;
mod returns;
mod run;

// An expansion cannot trust the prelude, since user code may shadow it.
pub use std::any::{type_name, type_name_of_val};
pub use std::convert::identity;
pub use std::option::Option::{None, Some};
pub use std::pin::pin;
pub use std::primitive::u32;
pub use std::result::Result::{Err, Ok};
pub use std::time::Duration;

pub use crate::engine::block_on;
pub use inventory::submit;

pub use self::key::Key;
pub use self::request::{idempotent, lock, lock_all, made_by, present};
pub use self::returns::{
    Actix, Axum, Returned, either, on_replay, or_else, or_error, or_response, record_err, replay,
    settle,
};
pub use self::run::{maybe, start_lock, start_record};
pub use crate::duration::parse_duration;
pub use crate::idempotent::{FinalErrors, Replay, Site};
