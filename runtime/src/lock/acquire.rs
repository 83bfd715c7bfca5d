//! From a request to a guard: one key, or several in order.

use std::sync::Arc;
use std::time::Duration;

use tracing::Instrument;

use super::few::Few;
use super::{Guard, Lease, LockRequest, nesting};
use crate::clock::Time;
use crate::engine::{Engine, Parting, Standing, Terms, Ticket};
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
    Record(Arc<[u8]>, Meter),
}

/// Open claims that no guard owns yet. Dropped, it gives them back.
struct Unguarded<'a> {
    engine: &'a Engine,
    tickets: Vec<Arc<Ticket>>,
}

impl Drop for Unguarded<'_> {
    fn drop(&mut self) {
        if !self.tickets.is_empty() {
            self.engine.close(&self.tickets, &Parting::Unused);
        }
    }
}

impl Unguarded<'_> {
    /// Gives back all but the first `kept` claims, and waits until that is done.
    async fn give_back(&mut self, kept: usize) {
        let given = self.tickets.split_off(kept);
        self.engine.close(&given, &Parting::Unused);
        for ticket in given {
            ticket
                .until(|standing| (!matches!(standing, Standing::Closing)).then_some(()))
                .await;
        }
    }
}

/// The record at the key, or `None` once the claim is granted.
async fn verdict(ticket: &Ticket) -> Result<Option<Arc<[u8]>>, Error> {
    let verdict = |standing: &Standing| match standing {
        Standing::Waiting => None,
        Standing::Refused(error) => Some(Err(error.clone())),
        Standing::Recorded(body) => Some(Ok(Some(body.clone()))),
        _ => Some(Ok(None)),
    };
    ticket.until(verdict).await
}

impl LockRequest {
    pub(crate) async fn acquire(&self, caller: Caller) -> Result<Acquired, Error> {
        let mut meter = Meter::start(self.template);
        let mut claims = Unguarded {
            engine: self.locks.engine(),
            tickets: Vec::new(),
        };
        let span = observe::waiting(self.template, self.first_key());
        match self.claim(caller, &mut claims).instrument(span).await {
            Ok(Some(record)) => {
                claims.tickets.clear();
                Ok(Acquired::Record(record, meter))
            }
            Ok(None) => {
                let tickets = match claims.tickets.as_slice() {
                    [only] => Few::One(only.clone()),
                    many => Few::Many(many.into()),
                };
                claims.tickets.clear();
                Ok(Acquired::Guard(Guard::new(
                    Lease {
                        locks: self.locks.clone(),
                        tickets,
                    },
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
    ) -> Result<Option<Arc<[u8]>>, Error> {
        let keys = self.keys.as_ref().map_err(Error::clone)?;
        let terms = Terms {
            one_of_many: keys.len() > 1,
            ..self.checked_terms()?
        };
        let wait = self.wait.unwrap_or_default();
        if let [key] = &**keys {
            let ticket = self.open(key, terms, wait, caller, claims)?;
            let record = verdict(&ticket)
                .await
                .map_err(|error| self.about(key, error))?;
            if record.is_some() {
                return Ok(record);
            }
        } else {
            Box::pin(self.gather(keys, terms, wait, caller, claims)).await?;
        }
        if terms.limits_hold()
            && claims
                .tickets
                .iter()
                .any(|ticket| terms.one_of_many || ticket.outer.is_some())
        {
            claims.engine.begin(&claims.tickets, terms.min_hold);
        }
        // A key may have been lost while others were awaited. A body makes this check as it starts.
        if caller == Caller::Guard || terms.one_of_many {
            let now = Time::now();
            for ticket in &claims.tickets {
                if let Some(loss) = ticket.chain_loss(now) {
                    return Err(self.about(&ticket.key, loss.into()));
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
        terms: Terms,
        wait: Duration,
        caller: Caller,
        claims: &mut Unguarded<'_>,
    ) -> Result<(), Error> {
        let wait_until = Time::now() + wait;
        let mut streak = 0;
        while claims.tickets.len() < keys.len() {
            let taken = claims.tickets.len();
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
                match verdict(&claims.tickets[index]).await {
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
        terms: Terms,
        wait: Duration,
        caller: Caller,
        claims: &mut Unguarded<'_>,
    ) -> Result<Arc<Ticket>, Error> {
        let outer = nesting::outer_hold(self, key, &terms, caller)
            .map_err(|error| self.about(key, error))?;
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
        let ticket = claims
            .engine
            .open(key.clone(), outer, Terms { share, ..terms }, wait);
        claims.tickets.push(ticket.clone());
        Ok(ticket)
    }

    fn about(&self, key: &str, mut error: Error) -> Error {
        if !self.terms.min_hold.is_zero() {
            error = error.for_min_hold();
        }
        error.with_key(self.locks.unprefixed(key))
    }
}
