//! Other people's text and durations, made fit for a terminal.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::Value;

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

/// Also doubles backslashes, so that two keys never look the same.
pub fn escaped(text: &str) -> String {
    printable(&text.replace('\\', r"\\"))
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
