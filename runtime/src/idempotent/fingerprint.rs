//! The digest that tells one payload from another.

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::codec;

/// SHA-256 of the value's encoding with every map sorted, so it is the same in every process.
pub(crate) fn fingerprint<T: Serialize + ?Sized>(value: &T) -> Result<[u8; 32], String> {
    Ok(Sha256::digest(codec::encode_sorted(value)?).into())
}
