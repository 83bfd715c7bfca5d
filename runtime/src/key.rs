//! Which keys are valid, and how the prefix is put on.

use std::sync::Arc;

use crate::slot;
use crate::{Error, ErrorKind};

pub(crate) const MAX_KEY_BYTES: usize = 4096;

/// A key as the store sees it, prefix included.
pub(crate) type Key = Arc<str>;

pub(crate) fn unprefixed(prefix_bytes: usize, key: &str) -> &str {
    key.get(prefix_bytes..).unwrap_or(key)
}

/// The last `added_bytes` of `prefix` count as part of the key, so that whatever a handle from
/// `with_prefix` can lock, its parent can name.
pub(crate) fn prefixed(prefix: &str, added_bytes: usize, key: &str) -> Result<Key, Error> {
    let invalid = |message: String| Err(Error::new(ErrorKind::InvalidKey, message));
    if key.is_empty() {
        return invalid("the key is empty; check the value that it is made from".into());
    }
    if added_bytes + key.len() > MAX_KEY_BYTES {
        return invalid(format!(
            "the key has {} bytes, and the limit is {MAX_KEY_BYTES}; use an id or a hash instead",
            added_bytes + key.len()
        ));
    }
    let full: Key = match prefix {
        "" => key.into(),
        _ => [prefix, key].concat().into(),
    };
    if slot::is_helper(&full) {
        return invalid(format!(
            "the key {key:?} ends like one of fnlock's own helper keys; choose another"
        ));
    }
    Ok(full)
}
