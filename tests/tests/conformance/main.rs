//! One suite that every store and topology must pass.
//!
//! A test is an `async fn(&Backend)`, listed in its module's `on_every_backend!`. One that holds for
//! every kind of lock takes a `&Contest` instead, and is listed in `on_every_backend_and_kind!`.
//! `scripts/test --test conformance ::cluster` runs one backend.

#[macro_use]
mod backend;
mod contest;

mod batches;
mod cancellation;
mod combinations;
mod fencing;
mod handover;
mod locking;
mod loss;
mod min_hold;
mod operations;
mod owners;
mod permits;
mod prefixes;
mod records;
mod reentry;
mod several_keys;
mod shared;
mod waiting;
