//! From a request to a guard: one key, or several in order.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;
use tracing::Instrument;

use super::one_or_many::OneOrMany;
use super::{Guard, Lease, LockRequest, nesting};
use crate::clock::Time;
use crate::engine::{ClaimHandle, ClaimStatus, CloseAction, Engine, Terms};
use crate::key::Key;
use crate::observe::{self, Meter};
use crate::store::Share;
use crate::{Error, ErrorKind};

/// What will hold the lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caller {
    Async,
    Plain,
    Guard,
}

pub(crate) enum Acquired {
    Guard(Guard),
    /// The body of the record that was at the key, and the meter that awaits the outcome.
    Record(Bytes, Meter),
}

/// Open claims that no guard owns yet. Dropped, it gives them back.
struct Unguarded<'a> {
    engine: &'a Engine,
    handles: SmallVec<Arc<ClaimHandle>, 1>,
}

impl Drop for Unguarded<'_> {
    fn drop(&mut self) {
        if !self.handles.is_empty() {
            self.engine.close(&self.handles, &CloseAction::Unused);
        }
    }
}

impl Unguarded<'_> {
    /// Gives back all but the first `kept` claims, and waits until that is done.
    async fn give_back(&mut self, kept: usize) {
        let given: Vec<_> = self.handles.drain(kept..).collect();
        self.engine.close(&given, &CloseAction::Unused);
        for handle in given {
            handle
                .until(|status| (!matches!(status, ClaimStatus::Closing)).then_some(()))
                .await;
        }
    }
}

/// The record at the key, or `None` once the claim is granted.
async fn verdict(handle: &ClaimHandle) -> Result<Option<Bytes>, Error> {
    let verdict = |status: &ClaimStatus| match status {
        ClaimStatus::Waiting => None,
        ClaimStatus::Refused(error) => Some(Err(error.clone())),
        ClaimStatus::Recorded(body) => Some(Ok(Some(body.clone()))),
        _ => Some(Ok(None)),
    };
    handle.until(verdict).await
}

impl LockRequest {
    pub(crate) async fn acquire(&self, caller: Caller) -> Result<Acquired, Error> {
        let mut meter = Meter::start(self.template);
        let mut claims = Unguarded {
            engine: self.locks.engine(),
            handles: SmallVec::new(),
        };
        let span = observe::waiting(self.template, self.first_key());
        match self.claim(caller, &mut claims).instrument(span).await {
            Ok(Some(record)) => {
                claims.handles.clear();
                Ok(Acquired::Record(record, meter))
            }
            Ok(None) => {
                let handles = match claims.handles.as_slice() {
                    [only] => OneOrMany::One(only.clone()),
                    many => OneOrMany::Many(many.into()),
                };
                claims.handles.clear();
                Ok(Acquired::Guard(Guard::new(
                    Lease {
                        locks: self.locks.clone(),
                        handles,
                    },
                    self.terms.ttl,
                    meter,
                )))
            }
            Err(error) => {
                // With Redis out of reach, waiting for the releases would double the time limit.
                if error.kind() != ErrorKind::Unavailable {
                    claims.give_back(0).await;
                }
                meter.failed(&error);
                observe::refused(self.template, &error);
                Err(error)
            }
        }
    }

    async fn claim(
        &self,
        caller: Caller,
        claims: &mut Unguarded<'_>,
    ) -> Result<Option<Bytes>, Error> {
        let keys = self.keys.as_ref().map_err(Error::clone)?;
        let terms = Terms {
            one_of_many: keys.len() > 1,
            ..self.checked_terms()?
        };
        let wait = self.wait.unwrap_or_default();
        if let [key] = &**keys {
            let handle = self.open(key, &terms, wait, caller, claims)?;
            let record = verdict(&handle)
                .await
                .map_err(|error| self.about(key, error))?;
            if record.is_some() {
                return Ok(record);
            }
        } else {
            Box::pin(self.gather(keys, &terms, wait, caller, claims)).await?;
        }
        if terms.limits_hold()
            && claims
                .handles
                .iter()
                .any(|handle| terms.one_of_many || handle.outer.is_some())
        {
            claims.engine.begin(&claims.handles, terms.min_hold);
        }
        // A key may have been lost while others were awaited. A body makes this check as it starts.
        if caller == Caller::Guard || terms.one_of_many {
            let now = Time::now();
            for handle in &claims.handles {
                if let Some(loss) = handle.chain_loss(now) {
                    return Err(self.about(&handle.key, loss.into()));
                }
            }
        }
        Ok(None)
    }

    /// Takes several keys. A caller waits only for a key above all that it holds, so no cycle of
    /// waiters can form.
    ///
    /// To save round trips, a run of keys is tried at once without waiting, in runs that grow
    /// while they succeed. Past a taken key, the rest of its run is given back.
    async fn gather(
        &self,
        keys: &[Key],
        terms: &Terms,
        wait: Duration,
        caller: Caller,
        claims: &mut Unguarded<'_>,
    ) -> Result<(), Error> {
        let wait_until = Time::now() + wait;
        let mut streak = 0;
        while claims.handles.len() < keys.len() {
            let taken = claims.handles.len();
            let run = &keys[taken..keys.len().min(taken + if streak < 3 { 1 } else { streak })];
            let wait = if run.len() == 1 {
                wait_until - Time::now()
            } else {
                Duration::ZERO
            };
            for key in run {
                self.open(key, terms, wait, caller, claims)?;
            }
            streak += run.len();
            for (index, key) in (taken..).zip(run) {
                match verdict(&claims.handles[index]).await {
                    Ok(_) => {}
                    Err(error)
                        if run.len() > 1
                            && (error.kind() == ErrorKind::Busy
                                || error.is_retryable() && Time::now() < wait_until) =>
                    {
                        claims.give_back(index).await;
                        streak = 0;
                        break;
                    }
                    Err(error) => return Err(self.about(key, error)),
                }
            }
        }
        Ok(())
    }

    fn open(
        &self,
        key: &Key,
        terms: &Terms,
        wait: Duration,
        caller: Caller,
        claims: &mut Unguarded<'_>,
    ) -> Result<Arc<ClaimHandle>, Error> {
        let outer = match terms.resumes {
            Some(_) => Ok(None),
            None => nesting::outer_hold(self, key, terms, caller),
        };
        let outer = outer.map_err(|error| self.about(key, error))?;
        // A sibling that has re-entered cannot go on while this thread blocks.
        let wait = if outer.is_some() && caller == Caller::Plain {
            Duration::ZERO
        } else {
            wait
        };
        // Nested calls share the outer call's one permit, so they exclude each other.
        let share = match terms.share {
            Share::Permits(_) if outer.is_some() => Share::EXCLUSIVE,
            share => share,
        };
        let handle = claims.engine.open(
            key.clone(),
            outer,
            &Terms {
                share,
                ..terms.clone()
            },
            wait,
        )?;
        claims.handles.push(handle.clone());
        Ok(handle)
    }

    fn about(&self, key: &str, error: Error) -> Error {
        error.with_key(self.locks.unprefixed(key))
    }
}
