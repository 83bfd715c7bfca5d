//! Layers for axum and actix-web: [`IdempotencyLayer`] and [`DetachLayer`].
//!
//! With either feature an [`Error`] is also a response, which never shows a key or a server's
//! details.

#[cfg(feature = "actix-web")]
mod actix;
#[cfg(feature = "axum")]
mod axum;
mod detach;
mod idempotency;

pub use self::detach::{DetachLayer, DetachService};
pub use self::idempotency::{IdempotencyLayer, IdempotencyService, is_final};
use crate::{Error, ErrorKind, observe};

/// The client's view of an error. The frameworks disagree on their `http` types, hence the numbers.
struct Reply {
    status: u16,
    text: &'static str,
    retry_after_seconds: Option<u64>,
}

impl Reply {
    fn to(error: &Error) -> Self {
        let (status, text) = match error.kind() {
            ErrorKind::Busy => (
                409,
                "Another request is working on this. Try again shortly.",
            ),
            ErrorKind::Duplicate => (409, "This request has already been processed."),
            ErrorKind::InvalidKey => (400, "An identifier in this request is empty or too long."),
            ErrorKind::Mismatch => (422, "This identifier was used for a different request."),
            ErrorKind::Unavailable => (503, "The service is unavailable. Try again shortly."),
            _ => (500, "The request could not be completed."),
        };
        // Not the time left on the lease: a holder is nearly always done long before that.
        let retry_after_seconds = (error.kind() == ErrorKind::Busy).then_some(1);
        Self {
            status,
            text,
            retry_after_seconds,
        }
    }

    /// For an error that ends here. The client is not told the cause, so the log is.
    fn reported(error: &Error) -> Self {
        let reply = Self::to(error);
        observe::responded(reply.status, error);
        reply
    }
}
