//! Other people's text and durations, made fit for a terminal.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::Value;

const ESCAPE: &str = r"\u{";

/// Control characters, and those that reorder or hide text. An accent is fine after its letter.
fn is_unprintable(character: char) -> bool {
    let is_escaped = || format!("a{character}").escape_debug().count() > 2;
    character.is_control() || (!character.is_ascii() && is_escaped())
}

pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        match is_unprintable(character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

/// Text to copy: no two look the same, and an ordinary one, backslashes and all, stays as it is.
///
/// The only escape is `\u{…}`. A table would hide a space at either end, so that is escaped too.
pub fn escaped(text: &str) -> String {
    let mut shown = String::new();
    for (at, character) in text.char_indices() {
        let needs_escape = match character {
            '\\' => text[at..].starts_with(ESCAPE),
            ' ' => at == 0 || at + 1 == text.len(),
            _ => is_unprintable(character),
        };
        match needs_escape {
            true => shown.extend(character.escape_unicode()),
            false => shown.push(character),
        }
    }
    shown
}

/// Undoes [`escaped`]. What that cannot have written stays as it is.
pub fn unescaped(shown: &str) -> String {
    let decode = || {
        let mut parts = shown.split(ESCAPE);
        let mut text = parts.next()?.to_owned();
        for part in parts {
            let (digits, rest) = part.split_once('}')?;
            text.push(char::from_u32(u32::from_str_radix(digits, 16).ok()?)?);
            text.push_str(rest);
        }
        (escaped(&text) == shown).then_some(text)
    };
    decode().unwrap_or_else(|| shown.into())
}

/// JSON itself escapes only the ASCII control characters.
pub fn json_line(out: &mut impl Write, value: &Value) -> io::Result<()> {
    let mut line = String::new();
    for character in value.to_string().chars() {
        if is_unprintable(character) {
            let mut units = [0; 2];
            let units = character.encode_utf16(&mut units).iter();
            line.extend(units.map(|unit| format!("\\u{unit:04x}")));
        } else {
            line.push(character);
        }
    }
    writeln!(out, "{line}")
}

/// The two largest units, down to seconds if there are any.
pub fn brief(time: Duration) -> String {
    let time = match time.as_secs() {
        0 => Duration::from_millis(time.subsec_millis().into()),
        seconds => Duration::from_secs(seconds),
    };
    let whole = humantime::format_duration(time).to_string();
    whole.split(' ').take(2).collect()
}
