//! Reading a URL into plain data. No error from here quotes a value, which may be a password.

mod endpoint;
mod names;
mod parts;
mod query;
#[cfg(test)]
mod tests;

use std::fmt::Display;

pub(crate) use self::endpoint::Topology;
pub(crate) use self::endpoint::{Endpoint, TlsOptions};
use self::parts::Parts;
pub(crate) use self::query::Options;
use self::query::Query;
use crate::Error;

pub(crate) struct ParsedUrl {
    /// `None` for `memory://`.
    pub(crate) endpoint: Option<Endpoint>,
    pub(crate) options: Options,
    /// Other libraries' options. `None` stands for a name that may be part of a password.
    pub(crate) ignored: Vec<Option<String>>,
}

pub(crate) fn parse(text: &str) -> Result<ParsedUrl, Error> {
    let parts = Parts::split(text)?;
    let query = Query::read(&parts)?;
    Ok(ParsedUrl {
        endpoint: Endpoint::new(&parts, query.connection)?,
        options: query.options,
        ignored: query.ignored,
    })
}

pub(crate) fn feature_needed(feature: &str) -> Error {
    Error::config(format!(
        "this Redis deployment needs fnlock's `{feature}` feature; turn it on in Cargo.toml"
    ))
}

fn bad(problem: impl Display) -> Error {
    Error::config(format!("the Redis URL is not valid: {problem}"))
}

/// Fills `slot`, unless the URL has already said something else about `what`.
fn agree<T: PartialEq>(slot: &mut Option<T>, value: T, what: &str) -> Result<(), Error> {
    if slot.as_ref().is_some_and(|earlier| *earlier != value) {
        return Err(bad(format_args!(
            "it gives two different values for {what}; keep one"
        )));
    }
    *slot = Some(value);
    Ok(())
}
