//! The body of a record: whose run it was, for which payload, and what came of it.
//!
//! In order: the name's length (4 bytes, big-endian) and the name; `F` and a fingerprint of 32
//! bytes, or `-`; then `V` and the encoded value, or `X` and the reason why there is none.

pub(super) type Fingerprint = [u8; 32];

pub(super) struct Record<'a> {
    pub(super) name: &'a str,
    pub(super) fingerprint: Option<&'a Fingerprint>,
    pub(super) value: Result<&'a [u8], &'a str>,
}

impl<'a> Record<'a> {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let length = u32::try_from(self.name.len())
            .unwrap_or(u32::MAX)
            .to_be_bytes();
        let (marked, fingerprint): (&[u8], &[u8]) = match self.fingerprint {
            Some(fingerprint) => (b"F", fingerprint),
            None => (b"-", b""),
        };
        let (kind, rest): (&[u8], &[u8]) = match self.value {
            Ok(value) => (b"V", value),
            Err(reason) => (b"X", reason.as_bytes()),
        };
        [
            &length,
            self.name.as_bytes(),
            marked,
            fingerprint,
            kind,
            rest,
        ]
        .concat()
    }

    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (length, rest) = bytes.split_first_chunk()?;
        let (name, rest) =
            rest.split_at_checked(usize::try_from(u32::from_be_bytes(*length)).ok()?)?;
        let (fingerprint, rest) = match rest.split_first()? {
            (b'F', rest) => rest
                .split_first_chunk()
                .map(|(fingerprint, rest)| (Some(fingerprint), rest))?,
            (b'-', rest) => (None, rest),
            _ => return None,
        };
        let value = match rest.split_first()? {
            (b'V', value) => Ok(value),
            (b'X', reason) => Err(str::from_utf8(reason).ok()?),
            _ => return None,
        };
        Some(Self {
            name: str::from_utf8(name).ok()?,
            fingerprint,
            value,
        })
    }
}
