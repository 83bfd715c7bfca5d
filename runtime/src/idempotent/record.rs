//! The body of a record: whose run it was, for which payload, and what came of it.
//!
//! `docs/formats.md` has the layout. A record is written in format 1 whenever that can say all
//! there is to say, since a process that knows only format 1 can then replay it. To such a process
//! a record of format 2 is one without a fingerprint whose value does not decode: it answers
//! `Duplicate`, and neither runs the body nor blames the payload.

use super::codec::Encoded;
use super::fingerprint::Digest;

/// Follows the name in format 2. No CBOR item starts with its last byte.
const FORMAT_2: &[u8] = b"-V\xff";

/// What else in a program has the same key template as a function, from least to most alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rivals {
    #[default]
    None = 0,
    OtherFunctions = 1,
    /// A function of the same name, in another module or of another type.
    Namesakes = 2,
}

/// What tells a function's records from those of others, besides the name.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Origin<'a> {
    /// With `<>` for each placeholder. Empty if it is not known.
    pub(super) template: &'a str,
    /// The function's type arguments.
    pub(super) types: &'a str,
    pub(super) rivals: Rivals,
}

/// All of a record but its result.
#[derive(Debug, PartialEq)]
pub(super) struct Header<'a> {
    pub(super) name: &'a str,
    pub(super) fingerprint: Option<&'a Digest>,
    pub(super) origin: Origin<'a>,
    pub(super) needs_format_2: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub(super) enum Kind {
    Value = b'V',
    FinalError = b'E',
    /// The reason why there is neither.
    Missing = b'X',
}

#[derive(Debug, PartialEq)]
pub(super) struct Record<'a> {
    pub(super) header: Header<'a>,
    pub(super) kind: Kind,
    pub(super) content: &'a [u8],
}

impl Header<'_> {
    /// The record of what `encode` appends.
    pub(super) fn with_content(
        &self,
        kind: Kind,
        encode: impl FnOnce(Vec<u8>) -> Result<Encoded, String>,
    ) -> Result<Vec<u8>, String> {
        let format_2 = self.needs_format_2 || kind == Kind::FinalError;
        let start = self.to_bytes(kind, format_2);
        let length = start.len();
        let Encoded {
            mut bytes,
            fits_format_1,
        } = encode(start)?;
        if !format_2 && !fits_format_1 {
            bytes.splice(..length, self.to_bytes(kind, true));
        }
        Ok(bytes)
    }

    pub(super) fn with_reason(&self, reason: &str) -> Vec<u8> {
        let mut bytes = self.to_bytes(Kind::Missing, self.needs_format_2);
        bytes.extend_from_slice(reason.as_bytes());
        bytes
    }

    fn to_bytes(&self, kind: Kind, format_2: bool) -> Vec<u8> {
        let mut out = Vec::with_capacity(256);
        write_text(&mut out, self.name);
        if format_2 {
            out.extend_from_slice(FORMAT_2);
            write_text(&mut out, self.origin.template);
            write_text(&mut out, self.origin.types);
            out.push(b'0' + self.origin.rivals as u8);
        }
        match self.fingerprint {
            Some(digest) => {
                out.push(b'F');
                out.extend_from_slice(digest);
            }
            None => out.push(b'-'),
        }
        out.push(kind as u8);
        out
    }
}

impl<'a> Record<'a> {
    pub(super) fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let name = read_text(&mut bytes)?;
        let needs_format_2 = bytes.starts_with(FORMAT_2);
        let mut origin = Origin::default();
        if needs_format_2 {
            bytes.split_off(..FORMAT_2.len())?;
            origin.template = read_text(&mut bytes)?;
            origin.types = read_text(&mut bytes)?;
            origin.rivals = match bytes.split_off_first()? {
                b'0' => Rivals::None,
                b'1' => Rivals::OtherFunctions,
                b'2' => Rivals::Namesakes,
                _ => return None,
            };
        }
        let fingerprint = match bytes.split_off_first()? {
            b'F' => Some(read_array(&mut bytes)?),
            b'-' => None,
            _ => return None,
        };
        let kind = match bytes.split_off_first()? {
            b'V' => Kind::Value,
            b'E' => Kind::FinalError,
            b'X' => Kind::Missing,
            _ => return None,
        };
        let header = Header {
            name,
            fingerprint,
            origin,
            needs_format_2,
        };
        Some(Self {
            header,
            kind,
            content: bytes,
        })
    }
}

/// The same record without its result, for when Redis will not take the whole.
pub(crate) fn without_value(body: &[u8]) -> Vec<u8> {
    let Some(record) = Record::parse(body) else {
        return body.to_vec();
    };
    record.header.with_reason(match record.kind {
        Kind::Value => "Redis would not take its result",
        Kind::FinalError => "it failed for good, and Redis would not take its error",
        Kind::Missing => return body.to_vec(),
    })
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    let length = u32::try_from(text.len()).unwrap_or(u32::MAX);
    out.extend_from_slice(&length.to_be_bytes());
    out.extend_from_slice(text.as_bytes());
}

fn read_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let length = usize::try_from(u32::from_be_bytes(*read_array(bytes)?)).ok()?;
    str::from_utf8(bytes.split_off(..length)?).ok()
}

fn read_array<'a, const N: usize>(bytes: &mut &'a [u8]) -> Option<&'a [u8; N]> {
    bytes.split_off(..N)?.first_chunk()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::idempotent::codec;

    #[test]
    fn a_record_without_its_value_keeps_all_else() {
        let known = Origin {
            template: "pay:<>",
            types: "shop::Card",
            rivals: Rivals::Namesakes,
        };
        for (origin, kind) in [
            (Origin::default(), Kind::Value),
            (known, Kind::Value),
            (known, Kind::FinalError),
        ] {
            let header = Header {
                name: "pay",
                fingerprint: Some(&[7; 32]),
                origin,
                needs_format_2: origin == known,
            };
            let encode = |out| codec::encode(&"x".repeat(1000), out, usize::MAX);
            let short = without_value(&header.with_content(kind, encode).unwrap());

            let record = Record::parse(&short).unwrap();
            assert_eq!((record.header, record.kind), (header, Kind::Missing));
            let reason = str::from_utf8(record.content).unwrap();
            assert!(reason.contains("Redis would not take"), "{reason}");
            assert_eq!(without_value(&short), short);
        }
        assert_eq!(without_value(b"no record"), b"no record");
    }
}
