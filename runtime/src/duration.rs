//! Durations that are given at run time, by the rule that the attributes follow.

use std::time::Duration;

pub(crate) use fnlock_duration::LONGEST;

use crate::Error;

/// Reads the value of the option `name`, such as `1h30m`. Only `wait` can be `forever`.
///
/// # Errors
///
/// `Config`, with a message that names the option and does not quote `text`.
pub fn parse_duration(name: &str, text: &str) -> Result<Duration, Error> {
    fnlock_duration::parse(name, text).map_err(|problem| {
        Error::config(format!(
            "`{name}` is not a duration: {problem}; write one such as 250ms, 1.5s or 1h30m"
        ))
    })
}

/// Refuses a value of the option `name` that is under `shortest` or over [`LONGEST`].
pub(crate) fn check(name: &str, duration: Duration, shortest: Duration) -> Result<(), Error> {
    if (shortest..=LONGEST).contains(&duration) {
        return Ok(());
    }
    Err(Error::config(format!(
        "`{name}` must be between {shortest:?} and 100 years"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_clear_unit_and_at_most_100_years() {
        for (name, text, expected) in [
            ("ttl", " 1h30m ", Duration::from_mins(90)),
            ("ttl", "1.5s", Duration::from_millis(1500)),
            ("ttl", "100years", LONGEST),
            ("wait", "Forever", Duration::MAX),
        ] {
            assert_eq!(parse_duration(name, text).unwrap(), expected);
        }
        for (name, text, why) in [
            ("ttl", "5M", "minutes"),
            ("ttl", "1h 5 M", "minutes"),
            ("ttl", "5", "no unit"),
            ("ttl", "-1s", "a number"),
            ("ttl", "forever", "only `wait`"),
            ("wait", "100years 1s", "over 100 years"),
        ] {
            let error = parse_duration(name, text).unwrap_err().to_string();
            assert!(error.contains(name) && error.contains(why), "{error}");
        }
    }
}
