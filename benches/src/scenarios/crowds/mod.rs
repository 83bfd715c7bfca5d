//! What crowds and large values cost, and what they do to a caller who has no part in them.
//!
//! These have no peers, and each row runs once.

mod bystander;
pub mod clients;
pub mod flood;
pub mod large_values;
pub mod pollers;
pub mod refusals;
pub mod semaphore;
