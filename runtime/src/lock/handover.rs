//! Handing a held lock to another process, or to a later request, as text.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::request::MIN_TTL;
use super::{Guard, LockRequest};
use crate::engine::{CloseAction, block_on, random_token};
use crate::store::{Share, Token};
use crate::{Error, ErrorKind, Locks, duration};

/// A token is `fnlock2.<permits, or 0>.<ttl in ms>.<key>.<secret>`, with a dot after each key. The
/// secret is last, so that a token which was cut short is seen to be.
const VERSION: &str = "fnlock2";

/// So a token can stand in a URL, a header or a shell word as it is.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// What the keys are left to. It depends on all of the text, so an edited token fits no lock.
fn stored_token(text: &str) -> Token {
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&Sha256::digest(text)[..16]);
    Token::from_bytes(bytes)
}

impl Guard {
    /// Gives the lock away as text, for [`Locks::resume`] in a later request or another process.
    ///
    /// Nobody renews it in between, so it lasts for `life`, or what is left of `min_hold` if that is
    /// longer. Whoever has the text can take the lock, so keep it as you would a session's id.
    ///
    /// # Errors
    ///
    /// `Lost` if the lock had ended. `Unavailable` if Redis did not confirm; the key then expires by
    /// itself. `Config` for a `life` under 100 ms, or a lock that re-entered another; it is released.
    ///
    /// # Cancel safety
    ///
    /// Dropped half-way, it leaves the key taken for `life`.
    pub async fn into_token(mut self, life: Duration) -> Result<String, Error> {
        duration::check("life", life, MIN_TTL)?;
        let (secret, lease) = (random_token()?, &self.lease);
        if lease.handles.iter().any(|handle| handle.outer.is_some()) {
            let message =
                "this lock re-entered one that an outer call holds, so it cannot be handed over";
            return Err(Error::config(message).with_key(lease.key()));
        }
        let permits = match lease.handles.first().map(|handle| handle.share) {
            Some(Share::Permits(permits)) => permits,
            _ => 0,
        };
        let mut text = format!("{VERSION}.{permits}.{}", self.ttl.as_millis());
        for handle in lease.handles.iter() {
            text.push('.');
            text.extend(utf8_percent_encode(
                lease.locks.unprefixed(&handle.key),
                ESCAPED,
            ));
        }
        let text = format!("{text}.{}", secret.simple());
        let to = stored_token(&text);
        self.close(CloseAction::HandOver { to, life }).await?;
        Ok(text)
    }

    /// [`into_token`](Self::into_token) for plain code.
    ///
    /// # Errors
    ///
    /// As for `into_token`.
    pub fn into_token_blocking(self, life: Duration) -> Result<String, Error> {
        block_on(self.into_token(life))
    }
}

impl Locks {
    /// Takes over the lock that [`Guard::into_token`] gave away, with its `ttl` and its `owner`, but
    /// no `min_hold` or `max_hold`. This `Locks` needs the same prefix as that one. A token works once.
    ///
    /// # Errors
    ///
    /// `Lost` if the token was used before, or its `life` is over; a rival's lock is never touched.
    /// `InvalidKey` for text that is no token; `Unavailable` or `Config`.
    ///
    /// # Cancel safety
    ///
    /// Dropped half-way, it may use the token up and release the lock.
    pub async fn resume(&self, token: impl AsRef<str>) -> Result<Guard, Error> {
        let request = self.read_token(token.as_ref().trim()).ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidKey,
                "that is not a token from `into_token`, or not all of one",
            )
        })?;
        request.await
    }

    /// [`resume`](Self::resume) for plain code.
    ///
    /// # Errors
    ///
    /// As for `resume`.
    pub fn resume_blocking(&self, token: impl AsRef<str>) -> Result<Guard, Error> {
        block_on(self.resume(token))
    }

    fn read_token(&self, text: &str) -> Option<LockRequest> {
        let mut fields = text.strip_prefix(VERSION)?.strip_prefix('.')?.split('.');
        Token::try_parse(fields.next_back()?).ok()?;
        let permits = fields.next()?.parse().ok()?;
        let ttl = Duration::from_millis(fields.next()?.parse().ok()?);
        let keys = fields.map(|key| percent_decode_str(key).decode_utf8().ok());
        let request = self.lock_all(keys.collect::<Option<Vec<_>>>()?).ttl(ttl);
        let mut request = if permits == 0 {
            request.shared()
        } else {
            request.permits(permits)
        };
        request.terms.resumes = Some(stored_token(text));
        Some(request)
    }
}
