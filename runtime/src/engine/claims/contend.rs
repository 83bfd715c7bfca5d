//! A claim on its way to the key: in the local queue first, and then asking the store.

use std::mem;
use std::time::Duration;

use super::claim::{Common, Next, RETRY, Stage, Step};
use super::close::Closing;
use super::handle::ClaimStatus;
use super::hold::Holding;
use super::local_queue::{Decision, QueueRole};
use crate::clock::Time;
use crate::store::{Answer, Busy, Op, Reply, Rival};
use crate::{Error, ErrorKind};

/// How often a waiter that expects to be woken asks all the same. That keeps its place in the
/// queue, and makes up for a lost wake-up. Behind the first `FRONT`, it asks only for the place.
const HEARTBEAT: Duration = Duration::from_millis(400);
const SLOW_HEARTBEAT: Duration = Duration::from_secs(1);
const FRONT: u32 = 8;

/// A waiter that nobody will wake starts by asking often, and slows down to this.
const SLOWEST_POLL: Duration = Duration::from_millis(50);

/// A key that is handed over with this much life left is used without asking again.
const AMPLE_LIFE: Duration = Duration::from_millis(900);

pub(super) struct Contending {
    pub(super) came: Time,
    /// From then on, a taken key means `Busy`.
    wait_until: Time,
    /// From then on, no verdict means `Unavailable`.
    give_up: Time,
    next_try: Time,
    first_try: Time,
    attempt: u32,
    state: State,
    offer: Option<Offer>,
    contended: bool,
    sat_out_grace: bool,
}

enum State {
    Waiting,
    Impatient,
    /// With the store's latest failure.
    Asking(Option<Error>),
    /// The store is sending a large record, and keeps the time limit itself meanwhile.
    Fetching,
    /// With the refusal, and when the request for it was sent.
    Blocked(Busy, Time),
}

#[derive(Clone, Copy)]
enum Offer {
    AskAgain,
    Handed { attempt: u32 },
}

impl Contending {
    pub(super) fn new(wait: Duration, role: QueueRole, common: &Common, step: &Step) -> Self {
        let covered = if common.terms.wait_covers_outage {
            wait
        } else {
            Duration::ZERO
        };
        Self {
            came: step.now,
            wait_until: step.now + wait,
            give_up: step.now + covered.max(step.timeout),
            next_try: step.now,
            first_try: Time::NEVER,
            attempt: 0,
            state: if role == QueueRole::Asking {
                State::Asking(None)
            } else {
                State::Waiting
            },
            offer: None,
            contended: false,
            sat_out_grace: false,
        }
    }

    pub(super) fn role(&self) -> QueueRole {
        match self.state {
            State::Waiting => QueueRole::Waiting,
            State::Impatient => QueueRole::Impatient,
            State::Asking(_) | State::Fetching => QueueRole::Asking,
            State::Blocked(..) => QueueRole::Blocked,
        }
    }

    pub(super) fn obey(
        &mut self,
        decision: Decision,
        common: &Common,
        step: &mut Step,
    ) -> Option<Stage> {
        match decision {
            Decision::Admit { waited, outage } => {
                self.contended = waited;
                // Without this, duplicates would each sit out the same outage in turn.
                if common.terms.wait_covers_outage {
                    self.allow(step.timeout / 8, step);
                    self.state = State::Asking(None);
                } else {
                    self.allow(
                        if outage.is_some() {
                            Duration::ZERO
                        } else {
                            step.timeout
                        },
                        step,
                    );
                    self.state = State::Asking(outage);
                }
                None
            }
            Decision::Mismatch(error) => {
                Some(Self::leave(ClaimStatus::Refused(error), common, step))
            }
            Decision::Busy(busy) => Some(self.refuse(&busy, common, step)),
        }
    }

    /// Whether `wait` had run out by `time`.
    pub(super) fn was_impatient_at(&self, time: Time) -> bool {
        self.wait_until <= time
    }

    /// A wait that ends while a request is in flight must not report a healthy store as
    /// unavailable, so there is always `time` for an answer.
    fn allow(&mut self, time: Duration, step: &Step) {
        self.give_up = self.give_up.max(step.now.min(self.wait_until) + time);
    }

    pub(super) fn offer(&mut self, handed: Option<u32>) {
        self.offer = Some(handed.map_or(Offer::AskAgain, |attempt| Offer::Handed { attempt }));
    }

    pub(super) fn await_fetch(&mut self) {
        self.state = State::Fetching;
    }

    pub(super) fn hurry(&mut self, now: Time) {
        self.next_try = now;
    }

    pub(super) fn advance(&mut self, common: &mut Common, step: &mut Step) -> Next {
        let now = step.now;
        let limit = match &self.state {
            State::Waiting if now < self.wait_until => return Next::SleepUntil(self.wait_until),
            State::Waiting => {
                // The local queue gets to refuse it first, with the better error.
                self.state = State::Impatient;
                self.allow(step.timeout / 8, step);
                return Next::SleepUntil(self.give_up);
            }
            State::Fetching => return Next::SleepUntil(Time::NEVER),
            State::Asking(_) if common.is_nested() => {
                return Next::Become(Holding::nested(common, step));
            }
            State::Blocked(busy, _) if now >= self.wait_until => {
                return Next::Become(self.refuse(busy, common, step));
            }
            State::Blocked(..) => self.wait_until,
            State::Impatient | State::Asking(_) => {
                if now >= self.give_up && !mem::replace(&mut self.sat_out_grace, true) {
                    self.give_up = self.give_up.max(step.grace_until + step.timeout);
                }
                self.give_up
            }
        };
        if now >= limit {
            let error = match &mut self.state {
                State::Asking(error) => error.take(),
                _ => None,
            };
            let error = common
                .outage
                .insert(error.unwrap_or_else(Error::no_answer))
                .clone();
            return Next::Become(Self::leave(ClaimStatus::Refused(error), common, step));
        }
        if matches!(self.state, State::Impatient) || common.in_flight {
            return Next::SleepUntil(limit);
        }
        match self.offer.take() {
            Some(offer) if let Some(holding) = self.accept(offer, common, step) => {
                return Next::Become(holding);
            }
            None if now < self.next_try => return Next::SleepUntil(limit.min(self.next_try)),
            _ => self.ask(common, step),
        }
        Next::SleepUntil(limit)
    }

    /// A handed key lives as long as the place that our last request took. While most of a second of
    /// that is left, asking again would only keep a hot key idle.
    fn accept(&self, offer: Offer, common: &mut Common, step: &mut Step) -> Option<Stage> {
        let (Offer::Handed { attempt }, State::Blocked(busy, asked)) = (offer, &self.state) else {
            return None;
        };
        // No more than `ttl` is relied on: an older request that arrives late may set that.
        let life = busy.place_life.min(common.terms.ttl);
        let is_ample = *asked + life >= step.now + AMPLE_LIFE;
        (attempt == self.attempt && is_ample && !common.terms.limits_hold()).then(|| {
            common.confirmed_at = *asked;
            Holding::handed(*asked, life, common, step)
        })
    }

    fn ask(&mut self, common: &mut Common, step: &mut Step) {
        let (terms, queue) = (&common.terms, step.now < self.wait_until);
        let life = terms.life(Duration::ZERO);
        self.attempt = self.attempt.wrapping_add(1);
        let op = match terms.resumes {
            Some(from) => Op::Transfer { from, life },
            None => Op::Acquire {
                life,
                for_record: terms.for_record,
                queue,
                contended: self.contended,
                attempt: self.attempt,
                owner: terms.owner.clone(),
            },
        };
        common.send(op, step);
        common.may_queue |= queue;
        self.first_try = self.first_try.min(step.now);
    }

    pub(super) fn hear(
        &mut self,
        common: &mut Common,
        reply: Reply,
        step: &mut Step,
    ) -> Option<Stage> {
        let now = step.now;
        let leave = |status, step| Some(Self::leave(status, common, step));
        self.next_try = now.next_tick(RETRY);
        self.state = State::Asking(Some(match reply.answer {
            Answer::Done => match Holding::granted(reply.sent, common, step) {
                Some(holding) => return Some(holding),
                None => Error::unavailable(
                    "Redis answered too late for the lock to be of use; raise `ttl` or `max_hold`",
                ),
            },
            Answer::Record(body) => return leave(ClaimStatus::Recorded(body), step),
            Answer::NotOurs => {
                let message = "the token was used before, or its lock has expired or been released";
                return leave(
                    ClaimStatus::Refused(Error::new(ErrorKind::Lost, message)),
                    step,
                );
            }
            Answer::Busy(busy) => {
                self.contended = true;
                self.next_try = next_try(&busy, now - self.first_try, now);
                if !common.terms.wait_covers_outage {
                    self.give_up = self.next_try.min(self.wait_until) + step.timeout;
                }
                self.state = State::Blocked(busy, reply.sent);
                return None;
            }
            Answer::Grace(time_left) => {
                self.next_try = (now + time_left).next_tick(RETRY);
                self.state = State::Asking(Some(Error::in_grace()));
                return None;
            }
            Answer::Failed(failure) if !failure.transient => {
                return leave(ClaimStatus::Refused(failure.error), step);
            }
            Answer::Failed(failure) => failure.error,
            _ => Error::no_answer(),
        }));
        self.contended = true;
        None
    }

    pub(super) fn refuse(&self, busy: &Busy, common: &Common, step: &mut Step) -> Stage {
        let advice = if !common.terms.min_hold.is_zero() {
            // Advice to wait would have every replica run the job.
            ", or has run within `min_hold`"
        } else if self.wait_until > self.came {
            ", and `wait` ran out; try again later, or wait longer"
        } else {
            "; try again later, or set `wait` to queue for it"
        };
        let message = match &busy.rival {
            Rival::Unnamed => ["another caller holds the lock", advice].concat(),
            Rival::Owner(owner) => format!("another caller ({owner:?}) holds the lock{advice}"),
            Rival::Stranger => format!(
                "the key holds a value that fnlock did not write. If that is cached data, set a \
                 `prefix`; if not, another library holds the lock{advice}"
            ),
        };
        Self::leave(
            ClaimStatus::Refused(Error::busy(message, busy.time_left)),
            common,
            step,
        )
    }

    /// Answers the caller, and then takes back whatever the store may have of ours.
    pub(super) fn leave(status: ClaimStatus, common: &Common, step: &mut Step) -> Stage {
        common.tell(status, step);
        Stage::Closing(Closing::tidy(step.now))
    }
}

/// When to ask again, after `waited`. Times are on a grid, so that waiters share requests.
fn next_try(busy: &Busy, waited: Duration, now: Time) -> Time {
    let poll = match waited.as_millis() {
        0..10 => Duration::from_millis(2),
        10..100 => Duration::from_millis(10),
        _ => SLOWEST_POLL,
    };
    let expiry = now + busy.time_left + Duration::from_millis(1);
    match (busy.ahead / FRONT, busy.place_life.is_zero()) {
        (0, true) => now.next_tick(poll).min(expiry),
        (0, false) => now.next_tick(HEARTBEAT).min(expiry),
        (rows, true) => (now + poll.saturating_mul(rows).min(SLOW_HEARTBEAT)).next_tick(poll),
        (_, false) => (now + SLOW_HEARTBEAT).next_tick(SLOWEST_POLL),
    }
}
