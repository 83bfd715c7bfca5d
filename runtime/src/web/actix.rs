//! Makes [`Error`] an actix-web response.

use actix_web::http::StatusCode;
use actix_web::http::header::{ContentType, RETRY_AFTER};
use actix_web::{HttpResponse, ResponseError};

use super::Reply;
use crate::Error;

impl ResponseError for Error {
    fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(Reply::to(self).status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    // The default would send the error's `Display`, which names the key.
    fn error_response(&self) -> HttpResponse {
        let reply = Reply::reported(self);
        let mut response = HttpResponse::build(self.status_code());
        if let Some(seconds) = reply.retry_after_seconds {
            response.insert_header((RETRY_AFTER, seconds));
        }
        response
            .content_type(ContentType::plaintext())
            .body(reply.text)
    }
}

/// The response's `error()` holds the error, for middleware to log or restyle.
impl From<Error> for HttpResponse {
    fn from(error: Error) -> Self {
        Self::from_error(error)
    }
}
