//! Whether, and how, a result is kept for duplicates.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec::{self, Encoded};

pub(super) const OFF: &str = "it does not keep its result for replay";

/// Holds the serde bounds as functions, so that a run without replay needs none.
pub struct Replay<T> {
    encode: fn(&T, Vec<u8>, usize) -> Result<Encoded, String>,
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
            encode: |_, _, _| Err(OFF.into()),
            decode: |_| Err(OFF.into()),
            is_on: false,
        }
    }

    /// The work is done whatever its `Serialize` does, so a panic there must not lose the record.
    pub(super) fn encode(&self, value: &T, out: Vec<u8>, limit: usize) -> Result<Encoded, String> {
        let encoded = catch_unwind(AssertUnwindSafe(|| (self.encode)(value, out, limit)));
        encoded.unwrap_or_else(|_| Err("encoding its result panicked".into()))
    }

    pub(super) fn decode(&self, bytes: &[u8]) -> Result<T, String> {
        (self.decode)(bytes)
    }
}

/// Which errors are recorded like a success, and how.
pub struct FinalErrors<E, P> {
    pub(crate) is_final: P,
    pub(crate) replay: Replay<E>,
}

impl<E> FinalErrors<E, fn(&E) -> bool> {
    /// Every error frees the key.
    #[must_use]
    pub fn none() -> Self {
        Self {
            is_final: |_| false,
            replay: Replay::off(),
        }
    }
}
