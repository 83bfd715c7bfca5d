//! The one rule for a duration that is written as text, such as `1h30m`.
//!
//! It is a crate because both the attributes and the runtime need it, and a crate of macros can
//! export nothing else.

use std::time::Duration;

use humantime::DurationError;

/// 100 years: far past any real need, and far short of where a store would cut an expiry off.
pub const LONGEST: Duration = Duration::from_hours(100 * 8766);

/// Reads the value of the option `name`. Only `wait` can be `forever`, which is [`Duration::MAX`].
///
/// # Errors
///
/// What is wrong, in words that do not quote `text`.
pub fn parse(name: &str, text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("forever") {
        return (name == "wait")
            .then_some(Duration::MAX)
            .ok_or("only `wait` can be forever");
    }
    // humantime reads "5M" as five months, which is rarely what a lock's author meant.
    if text
        .split(|c: char| !c.is_alphabetic())
        .any(|unit| unit == "M")
    {
        return Err("`M` could be minutes (`m`) or months (`months`)");
    }
    match humantime::parse_duration(text) {
        Ok(duration) if duration > LONGEST => Err("it is over 100 years"),
        Ok(duration) => Ok(duration),
        Err(DurationError::UnknownUnit { unit, .. }) if unit.is_empty() => Err("it has no unit"),
        Err(DurationError::UnknownUnit { .. }) => Err("the unit is unknown"),
        Err(DurationError::NumberOverflow) => Err("it is too long or too precise"),
        Err(_) => Err("expected a number and a unit"),
    }
}
