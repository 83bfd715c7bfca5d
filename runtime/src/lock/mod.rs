//! Taking a lock, holding it, and running a body under it.

mod acquire;
mod guard;
mod lease;
mod nesting;
mod one_or_many;
mod request;
mod run;

pub(crate) use self::acquire::{Acquired, Caller};
pub use self::guard::Guard;
pub use self::lease::Lease;
pub use self::request::{LockRequest, OnLost};
pub(crate) use self::run::{Running, conclude};
