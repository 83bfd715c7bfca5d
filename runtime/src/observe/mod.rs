//! Everything that fnlock tells `tracing`. When all is well, nothing is above the debug level.

mod meter;

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tracing::{Span, debug, debug_span, info, warn};

pub(crate) use self::meter::Meter;
use crate::engine::Loss;
use crate::{Error, ErrorKind};

const TARGET: &str = "fnlock";

/// For events on fnlock's own thread: a subscriber that panics there must not end the work that
/// every caller depends on.
fn shielded(event: impl FnOnce()) {
    _ = catch_unwind(AssertUnwindSafe(event));
}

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

pub(crate) fn lost(key: &str, loss: Loss) {
    shielded(|| warn!(target: TARGET, key, "{}", Error::from(loss)));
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
    warn!(target: TARGET, "releases or records were still pending at the end of the shutdown's time limit");
}

pub(crate) fn disconnected(address: &impl Display, error: &Error) {
    shielded(|| warn!(target: TARGET, %address, %error, "no connection to Redis"));
}

pub(crate) fn reconnected(address: &impl Display) {
    shielded(|| info!(target: TARGET, %address, "reconnected to Redis"));
}

pub(crate) fn unknown_option(name: Option<&str>) {
    warn!(target: TARGET, name, "the Redis URL has an option that fnlock does not know");
}

/// A command that the server denies or lacks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Missing {
    Info,
    Wait,
    PubSub,
}

pub(crate) fn missing(missing: Missing) {
    let consequence = match missing {
        Missing::Info => "INFO, so there is no restart grace and no check of the eviction policy",
        Missing::Wait => {
            "WAIT, so locks are not confirmed by a replica, and a failover may lose them"
        }
        Missing::PubSub => "pub/sub (SUBSCRIBE), so waiters poll instead of being woken",
    };
    shielded(|| warn!(target: TARGET, "Redis does not allow {consequence}"));
}
