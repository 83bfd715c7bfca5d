//! Reads a duration option that is written as a literal, such as `"1h30m"`.

use std::time::Duration;

use syn::{Lit, Result};

use crate::options::Setting;

/// The duration, or `None` for an expression, which only the runtime can check.
pub fn parse(setting: &Setting) -> Result<Option<Duration>> {
    let name = &setting.name;
    let text = match setting.literal() {
        None => return Ok(None),
        Some(Lit::Str(text)) => text.value(),
        Some(_) => {
            return Err(setting.error(format!(
                "`{name}` takes a string with a unit, as in `{name} = \"30s\"`, or a `Duration`"
            )));
        }
    };
    let duration = fnlock_duration::parse(&name.to_string(), &text).map_err(|problem| {
        setting.error(format!(
            "{text:?} is not a duration for `{name}`: {problem}; write one such as \"250ms\", \
             \"1.5s\" or \"1h30m\""
        ))
    })?;
    let minimum = match name.to_string().as_str() {
        "ttl" => Duration::from_millis(100),
        "max_hold" => Duration::from_millis(10),
        "window" => Duration::from_millis(1),
        _ => Duration::ZERO,
    };
    if duration < minimum {
        return Err(setting.error(format!("`{name}` must be at least \"{minimum:?}\"")));
    }
    Ok(Some(duration))
}
