//! A claim that holds its key: the deadline, renewal and fences.

use std::time::Duration;

use super::claim::{Core, Next, RETRY, Stage, Step};
use super::handle::{ClaimStatus, Fence, Loss};
use super::terms::trusted_until;
use crate::Error;
use crate::clock::Time;
use crate::store::{Answer, Op, PLACE_LIFE, Reply};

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
    fn new(deadline: Time, renew_at: Time, sent: Time, core: &Core, step: &Step) -> Self {
        Self {
            deadline,
            renew_at,
            turn_began: step.now,
            limits: (core.terms.limits_hold() && !core.terms.one_of_many).then(|| {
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

    fn start(self, core: &Core, step: &mut Step) -> Stage {
        core.tell(
            ClaimStatus::Held {
                deadline: self.deadline,
                fence: Fence::Pending,
            },
            step,
        );
        Stage::Holding(self)
    }

    /// The hold that an acquire sent at `sent` gives, unless it is over already.
    pub(super) fn granted(sent: Time, core: &Core, step: &mut Step) -> Option<Stage> {
        let life = core.terms.life(Duration::ZERO).min(core.terms.ttl);
        let deadline = trusted_until(sent, life);
        let holding = Self::new(deadline, renewal_after(sent, life), sent, core, step);
        (step.now < deadline).then(|| holding.start(core, step))
    }

    /// The hold on a key that was handed to a waiter which first asked at `asked`.
    pub(super) fn handed(asked: Time, core: &Core, step: &mut Step) -> Stage {
        let deadline = trusted_until(asked, PLACE_LIFE);
        Self::new(deadline, step.now + HANDED_RENEWAL, asked, core, step).start(core, step)
    }

    /// A nested call lives off the outer lease, and has only its own `max_hold` to keep.
    pub(super) fn nested(core: &Core, step: &mut Step) -> Stage {
        Self::new(Time::NEVER, Time::NEVER, step.now, core, step).start(core, step)
    }

    /// Whether the token may go straight to a local waiter, without the store hearing of it.
    pub(super) fn can_pass(&self, core: &Core, heir_came: Time, now: Time) -> bool {
        let turn = if heir_came < self.turn_began {
            LONG_TURN
        } else {
            TURN
        };
        now < self.turn_began + turn
            && !core.in_flight
            && !core.is_nested()
            && self.limits.is_none()
            && core.handle.loss(now).is_none()
    }

    pub(super) fn passed_to(mut self, heir: &Core, step: &mut Step) -> Stage {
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

    pub(super) fn keep_until(&self, core: &Core) -> Time {
        let own = self
            .limits()
            .began
            .filter(|_| !core.terms.min_hold.is_zero());
        own.map_or(Time::ZERO, |(_, latest)| latest + core.terms.min_hold)
            .max(self.limits().keep_until)
    }

    /// When the key must be gone, if there is a `max_hold`.
    fn limit(&self, core: &Core) -> Time {
        self.limits()
            .began
            .map_or(Time::NEVER, |(earliest, _)| earliest + core.terms.max_hold)
    }

    pub(super) fn hurry(&mut self) {
        self.renew_at = Time::ZERO;
    }

    /// Draws a fence, or with a `floor` raises the key's fence to that.
    pub(super) fn want_fence(&mut self, floor: u64, core: &Core, step: &Step) {
        let needed = core.handle.update(|status| match status {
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

    fn answer_fence(&mut self, answer: Fence, core: &Core, step: &mut Step) {
        self.fence = None;
        let change = |status: &mut ClaimStatus| {
            if let ClaimStatus::Held { fence, .. } = status {
                *fence = answer;
            }
        };
        core.handle.announce(change, &mut step.effects.sleepers);
    }

    /// Why the hold is over, if it is.
    pub(super) fn loss(&self, core: &Core, now: Time) -> Option<Loss> {
        let loss = core.handle.loss(now)?;
        Some(if self.reaches_limit(core) {
            Loss::MaxHold
        } else {
            loss
        })
    }

    /// Whether the lease already runs to `max_hold`, less the margin, so that no renewal is left.
    fn reaches_limit(&self, core: &Core) -> bool {
        self.deadline >= self.last_deadline(core)
    }

    fn last_deadline(&self, core: &Core) -> Time {
        match self.limit(core) {
            Time::NEVER => Time::NEVER,
            limit => {
                let life = core.terms.ttl.min(core.terms.max_hold);
                trusted_until(Time::ZERO + (limit - (Time::ZERO + life)), life)
            }
        }
    }

    pub(super) fn lose(&self, loss: Loss, core: &Core, step: &mut Step) -> Stage {
        core.tell(ClaimStatus::Lost(loss), step);
        step.effects.lost.push((core.handle.key.clone(), loss));
        Stage::Lost {
            loss,
            keep_until: self.keep_until(core),
        }
    }

    /// Sets the deadline, here and for the caller, unless the caller has seen the old one pass.
    fn set_deadline(&mut self, new: Time, core: &Core, now: Time) {
        core.handle.update(|status| {
            status.loss(now);
            if let ClaimStatus::Held { deadline, .. } = status {
                *deadline = new;
                self.deadline = new;
            }
        });
    }

    pub(super) fn advance(&mut self, core: &mut Core, step: &mut Step) -> Next {
        let now = step.now;
        if core.terms.limits_hold() && self.deadline > self.last_deadline(core) {
            self.set_deadline(self.last_deadline(core), core, now);
        }
        if let Some(loss) = self.loss(core, now) {
            return Next::Become(self.lose(loss, core, step));
        }
        if let Some(wish) = self.fence.as_mut().filter(|wish| now >= wish.give_up) {
            let error = wish.last_error.take().unwrap_or_else(Error::no_answer);
            self.answer_fence(Fence::Failed(error), core, step);
        }
        if now >= self.renew_at && !core.in_flight && !core.is_nested() {
            self.renew(core, step);
        }
        let idle = !core.in_flight && !core.is_nested();
        let renewal = if idle { self.renew_at } else { Time::NEVER };
        let fence = self.fence.as_ref().map_or(Time::NEVER, |wish| wish.give_up);
        Next::SleepUntil(self.deadline.min(renewal).min(fence))
    }

    fn renew(&mut self, core: &mut Core, step: &mut Step) {
        let held = self
            .limits()
            .began
            .map_or(Duration::ZERO, |(earliest, _)| step.now - earliest);
        let life = core.terms.life(held).max(self.keep_until(core) - step.now);
        let life = life.min(self.limit(core) - step.now);
        if core.terms.limits_hold() {
            self.limits.get_or_insert_default().shortfall = core.terms.ttl.saturating_sub(life);
        }
        self.renew_at = Time::NEVER;
        let fence = self.fence.as_ref().map(|wish| wish.floor);
        core.send(Op::Renew { life, fence }, step);
    }

    pub(super) fn hear(&mut self, core: &mut Core, reply: Reply, step: &mut Step) -> Option<Stage> {
        let now = step.now;
        let cycle = core.terms.ttl.min(core.terms.max_hold);
        let mut next = match reply.answer {
            Answer::NotOurs => {
                let loss = self.loss(core, now).unwrap_or(Loss::Taken);
                return Some(self.lose(loss, core, step));
            }
            Answer::Done | Answer::Fenced(_) => {
                // No more than `ttl` is relied on: an older request that arrives late may set that.
                let deadline = trusted_until(reply.sent, core.terms.ttl - self.limits().shortfall);
                self.set_deadline(deadline.min(self.last_deadline(core)), core, now);
                renewal_after(reply.sent, cycle)
            }
            // No answer is not loss. Long leases retry slowly, so that an outage stays cheap.
            _ => now.next_tick((cycle / 32).clamp(RETRY / 5, RETRY * 10)),
        };
        match (reply.answer, &mut self.fence) {
            (_, None) => {}
            (Answer::Fenced(drawn), Some(wish)) if drawn >= wish.floor => {
                let fence = if wish.floor == 0 { drawn } else { wish.floor };
                self.answer_fence(Fence::Drawn(fence), core, step);
            }
            (Answer::Failed(failure), Some(_)) if !failure.transient => {
                self.answer_fence(Fence::Failed(failure.error), core, step);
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
