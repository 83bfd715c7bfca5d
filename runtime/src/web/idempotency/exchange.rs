//! One request with a key, from its head to its response, for either framework.

use std::array;
use std::fmt::{self, Display, Write};
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, Stream};
use sha2::{Digest, Sha256};

use super::message::Message;
use super::problem::Problem;
use super::{Settings, body, key};
use crate::detach::Started;
use crate::{Error, ErrorKind, IdempotentRequest, Locks, Status};

/// The name in every record, and so part of what is stored.
const NAME: &str = "Idempotency-Key";
const TEMPLATE: &str = "idempotency:<key>:<account>";
const REPLAYED: &str = "idempotent-replayed";

/// A framework's response.
pub(super) trait Response {
    fn head(&self) -> Message;

    /// A copy of the body, if it ends cleanly within `limit` bytes. Either way the response can
    /// still be sent whole.
    async fn copy_body(&mut self, limit: usize) -> Option<Bytes>;
}

/// A request's head, as far as it matters here.
pub(super) struct Head<'a, Keys> {
    pub(super) method: &'a str,
    /// As the client sent them, whatever a router has stripped since.
    pub(super) path: &'a str,
    pub(super) query: Option<&'a str>,
    /// The values of the `Idempotency-Key` header.
    pub(super) keys: Keys,
    pub(super) content_length: Option<&'a [u8]>,
}

pub(super) struct Exchange {
    settings: Arc<Settings>,
    key: String,
    /// Of the method, path and query, and later of the body too.
    digest: Sha256,
    pub(super) started: Started,
}

/// Why a run leaves no record.
enum Unrecorded {
    StatusNotKept,
    Failed(Error),
}

impl From<Error> for Unrecorded {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Exchange {
    /// `None` for a request that passes through.
    pub(super) fn open<'a>(
        settings: &Arc<Settings>,
        head: Head<'a, impl Iterator<Item = &'a [u8]>>,
        account: impl FnOnce() -> String,
    ) -> Result<Option<Self>, Problem> {
        if !matches!(head.method, "POST" | "PATCH") {
            return Ok(None);
        }
        let key = match key::parse(head.keys)? {
            Some(key) => key,
            None if settings.requires_key => return Err(Problem::NO_KEY),
            None => return Ok(None),
        };
        let declared = head
            .content_length
            .and_then(|length| str::from_utf8(length).ok()?.parse::<u64>().ok());
        if declared.is_some_and(|length| length > settings.max_body_size as u64) {
            return Err(Problem::TOO_LARGE);
        }
        let mut digest = Sha256::new();
        // None of the three can hold a line break.
        for part in [head.method, head.path, head.query.unwrap_or_default()] {
            digest.update(part);
            digest.update("\n");
        }
        Ok(Some(Self {
            settings: settings.clone(),
            key: stored_key(&key, &account()),
            digest,
            started: Started::default(),
        }))
    }

    pub(super) async fn read_body<E>(
        &mut self,
        mut chunks: impl Stream<Item = Result<Bytes, E>> + Unpin,
    ) -> Result<Bytes, Message> {
        let read = body::read(&mut chunks, self.settings.max_body_size).await;
        let body = read.map_err(|partial| match partial.interruption {
            Some(_) => Problem::BROKEN_BODY,
            None => Problem::TOO_LARGE,
        })?;
        self.digest.update(&body);
        Ok(body)
    }

    /// The handler's response if this request is the one to run it, and else the layer's answer.
    pub(super) async fn run<R: Response>(
        self,
        handler: impl Future<Output = R>,
    ) -> Result<R, Message> {
        let (settings, key) = (&*self.settings, &self.key);
        let fingerprint = Fingerprint(self.digest.finalize().into());
        let mut handled = None;
        let body = |_| async {
            self.started.set();
            let caught = AssertUnwindSafe(handle(handler, settings)).catch_unwind();
            let (response, kept) = match caught.await {
                Ok((response, kept)) => (Ok(response), kept),
                // A panic may come after the effect, so it is a 500 like any other.
                Err(panic) => (Err(panic), settings.kept(Problem::FAILED.into())),
            };
            handled = Some(response);
            kept.ok_or(Unrecorded::StatusNotKept)
        };
        let outcome = settings.request(key, &fingerprint).run(body).await;

        match (handled, outcome) {
            // Even if the claim was lost meanwhile: the client must learn what was done.
            (Some(Ok(response)), _) => Ok(response),
            (Some(Err(panic)), _) => resume_unwind(panic),
            (None, Ok(message)) => Err(message.into_inner().with_header(REPLAYED, "true")),
            (None, Err(Unrecorded::Failed(error))) => {
                let is_busy = error.kind() == ErrorKind::Busy;
                if is_busy && Box::pin(fingerprint.differs_from_run(&settings.locks, key)).await {
                    return Err(Problem::OTHER_REQUEST.into());
                }
                Err(Problem::reported(&error).into())
            }
            (None, Err(Unrecorded::StatusNotKept)) => Err(Problem::FAILED.into()),
        }
    }
}

/// The digest of a request. A record holds it; until then, the claim's owner shows its start.
struct Fingerprint([u8; 32]);

impl Fingerprint {
    fn as_owner(&self) -> impl Display {
        let start = u64::from_be_bytes(array::from_fn(|index| self.0[index]));
        fmt::from_fn(move |f| write!(f, "{start:016x}"))
    }

    /// In doubt it says no, since a 422 tells the client to use a new key.
    async fn differs_from_run(&self, locks: &Locks, key: &str) -> bool {
        let Ok(Status::Held { holders, .. }) = locks.inspect(key).await else {
            return false;
        };
        let theirs = holders.first().and_then(|holder| holder.owner.as_deref());
        theirs.is_some_and(|theirs| theirs != self.as_owner().to_string())
    }
}

/// The handler's response, and what to keep of it.
async fn handle<R: Response>(
    handler: impl Future<Output = R>,
    settings: &Settings,
) -> (R, Option<Message>) {
    let mut response = handler.await;
    let Some(mut message) = settings.kept(response.head()) else {
        return (response, None);
    };
    if !message.is_event_stream() {
        message.body = response.copy_body(settings.locks.0.max_result_size).await;
    }
    (response, Some(message))
}

/// The account may be long or secret, so it is hashed. Its fixed length keeps the parts apart.
fn stored_key(key: &str, account: &str) -> String {
    let digest: [u8; 32] = Sha256::digest(account).into();
    let account = u128::from_be_bytes(array::from_fn(|index| digest[index]));
    let mut stored = String::with_capacity(key.len() + 48);
    _ = write!(stored, "idempotency:{key}:{account:032x}");
    stored
}

impl Settings {
    fn kept(&self, message: Message) -> Option<Message> {
        (self.keeps)(message.status).then_some(message)
    }

    fn request(&self, key: &str, fingerprint: &Fingerprint) -> IdempotentRequest {
        let mut request = (self.locks.idempotent(key).name(NAME).label(TEMPLATE))
            .fingerprint(&Bytes::copy_from_slice(&fingerprint.0))
            .owner(fingerprint.as_owner())
            .wait(Duration::ZERO);
        if let Some(window) = self.window {
            request = request.window(window);
        }
        if let Some(ttl) = self.ttl {
            request = request.ttl(ttl);
        }
        if let Some(max_hold) = self.max_hold {
            request = request.max_hold(max_hold);
        }
        request
    }
}
