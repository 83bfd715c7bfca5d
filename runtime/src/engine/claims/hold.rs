//! A claim that holds its key: the deadline, renewal and fences.

use std::time::Duration;

use super::claim::{Common, Next, RETRY, Stage, Step};
use super::handle::{ClaimStatus, Fence, Loss};
use super::terms::trusted_until;
use crate::Error;
use crate::clock::Time;
use crate::store::{Answer, Op, Reply};

/// How long a process may pass a key between its own waiters before others get their turn.
const TURN: Duration = Duration::from_millis(2);

/// The same for those who were waiting when the turn began, so that few must sit out another round.
const LONG_TURN: Duration = Duration::from_millis(4);

/// A handed key that is still held after this long gets its full life.
const HANDED_RENEWAL: Duration = Duration::from_millis(10);

const RENEWAL_GRID: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(super) struct Holding {
    deadline: Time,
    renew_at: Time,
    turn_began: Time,
    /// Boxed, since most locks have none.
    limits: Option<Box<Limits>>,
    fence: Option<Box<FenceWish>>,
}

#[derive(Clone, Copy, Default)]
struct Limits {
    /// When `max_hold` and `min_hold` began, at the earliest and at the latest. They differ by the
    /// round trip, and each limit takes the one that errs on its own side.
    began: Option<(Time, Time)>,
    /// Set by a nested call with a `min_hold` of its own.
    keep_until: Time,
    /// How much less than `ttl` the renewal in flight asked for.
    shortfall: Duration,
}

#[derive(Clone)]
struct FenceWish {
    floor: u64,
    give_up: Time,
    last_error: Option<Error>,
}

impl Holding {
    fn new(deadline: Time, renew_at: Time, sent: Time, common: &Common, step: &Step) -> Self {
        Self {
            deadline,
            renew_at,
            turn_began: step.now,
            limits: (common.terms.limits_hold() && !common.terms.one_of_many).then(|| {
                Box::new(Limits {
                    began: Some((sent, step.now)),
                    ..Limits::default()
                })
            }),
            fence: None,
        }
    }

    fn limits(&self) -> Limits {
        self.limits.as_deref().copied().unwrap_or_default()
    }

    fn start(self, common: &Common, step: &mut Step) -> Stage {
        common.tell(
            ClaimStatus::Held {
                deadline: self.deadline,
                fence: Fence::Pending,
            },
            step,
        );
        Stage::Holding(self)
    }

    /// The hold that an acquire sent at `sent` gives, unless it is over already.
    pub(super) fn granted(sent: Time, common: &Common, step: &mut Step) -> Option<Stage> {
        let life = common.terms.life(Duration::ZERO).min(common.terms.ttl);
        let deadline = trusted_until(sent, life);
        let holding = Self::new(deadline, renewal_after(sent, life), sent, common, step);
        (step.now < deadline).then(|| holding.start(common, step))
    }

    /// The hold on a key that was handed to a waiter, whose place lasts `life` from when it `asked`.
    pub(super) fn handed(asked: Time, life: Duration, common: &Common, step: &mut Step) -> Stage {
        let deadline = trusted_until(asked, life);
        Self::new(deadline, step.now + HANDED_RENEWAL, asked, common, step).start(common, step)
    }

    /// A nested call lives off the outer lease, and has only its own `max_hold` to keep.
    pub(super) fn nested(common: &Common, step: &mut Step) -> Stage {
        Self::new(Time::NEVER, Time::NEVER, step.now, common, step).start(common, step)
    }

    /// Whether the token may go straight to a local waiter, without the store hearing of it.
    pub(super) fn can_pass(&self, common: &Common, heir_came: Time, now: Time) -> bool {
        let turn = if heir_came < self.turn_began {
            LONG_TURN
        } else {
            TURN
        };
        now < self.turn_began + turn
            && !common.in_flight
            && !common.is_nested()
            && self.limits.is_none()
            && common.handle.loss(now).is_none()
    }

    pub(super) fn passed_to(mut self, heir: &Common, step: &mut Step) -> Stage {
        self.fence = None;
        self.start(heir, step)
    }

    /// Starts `max_hold` and `min_hold` for one of several keys.
    pub(super) fn begin(&mut self, now: Time) {
        self.limits.get_or_insert_default().began = Some((now, now));
        self.hurry();
    }

    pub(super) fn keep_at_least(&mut self, until: Time) {
        let limits = self.limits.get_or_insert_default();
        limits.keep_until = limits.keep_until.max(until);
        self.hurry();
    }

    pub(super) fn keep_until(&self, common: &Common) -> Time {
        let own = self
            .limits()
            .began
            .filter(|_| !common.terms.min_hold.is_zero());
        own.map_or(Time::ZERO, |(_, latest)| latest + common.terms.min_hold)
            .max(self.limits().keep_until)
    }

    /// When the key must be gone, if there is a `max_hold`.
    fn limit(&self, common: &Common) -> Time {
        self.limits().began.map_or(Time::NEVER, |(earliest, _)| {
            earliest + common.terms.max_hold
        })
    }

    pub(super) fn deadline(&self) -> Time {
        self.deadline
    }

    pub(super) fn hurry(&mut self) {
        self.renew_at = Time::ZERO;
    }

    /// Draws a fence, or with a `floor` raises the key's fence to that.
    pub(super) fn want_fence(&mut self, floor: u64, common: &Common, step: &Step) {
        let needed = common.handle.update(|status| match status {
            ClaimStatus::Held {
                fence: Fence::Drawn(drawn),
                ..
            } if *drawn >= floor => false,
            ClaimStatus::Held { fence, .. } => {
                *fence = Fence::Pending;
                true
            }
            _ => false,
        });
        if needed && self.fence.as_ref().is_none_or(|wish| wish.floor < floor) {
            let give_up = step.now + step.timeout;
            self.fence = Some(Box::new(FenceWish {
                floor,
                give_up,
                last_error: None,
            }));
            self.hurry();
        }
    }

    fn answer_fence(&mut self, answer: Fence, common: &Common, step: &mut Step) {
        self.fence = None;
        let change = |status: &mut ClaimStatus| {
            if let ClaimStatus::Held { fence, .. } = status {
                *fence = answer;
            }
        };
        common.handle.announce(change, &mut step.effects.sleepers);
    }

    /// Why the hold is over, if it is.
    pub(super) fn loss(&self, common: &Common, now: Time) -> Option<Loss> {
        let loss = common.handle.loss(now)?;
        Some(if self.reaches_limit(common) {
            Loss::MaxHold
        } else {
            loss
        })
    }

    /// Whether the lease already runs to `max_hold`, less the margin, so that no renewal is left.
    fn reaches_limit(&self, common: &Common) -> bool {
        self.deadline >= self.last_deadline(common)
    }

    fn last_deadline(&self, common: &Common) -> Time {
        match self.limit(common) {
            Time::NEVER => Time::NEVER,
            limit => {
                let life = common.terms.ttl.min(common.terms.max_hold);
                trusted_until(Time::ZERO + (limit - (Time::ZERO + life)), life)
            }
        }
    }

    pub(super) fn lose(&self, loss: Loss, common: &Common, step: &mut Step) -> Stage {
        common.tell(ClaimStatus::Lost(loss), step);
        step.effects.lost.push((common.handle.key.clone(), loss));
        Stage::Lost {
            loss,
            keep_until: self.keep_until(common),
        }
    }

    /// Sets the deadline, here and for the caller, unless the caller has seen the old one pass.
    fn set_deadline(&mut self, new: Time, common: &Common, now: Time) {
        common.handle.update(|status| {
            status.loss(now);
            if let ClaimStatus::Held { deadline, .. } = status {
                *deadline = new;
                self.deadline = new;
            }
        });
    }

    pub(super) fn advance(&mut self, common: &mut Common, step: &mut Step) -> Next {
        let now = step.now;
        if common.terms.limits_hold() && self.deadline > self.last_deadline(common) {
            self.set_deadline(self.last_deadline(common), common, now);
        }
        if let Some(loss) = self.loss(common, now) {
            return Next::Become(self.lose(loss, common, step));
        }
        if let Some(wish) = self.fence.as_mut().filter(|wish| now >= wish.give_up) {
            let error = wish.last_error.take().unwrap_or_else(Error::no_answer);
            self.answer_fence(Fence::Failed(error), common, step);
        }
        if now >= self.renew_at && !common.in_flight && !common.is_nested() {
            self.renew(common, step);
        }
        let idle = !common.in_flight && !common.is_nested();
        let renewal = if idle { self.renew_at } else { Time::NEVER };
        let fence = self.fence.as_ref().map_or(Time::NEVER, |wish| wish.give_up);
        Next::SleepUntil(self.deadline.min(renewal).min(fence))
    }

    fn renew(&mut self, common: &mut Common, step: &mut Step) {
        let held = self
            .limits()
            .began
            .map_or(Duration::ZERO, |(earliest, _)| step.now - earliest);
        let life = common
            .terms
            .life(held)
            .max(self.keep_until(common) - step.now);
        let life = life.min(self.limit(common) - step.now);
        if common.terms.limits_hold() {
            self.limits.get_or_insert_default().shortfall = common.terms.ttl.saturating_sub(life);
        }
        self.renew_at = Time::NEVER;
        let fence = self.fence.as_ref().map(|wish| wish.floor);
        common.send(Op::Renew { life, fence }, step);
    }

    pub(super) fn hear(
        &mut self,
        common: &mut Common,
        reply: Reply,
        step: &mut Step,
    ) -> Option<Stage> {
        let now = step.now;
        let cycle = common.terms.ttl.min(common.terms.max_hold);
        let mut next = match reply.answer {
            Answer::NotOurs => {
                let loss = self.loss(common, now).unwrap_or(Loss::Taken);
                return Some(self.lose(loss, common, step));
            }
            Answer::Done | Answer::Fenced(_) => {
                // No more than `ttl` is relied on: an older request that arrives late may set that.
                let deadline =
                    trusted_until(reply.sent, common.terms.ttl - self.limits().shortfall);
                self.set_deadline(deadline.min(self.last_deadline(common)), common, now);
                renewal_after(reply.sent, cycle)
            }
            // No answer is not loss. Long leases retry slowly, so that an outage stays cheap.
            _ => now.next_tick((cycle / 32).clamp(RETRY / 5, RETRY * 10)),
        };
        match (reply.answer, &mut self.fence) {
            (_, None) => {}
            (Answer::Fenced(drawn), Some(wish)) if drawn >= wish.floor => {
                let fence = if wish.floor == 0 { drawn } else { wish.floor };
                self.answer_fence(Fence::Drawn(fence), common, step);
            }
            (Answer::Failed(failure), Some(_)) if !failure.transient => {
                self.answer_fence(Fence::Failed(failure.error), common, step);
            }
            (answer, Some(wish)) => {
                if let Answer::Failed(failure) = answer {
                    wish.last_error = Some(failure.error);
                }
                next = next.min(now.next_tick(RETRY));
            }
        }
        // A check that was asked for while this request was in flight still has to be made.
        self.renew_at = self.renew_at.min(next);
        None
    }
}

/// Just before a third of the way through, on a grid, so that renewals share requests.
fn renewal_after(sent: Time, life: Duration) -> Time {
    let grid = (life / 12).min(RENEWAL_GRID);
    (sent + (life / 3 - grid)).next_tick(grid)
}
