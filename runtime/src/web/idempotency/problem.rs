//! The layer's own answers, as the problem details of RFC 9457.

use bytes::Bytes;

use super::message::Message;
use crate::web::Reply;
use crate::{Error, ErrorKind};

/// Its texts are fixed and need no escaping in JSON, so nothing of a request is sent back.
#[derive(Clone, Copy)]
pub(super) struct Problem {
    status: u16,
    detail: &'static str,
    /// Whether the same request may soon get another answer.
    is_transient: bool,
}

impl Problem {
    pub(super) const NO_KEY: Self = Self::new(400, "This request needs an Idempotency-Key header.");
    pub(super) const BAD_KEY: Self = Self::new(
        400,
        "The Idempotency-Key must be 1 to 255 bytes of text, bare or in double quotes.",
    );
    pub(super) const SEVERAL_KEYS: Self =
        Self::new(400, "This request has more than one Idempotency-Key.");
    pub(super) const BROKEN_BODY: Self =
        Self::new(400, "The body of this request could not be read.");
    pub(super) const TOO_LARGE: Self = Self::new(413, "The body of this request is too large.");
    pub(super) const OTHER_REQUEST: Self = Self::new(
        422,
        "This Idempotency-Key was used with another method, path, query or body.",
    );
    pub(super) const FAILED: Self = Self::new(500, "The request could not be completed.");

    const fn new(status: u16, detail: &'static str) -> Self {
        Self {
            status,
            detail,
            is_transient: false,
        }
    }

    /// Logs the error, since the client is not told its cause.
    pub(super) fn reported(error: &Error) -> Self {
        let reply = Reply::reported(error);
        let detail = match error.kind() {
            ErrorKind::Busy => {
                "A request with this Idempotency-Key is still being processed. Try again shortly."
            }
            ErrorKind::Duplicate => {
                "A request with this Idempotency-Key has been processed, but its response was not \
                 kept. Do not send it again."
            }
            ErrorKind::Mismatch => Self::OTHER_REQUEST.detail,
            _ => reply.text,
        };
        Self {
            status: reply.status,
            detail,
            is_transient: matches!(error.kind(), ErrorKind::Busy | ErrorKind::Unavailable),
        }
    }

    /// With no `type`, the title is the status's own phrase.
    fn title(self) -> &'static str {
        match self.status {
            400 => "Bad Request",
            409 => "Conflict",
            413 => "Content Too Large",
            422 => "Unprocessable Content",
            503 => "Service Unavailable",
            _ => "Internal Server Error",
        }
    }
}

impl From<Problem> for Message {
    fn from(problem: Problem) -> Self {
        let (title, Problem { status, detail, .. }) = (problem.title(), problem);
        let json = format!(r#"{{"title":"{title}","status":{status},"detail":"{detail}"}}"#);
        let message = Self {
            status,
            headers: Vec::new(),
            body: Some(Bytes::from(json)),
        };
        let message = message.with_header("content-type", "application/problem+json");
        match problem.is_transient {
            true => message.with_header("retry-after", "1"),
            false => message,
        }
    }
}
