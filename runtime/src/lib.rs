//! Distributed locks and idempotency on Redis, as one attribute on a function.
//!
//! The attributes call [`Locks`], which can also be used directly:
//!
//! ```
//! # fn main() -> Result<(), fnlock::Error> {
//! use fnlock::{ErrorKind, Locks};
//!
//! let locks = Locks::memory();
//! let guard = locks.lock("order:42").blocking()?;
//! let refused = locks.lock("order:42").blocking().unwrap_err();
//! assert_eq!(refused.kind(), ErrorKind::Busy);
//! guard.release_blocking()
//! # }
//! ```
//!
//! # Features
//!
//! | feature | default | adds |
//! | --- | --- | --- |
//! | `sentinel` | yes | `redis-sentinel://` URLs |
//! | `cluster` | yes | `redis-cluster://` URLs, and plain URLs of cluster nodes |
//! | `tls` | no | `rediss://` URLs, with rustls |
//! | `axum`, `actix-web` | no | [`Error`] as an HTTP response, and the layers in `fnlock::web` |
//! | `metrics` | no | wait time, hold time, outcomes and locks held, through the `metrics` crate |

#![warn(missing_docs)]
#![cfg_attr(
    not(test),
    warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

#[doc(hidden)]
#[path = "attribute/mod.rs"]
pub mod __private;
mod builder;
mod check;
mod clock;
mod current;
mod detach;
mod duration;
mod engine;
mod error;
mod health;
mod idempotent;
mod key;
mod listing;
mod lock;
mod locks;
mod observe;
mod operator;
mod shutdown;
mod simulator;
mod slot;
mod status;
mod store;
mod sync;
mod target;
#[cfg(feature = "tls")]
mod tls;
mod url;
#[cfg(any(feature = "axum", feature = "actix-web"))]
pub mod web;

#[doc = include_str!("attribute/distributed_lock.md")]
#[doc = include_str!("attribute/reference.md")]
pub use fnlock_macros::distributed_lock;
#[doc = include_str!("attribute/idempotent.md")]
#[doc = include_str!("attribute/reference.md")]
pub use fnlock_macros::idempotent;
/// The `redis` crate that [`Builder`] takes a client and its settings from.
pub use redis;

pub use crate::builder::Builder;
pub use crate::error::{Error, ErrorKind};
pub use crate::health::{Health, Protection, Topology};
pub use crate::idempotent::{BatchOutcome, IdempotentBatch, IdempotentRequest, Outcome};
pub use crate::listing::Listing;
pub use crate::lock::{Guard, Lease, LockRequest, OnLost};
pub use crate::locks::Locks;
pub use crate::simulator::Simulator;
pub use crate::status::{Holder, Status, Waiter};
