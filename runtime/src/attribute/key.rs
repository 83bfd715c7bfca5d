//! Writes a key from a template's texts and the values of its placeholders.
//!
//! Different values give different keys, because a key can be read back in only one way. Each
//! value but the last is a run of `%XX` escapes and of characters other than `%` and its
//! terminator, the first character of the next text. A reader that steps over whole escapes
//! therefore meets the terminator exactly where the value ends, even if it is a hex digit; the
//! macro refuses `%` as a terminator. The last value is what remains before the last text.

use std::fmt::{self, Display, Write};

use crate::key::MAX_KEY_BYTES;
use crate::{Error, ErrorKind};

/// A template's texts, and the values that go between them.
pub struct Key<'a>(pub &'a [&'a str], pub &'a [&'a dyn Display]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum EmptyValues {
    Allow,
    Refuse,
}

impl Key<'_> {
    /// Writes the key into `out`, which must be empty. `template` is for messages.
    pub(super) fn write(
        &self,
        out: &mut String,
        template: &str,
        empty_values: EmptyValues,
    ) -> Result<(), Error> {
        let invalid = |problem: fmt::Arguments<'_>| {
            let message = format!("no key can be made from `{template}`: {problem}");
            Err(Error::new(ErrorKind::InvalidKey, message))
        };
        let Self(texts, values) = *self;
        let mut texts = texts.iter().copied();
        let mut writer = Writer {
            out,
            terminator: None,
            overflowed: false,
        };
        // An overflow is sticky, and is reported once below.
        let _ = writer.push(texts.next().unwrap_or_default());

        for (position, (value, text)) in (1..).zip(values.iter().zip(texts)) {
            let start = writer.out.len();
            writer.terminator = text.chars().next().filter(|_| position < values.len());
            let written = write!(writer, "{value}");
            if writer.overflowed {
                break;
            }
            if written.is_err() {
                return invalid(format_args!(
                    "the `Display` of placeholder {position} returned an error"
                ));
            }
            if empty_values == EmptyValues::Refuse && writer.out.len() == start {
                return invalid(format_args!(
                    "placeholder {position} is empty, so calls that lack this value would be \
                     taken for one another; give each its own"
                ));
            }
            let _ = writer.push(text);
        }

        if writer.overflowed {
            return invalid(format_args!(
                "it would be over {MAX_KEY_BYTES} bytes; use an id or a hash of the long value"
            ));
        }
        if writer.out.is_empty() {
            return invalid(format_args!("it would be empty; pass a value that is not"));
        }
        Ok(())
    }
}

struct Writer<'a> {
    out: &'a mut String,
    /// `None` for the last value, which is written as it is.
    terminator: Option<char>,
    /// Kept here because a `Display` may swallow the error, and a key cut short could collide.
    overflowed: bool,
}

impl Writer<'_> {
    fn make_room(&mut self, bytes: usize) -> fmt::Result {
        self.overflowed |= self.out.len() + bytes > MAX_KEY_BYTES;
        if self.overflowed {
            Err(fmt::Error)
        } else {
            Ok(())
        }
    }

    fn push(&mut self, text: &str) -> fmt::Result {
        self.make_room(text.len())?;
        self.out.push_str(text);
        Ok(())
    }
}

impl Write for Writer<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let Some(terminator) = self.terminator else {
            return self.push(text);
        };
        // Escaping only lengthens, so a huge value is refused without being searched.
        self.make_room(text.len())?;
        let mut written = 0;
        for (at, special) in text.match_indices(['%', terminator]) {
            self.push(&text[written..at])?;
            for byte in special.bytes() {
                self.push(percent_encoding::percent_encode_byte(byte))?;
            }
            written = at + special.len();
        }
        self.push(&text[written..])
    }
}
