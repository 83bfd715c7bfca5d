//! `#[idempotent]` and its records.
