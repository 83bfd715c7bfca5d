//! Whether, and how, a result is kept for duplicates.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec;

const OFF: &str = "it does not keep its result for replay";

/// Holds the serde bounds as functions, so that a run without replay needs none.
pub struct Replay<T> {
    encode: fn(&T, usize) -> Result<Vec<u8>, String>,
    decode: fn(&[u8]) -> Result<T, String>,
    pub(super) is_on: bool,
}

impl<T> Replay<T> {
    /// Duplicates get the first run's value.
    #[must_use]
    pub fn on() -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self {
            encode: codec::encode,
            decode: codec::decode,
            is_on: true,
        }
    }

    /// Duplicates get `Duplicate`.
    #[must_use]
    pub fn off() -> Self {
        Self {
            encode: |_, _| Err(OFF.into()),
            decode: |_| Err(OFF.into()),
            is_on: false,
        }
    }

    /// The work is done whatever its `Serialize` does, so a panic there must not lose the record.
    pub(super) fn encode(&self, value: &T, limit: usize) -> Result<Vec<u8>, String> {
        let encoded = catch_unwind(AssertUnwindSafe(|| (self.encode)(value, limit)));
        encoded.unwrap_or_else(|_| Err("encoding its result panicked".into()))
    }

    pub(super) fn decode(&self, bytes: &[u8]) -> Result<T, String> {
        (self.decode)(bytes)
    }
}
