//! Decides what an HTTP client is told about an [`Error`]: never a key or a server's details.

#[cfg(feature = "actix-web")]
mod actix;
#[cfg(feature = "axum")]
mod axum;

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
        // Rounded up and never zero, so that a client that obeys it does not spin.
        let retry_after_seconds = (error.kind() == ErrorKind::Busy).then(|| {
            let time = error.retry_after().unwrap_or_default();
            let part = u64::from(time.subsec_nanos() > 0);
            time.as_secs().saturating_add(part).max(1)
        });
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
