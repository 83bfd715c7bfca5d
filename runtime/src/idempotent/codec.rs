//! Turns a result into the bytes of its record, and back.
//!
//! The bytes are CBOR (RFC 8949), laid out as `serde_json` lays out JSON. The mapping from serde is
//! our own because a replay must be exact: `ciborium` and `rmp-serde` turn `Some(())` and
//! `Some(None)` into `None` without a word, and `ron` cannot read a newtype inside a tagged enum.
//! Fingerprints need a serializer that sorts maps in any case, and share this one.

mod decoder;
mod encoder;
#[cfg(test)]
mod tests;

use serde::Serialize;
use serde::de::value::Error;
use serde::de::{DeserializeOwned, Error as _};

use self::decoder::Decoder;
use self::encoder::{Encoder, MapOrder};

// Major types: the top three bits of an item's first byte.
const UNSIGNED: u8 = 0x00;
const NEGATIVE: u8 = 0x20;
const BYTES: u8 = 0x40;
const TEXT: u8 = 0x60;
const MAJOR_TYPE: u8 = 0xe0;

// Whole first bytes.
const ARRAY: u8 = 0x9f;
const MAP: u8 = 0xbf;
const END: u8 = 0xff;
const BIG_UNSIGNED: u8 = 0xc2;
const BIG_NEGATIVE: u8 = 0xc3;
const FALSE: u8 = 0xf4;
const TRUE: u8 = 0xf5;
const NONE: u8 = 0xf6;
const UNIT: u8 = 0xf7;
const F32: u8 = 0xfa;
const F64: u8 = 0xfb;
/// Tag 6, for a `Some` around `None` or `()`. Any other `Some` is written as its content.
const SOME: u8 = 0xc6;

/// Encodes `value`, giving up as soon as it passes `limit` bytes.
pub(crate) fn encode<T: Serialize>(value: &T, limit: usize) -> Result<Vec<u8>, String> {
    Encoder::encode(value, limit, MapOrder::AsGiven).map_err(|error| error.to_string())
}

/// Encodes `value` so that the order of a map's entries or a struct's fields leaves no trace.
pub(super) fn encode_sorted<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, String> {
    Encoder::encode(value, usize::MAX, MapOrder::Sorted).map_err(|error| error.to_string())
}

/// Decodes all of `bytes`. Data that `T` has no place for is an error.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    Decoder::decode(bytes).map_err(|error| error.to_string())
}

/// Bounds recursion, so that no value and no bytes can overflow the stack.
#[derive(Default)]
struct Depth(usize);

impl Depth {
    /// Twice what `serde_json` parses, since options and newtypes count as levels here.
    const MAX: usize = 256;

    #[inline]
    fn enter(&mut self) -> Result<(), Error> {
        self.0 += 1;
        if self.0 > Self::MAX {
            return Err(Error::custom(format_args!(
                "it is nested more than {} levels deep",
                Self::MAX
            )));
        }
        Ok(())
    }

    #[inline]
    fn leave(&mut self) {
        self.0 -= 1;
    }
}
