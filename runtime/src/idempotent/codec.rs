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
use self::encoder::{Encoder, Purpose};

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
/// For a `Some` around `None` or `()`; any other `Some` is written as its content. Tag 27 is an
/// object with a type name and arguments: `27(["Some", content])`.
const SOME: &[u8] = b"\xd8\x1b\x82\x64Some";
/// Tag 6, which format 1 has for [`SOME`].
const FORMAT_1_SOME: u8 = 0xc6;
/// Tag 64 (RFC 8746): the byte string that follows is a sequence of `u8`.
const U8_ARRAY: &[u8] = b"\xd8\x40";

pub(super) struct Encoded {
    pub(super) bytes: Vec<u8>,
    /// Whether format 1 encodes the value in just the same way.
    pub(super) fits_format_1: bool,
}

/// Appends `value` to `out`, giving up as soon as it takes more than `limit` bytes.
pub(super) fn encode<T: Serialize>(
    value: &T,
    out: Vec<u8>,
    limit: usize,
) -> Result<Encoded, String> {
    Encoder::encode(value, out, limit, Purpose::Result)
}

/// Encodes `value` so that the order of a map, a struct or a hash set leaves no trace, and nor
/// does a field that is `None`.
pub(super) fn encode_payload<T: Serialize + ?Sized>(value: &T) -> Result<Encoded, String> {
    Encoder::encode(value, Vec::with_capacity(128), usize::MAX, Purpose::Payload)
}

/// Encodes `value` as the fingerprints of format 1 did, which only sorted maps and structs.
pub(super) fn encode_format_1_payload<T: Serialize + ?Sized>(value: &T) -> Result<Encoded, String> {
    Encoder::encode(value, Vec::new(), usize::MAX, Purpose::Format1Payload)
}

/// The encoding of `()`.
pub(super) const ENCODED_UNIT: &[u8] = &[UNIT];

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
