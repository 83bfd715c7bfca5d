//! One idempotent call, in the steps before and after its body.

use std::borrow::Cow;

use bytes::Bytes;

use super::batch::DONE_IN_A_BATCH;
use super::record::Kind;
use super::{FinalErrors, IdempotentRequest, Outcome, Replay, codec, replay};
use crate::engine::CloseAction;
use crate::lock::{Acquired, Caller, MaybeRunning, Running, conclude};
use crate::observe::{self, Meter};
use crate::{Error, ErrorKind};

/// A call that has its verdict. Run the body if [`running`](Self::running) allows, then `finish`.
pub struct RecordCall(Verdict);

enum Verdict {
    Run(IdempotentRequest, Running),
    /// The body of the record that an earlier run left.
    Done(IdempotentRequest, Bytes, Meter),
    /// An optional key is absent, so the body just runs.
    NoKey,
    Refused(Error),
}

impl RecordCall {
    pub(crate) async fn start(
        request: Result<Option<IdempotentRequest>, Error>,
        caller: Caller,
    ) -> Self {
        let mut request = match request {
            Ok(Some(request)) => request,
            Ok(None) => return Self(Verdict::NoKey),
            Err(error) => return Self(Verdict::Refused(error)),
        };
        request.prepare();
        Self(match request.lock.acquire(caller).await {
            Ok(Acquired::Guard(mut guard)) => {
                guard.abandon_on_drop();
                let running = Running::new(guard, &request.lock, caller);
                Verdict::Run(request, running)
            }
            Ok(Acquired::Record(record, meter)) => Verdict::Done(request, record, meter),
            Err(error) => Verdict::Refused(error),
        })
    }

    /// The claim to run the body under, if it is to run.
    pub fn running(&mut self) -> Option<&mut Running> {
        match &mut self.0 {
            Verdict::Run(_, running) => Some(running),
            _ => None,
        }
    }

    /// [`running`](Self::running), for a key that may be absent.
    pub fn maybe_running(&mut self) -> Option<MaybeRunning<'_>> {
        match self.0 {
            Verdict::NoKey => Some(MaybeRunning(None)),
            _ => self.running().map(|running| MaybeRunning(Some(running))),
        }
    }

    /// Records the body's value, or replays an earlier one. No await may lie between the body's
    /// end and this, so that a drop cannot lose the record.
    pub async fn finish<T, E>(
        &mut self,
        value: Option<Result<T, E>>,
        values: Replay<T>,
        errors: FinalErrors<E, impl FnOnce(&E) -> bool>,
    ) -> Result<Result<Outcome<T>, E>, Error> {
        let finished = match &mut self.0 {
            Verdict::Run(request, running) => {
                let action = match &value {
                    Some(Ok(value)) => request.record(Kind::Value, value, &values),
                    Some(Err(error)) if (errors.is_final)(error) => {
                        request.record(Kind::FinalError, error, &errors.replay)
                    }
                    _ => running.unrecorded(),
                };
                running.finish(action).await
            }
            Verdict::Done(request, record, meter) => {
                let replayed = request.replay(record, &values, &errors.replay);
                return request.report(replayed, meter);
            }
            Verdict::NoKey => Ok(()),
            Verdict::Refused(error) => Err(error.clone()),
        };
        Ok(conclude(value, finished, Result::is_err)?.map(Outcome::Ran))
    }
}

impl IdempotentRequest {
    fn record<V>(&self, kind: Kind, value: &V, replay: &Replay<V>) -> CloseAction {
        let (header, limit) = (self.header(), self.lock.locks.0.max_result_size);
        if !replay.is_on {
            return self.recording(header.with_reason(replay::OFF));
        }
        let body = header.with_content(kind, |out| replay.encode(value, out, limit));
        self.recording(body.unwrap_or_else(|cause| {
            observe::not_replayable(self.lock.first_key(), &cause);
            header.with_reason(&match kind {
                Kind::FinalError => {
                    format!("it failed for good, and its error was not kept: {cause}")
                }
                _ => cause,
            })
        }))
    }

    pub(super) fn recording(&self, body: Vec<u8>) -> CloseAction {
        CloseAction::Record {
            body: body.into(),
            window: self.window,
            shorten: super::record::without_value,
        }
    }

    fn replay<T, E>(
        &self,
        record: &[u8],
        values: &Replay<T>,
        errors: &Replay<E>,
    ) -> Result<Result<Outcome<T>, E>, Error> {
        let key = self.lock.first_key();
        let record = self.recognize(record, key)?;
        let decoded = match record.kind {
            Kind::Value if values.is_on => values.decode(record.content).map(Ok),
            Kind::Value => return Err(duplicate(replay::OFF.into())),
            Kind::FinalError if errors.is_on => errors.decode(record.content).map(Err),
            Kind::FinalError => Err("it is an error, and this call has no `record_err`".into()),
            Kind::Missing => {
                // A batch has no value for each key, which is all that `()` needs.
                let needs_nothing =
                    size_of::<T>() == 0 && record.content == DONE_IN_A_BATCH.as_bytes();
                match needs_nothing.then(|| values.decode(codec::ENCODED_UNIT)) {
                    Some(Ok(unit)) => Ok(Ok(unit)),
                    _ => return Err(duplicate(String::from_utf8_lossy(record.content))),
                }
            }
        };
        match decoded {
            Ok(result) => Ok(result.map(Outcome::Replayed)),
            Err(cause) => Err(self.cannot_replay(key, unreadable(&cause))),
        }
    }

    fn report<R>(&self, replayed: Result<R, Error>, meter: &mut Meter) -> Result<R, Error> {
        let key = self.lock.first_key();
        match &replayed {
            Ok(_) => {
                meter.replayed();
                observe::replayed(self.lock.template, key);
            }
            Err(error) => meter.failed(error),
        }
        replayed.map_err(|error| error.with_key(key))
    }
}

fn duplicate(cause: Cow<str>) -> Error {
    Error::new(
        ErrorKind::Duplicate,
        format!("this was done before, and there is no value to replay: {cause}"),
    )
}

fn unreadable(cause: &str) -> Error {
    Error::new(
        ErrorKind::Unreadable,
        format!(
            "this was done before, but its result no longer decodes: {cause}; keep the type able \
             to read its earlier form for one `window`"
        ),
    )
}
