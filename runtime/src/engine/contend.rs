//! A claim on its way to the key: in the local line first, and then asking the store.

use std::time::Duration;

use super::claim::{Core, Next, RETRY, Stage, Step};
use super::close::Closing;
use super::handle::ClaimStatus;
use super::hold::Holding;
use super::line::Seat;
use crate::clock::Time;
use crate::store::{Answer, Op, PLACE_LIFE, Reply};
use crate::{Error, ErrorKind};

/// How often a waiter that expects to be woken asks all the same. That keeps its place in the
/// queue, and makes up for a lost wake-up.
const HEARTBEAT: Duration = Duration::from_millis(400);

/// A waiter that nobody will wake starts by asking often, and slows down to this.
const SLOWEST_POLL: Duration = Duration::from_millis(50);

/// A key handed over this soon after we first asked is used without asking again.
const FRESH_OFFER: Duration = Duration::from_millis(50);

pub(super) struct Contending {
    pub(super) came: Time,
    /// From then on, a taken key means `Busy`.
    wait_until: Time,
    /// From then on, no verdict means `Unavailable`.
    give_up: Time,
    next_try: Time,
    first_try: Time,
    /// The store's latest reason for not granting.
    last_error: Option<Error>,
    position: Position,
    offer: Option<Offer>,
    contended: bool,
    sat_out_grace: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    InLine,
    InLineImpatient,
    Admitted,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Offer {
    AskAgain,
    Handed,
}

impl Contending {
    pub(super) fn new(wait: Duration, step: &Step) -> Self {
        Self {
            came: step.now,
            wait_until: step.now + wait,
            give_up: step.now + wait.max(step.timeout),
            next_try: step.now,
            first_try: Time::NEVER,
            last_error: None,
            position: Position::InLine,
            offer: None,
            contended: false,
            sat_out_grace: false,
        }
    }

    pub(super) fn seat(&self) -> Seat {
        match self.position {
            Position::InLine => Seat::Waiting,
            Position::InLineImpatient => Seat::Impatient,
            Position::Admitted if self.is_blocked() => Seat::Blocked,
            Position::Admitted => Seat::Asking,
        }
    }

    fn is_blocked(&self) -> bool {
        self.last_error
            .as_ref()
            .is_some_and(|error| error.kind() == ErrorKind::Busy)
    }

    pub(super) fn admit(&mut self, waited: bool, step: &Step) {
        self.position = Position::Admitted;
        self.contended = waited;
        self.allow_for_an_answer(step);
    }

    /// Whether `wait` had run out by `time`.
    pub(super) fn was_impatient_at(&self, time: Time) -> bool {
        self.wait_until <= time
    }

    /// A wait that ends while a request is in flight must not report a healthy store as
    /// unavailable.
    fn allow_for_an_answer(&mut self, step: &Step) {
        self.give_up = self
            .give_up
            .max(step.now.min(self.wait_until) + step.timeout / 8);
    }

    pub(super) fn offer(&mut self, handed: bool) {
        self.offer = Some(if handed {
            Offer::Handed
        } else {
            Offer::AskAgain
        });
    }

    pub(super) fn hurry(&mut self, now: Time) {
        self.next_try = now;
    }

    pub(super) fn advance(&mut self, core: &mut Core, step: &mut Step) -> Next {
        let now = step.now;
        if self.position == Position::InLine {
            if now >= self.wait_until {
                // The line gets to refuse it first, with the better error.
                self.position = Position::InLineImpatient;
                self.allow_for_an_answer(step);
                return Next::SleepUntil(self.give_up);
            }
            return Next::SleepUntil(self.wait_until);
        }
        if self.position == Position::Admitted && core.is_nested() {
            return Next::Become(Holding::nested(core, step));
        }
        if now >= self.give_up && !self.sat_out_grace && step.grace_until > Time::ZERO {
            self.sat_out_grace = true;
            self.give_up = self.give_up.max(step.grace_until + step.timeout);
        }
        let limit = if self.is_blocked() {
            self.wait_until
        } else {
            self.give_up
        };
        if now >= limit {
            let error = self.last_error.take().unwrap_or_else(Error::no_answer);
            return Next::Become(Self::leave(ClaimStatus::Refused(error), core, step));
        }
        if self.position != Position::Admitted || core.in_flight {
            return Next::SleepUntil(limit);
        }
        match self.offer.take() {
            Some(Offer::Handed) if self.trusts_offer(core, now) => {
                return Next::Become(Holding::handed(self.first_try, core, step));
            }
            None if now < self.next_try => return Next::SleepUntil(limit.min(self.next_try)),
            _ => self.ask(core, step),
        }
        Next::SleepUntil(limit)
    }

    /// A handed key lives as long as our place did, which is at least `PLACE_LIFE` from our first
    /// request. While nearly all of that is left, asking again would only keep a hot key idle.
    fn trusts_offer(&self, core: &Core, now: Time) -> bool {
        self.is_blocked()
            && now - self.first_try < FRESH_OFFER
            && core.terms.ttl >= PLACE_LIFE
            && !core.terms.limits_hold()
    }

    fn ask(&mut self, core: &mut Core, step: &mut Step) {
        let queue = step.now < self.wait_until;
        let acquire = Op::Acquire {
            life: core.terms.life(Duration::ZERO),
            for_record: core.terms.for_record,
            queue,
            contended: self.contended,
        };
        core.send(acquire, step);
        core.may_queue |= queue;
        self.first_try = self.first_try.min(step.now);
    }

    pub(super) fn hear(&mut self, core: &mut Core, reply: Reply, step: &mut Step) -> Option<Stage> {
        let now = step.now;
        self.next_try = now.next_tick(RETRY);
        let last_error = match reply.answer {
            Answer::Done => match Holding::granted(reply.sent, core, step) {
                Some(holding) => return Some(holding),
                None => Error::unavailable(
                    "Redis answered too late for the lock to be of use; raise `ttl` or `max_hold`",
                ),
            },
            Answer::Record(body) => {
                return Some(Self::leave(ClaimStatus::Recorded(body), core, step));
            }
            Answer::Busy { time_left, woken } => {
                let poll = if woken {
                    now.next_tick(HEARTBEAT)
                } else {
                    now.next_tick(poll_interval(now - self.first_try))
                };
                self.next_try = poll.min(now + time_left + Duration::from_millis(1));
                Error::busy(time_left)
            }
            Answer::Grace(time_left) => {
                self.next_try = (now + time_left).next_tick(RETRY);
                self.last_error = Some(Error::unavailable(
                    "Redis keeps restarting or failing over, and grants nothing meanwhile",
                ));
                return None;
            }
            Answer::Failed(failure) if !failure.transient => {
                return Some(Self::leave(ClaimStatus::Refused(failure.error), core, step));
            }
            Answer::Failed(failure) => failure.error,
            _ => Error::no_answer(),
        };
        self.contended = true;
        self.last_error = Some(last_error);
        None
    }

    /// Answers the caller, and then takes back whatever the store may have of ours.
    pub(super) fn leave(status: ClaimStatus, core: &Core, step: &mut Step) -> Stage {
        core.tell(status, step);
        Stage::Closing(Closing::tidy(step.now))
    }
}

fn poll_interval(waited: Duration) -> Duration {
    match waited.as_millis() {
        0..10 => Duration::from_millis(2),
        10..100 => Duration::from_millis(10),
        _ => SLOWEST_POLL,
    }
}
