//! Makes [`Error`] an axum response.

use axum_core::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::RETRY_AFTER;

use super::Reply;
use crate::Error;

fn status(reply: &Reply) -> StatusCode {
    StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// The response's extensions hold the error, for middleware to log or restyle.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let reply = Reply::reported(&self);
        let mut response = (status(&reply), reply.text).into_response();
        if let Some(seconds) = reply.retry_after_seconds {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        response.extensions_mut().insert(self);
        response
    }
}

impl From<Error> for Response {
    fn from(error: Error) -> Self {
        error.into_response()
    }
}

impl From<Error> for StatusCode {
    fn from(error: Error) -> Self {
        status(&Reply::reported(&error))
    }
}

impl From<Error> for (StatusCode, String) {
    fn from(error: Error) -> Self {
        let reply = Reply::reported(&error);
        (status(&reply), reply.text.to_owned())
    }
}
