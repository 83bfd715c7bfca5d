//! Taking a lock, holding it, and running a body under it.

mod acquire;
mod batch;
mod body;
mod guard;
mod handover;
mod lease;
mod nesting;
mod one_or_many;
mod request;
mod run;

pub(crate) use self::acquire::{Acquired, Caller};
pub use self::body::MaybeRunning;
pub use self::guard::Guard;
pub use self::lease::Lease;
pub(crate) use self::nesting::enclosing_bodies;
pub(crate) use self::request::MAX_KEYS;
pub use self::request::{LockRequest, OnLost};
pub(crate) use self::run::conclude;
pub use self::run::{LockCall, Running};
