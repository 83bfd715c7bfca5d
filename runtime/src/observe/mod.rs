//! Everything that fnlock tells `tracing`. When all is well, nothing is above the debug level.

mod logger;
mod meter;

use tracing::{Span, debug, debug_span, warn};

pub(crate) use self::logger::{Logger, Missing, Notice};
pub(crate) use self::meter::Meter;
use crate::{Error, ErrorKind};

const TARGET: &str = "fnlock";

pub(crate) fn waiting(template: &'static str, key: &str) -> Span {
    debug_span!(target: TARGET, "fnlock.wait", template, key)
}

pub(crate) fn holding(template: &'static str, key: &str) -> Span {
    debug_span!(target: TARGET, "fnlock.hold", template, key)
}

pub(crate) fn refused(template: &'static str, error: &Error) {
    if error.kind() == ErrorKind::Busy {
        debug!(target: TARGET, template, key = error.key(), "the key is busy");
    } else {
        debug!(target: TARGET, template, %error, "the call was refused");
    }
}

pub(crate) fn replayed(template: &'static str, key: &str) {
    debug!(target: TARGET, template, key, "a duplicate got the first run's result");
}

pub(crate) fn unconfirmed(key: &str, what: &str, error: &Error) {
    warn!(target: TARGET, key, %error, "the {what} is not confirmed yet; retrying in the background");
}

pub(crate) fn not_replayable(key: &str, cause: &str) {
    warn!(target: TARGET, key, cause, "the result cannot be kept for replay, so duplicates will get `Duplicate`");
}

pub(crate) fn cannot_replay(template: &'static str, error: &Error) {
    warn!(target: TARGET, template, %error, "a record cannot be replayed");
}

#[cfg(any(feature = "axum", feature = "actix-web"))]
pub(crate) fn responded(status: u16, error: &Error) {
    if status >= 500 {
        tracing::error!(target: TARGET, %error, status, "a request failed on its lock");
    } else {
        debug!(target: TARGET, %error, status, "a request was refused");
    }
}

pub(crate) fn unflushed() {
    warn!(target: TARGET, "bodies, releases or records were still pending at the end of the shutdown's time limit");
}

pub(crate) fn cut_short() {
    warn!(target: TARGET, "a detached call was cancelled half-way, since it has no runtime to go on in; await `Locks::shutdown` before the runtime stops");
}

pub(crate) fn unknown_option(name: Option<&str>) {
    warn!(target: TARGET, name, "the Redis URL has an option that fnlock does not know");
}
