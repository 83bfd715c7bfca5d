//! Reads the `Idempotency-Key` header: a string of RFC 8941, or the bare text that most clients send.

use std::borrow::Cow;

use super::problem::Problem;

pub(super) const HEADER: &str = "idempotency-key";
const MAX_BYTES: usize = 255;

/// The key in the header's `values`, if there are any. A proxy may have repeated the header.
pub(super) fn parse<'a>(
    values: impl Iterator<Item = &'a [u8]>,
) -> Result<Option<Cow<'a, str>>, Problem> {
    let mut found = None;
    for value in values {
        let key = parse_one(value).ok_or(Problem::BAD_KEY)?;
        if found.is_some_and(|earlier| earlier != key) {
            return Err(Problem::SEVERAL_KEYS);
        }
        found = Some(key);
    }
    Ok(found)
}

fn parse_one(value: &[u8]) -> Option<Cow<'_, str>> {
    let text = str::from_utf8(value.trim_ascii()).ok()?;
    let key = match text.strip_prefix('"') {
        Some(quoted) => Cow::Owned(unquote(quoted)?),
        None => Cow::Borrowed(text),
    };
    ((1..=MAX_BYTES).contains(&key.len()) && !key.contains(char::is_control)).then_some(key)
}

/// Reads up to the closing quote. Only parameters may follow it, and they mean nothing here.
fn unquote(text: &str) -> Option<String> {
    let mut key = String::with_capacity(text.len());
    let mut rest = text.chars();
    loop {
        match rest.next()? {
            '"' => return matches!(rest.next(), None | Some(';')).then_some(key),
            '\\' => key.push(rest.next().filter(|next| matches!(next, '"' | '\\'))?),
            other => key.push(other),
        }
    }
}
