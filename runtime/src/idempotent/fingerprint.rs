//! The digest that tells one payload from another.

use serde::Serialize;
use sha2::{Digest as _, Sha256};

use super::codec;

pub(super) type Digest = [u8; 32];

/// SHA-256 of an encoding that equal payloads share, in every process.
#[derive(Clone, Debug)]
pub(super) struct Fingerprint {
    pub(super) digest: Digest,
    /// What a record of format 1 has for this payload, unless that is sure to be `digest`.
    pub(super) format_1: Option<Digest>,
}

impl Fingerprint {
    pub(super) fn of<T: Serialize + ?Sized>(payload: &T) -> Result<Self, String> {
        let encoded = codec::encode_payload(payload)?;
        let format_1 = match encoded.fits_format_1 {
            true => None,
            false => Some(codec::encode_format_1_payload(payload)?),
        };
        Ok(Self {
            digest: Sha256::digest(encoded.bytes).into(),
            format_1: format_1.map(|encoded| Sha256::digest(encoded.bytes).into()),
        })
    }

    pub(super) fn matches(&self, recorded: &Digest) -> bool {
        self.digest == *recorded || self.format_1.as_ref() == Some(recorded)
    }
}
