//! A claim that is giving its key up, handing it on, or leaving a record in its place.

use std::time::Duration;

use bytes::Bytes;

use super::claim::{Claim, Common, Next, RETRY, Stage, Step};
use super::handle::{ClaimStatus, CloseResult, Loss};
use super::local_queue::QueueRole;
use crate::Error;
use crate::clock::Time;
use crate::store::{Answer, NOBODY, Op, Reply, Request, Share, Token};

/// How a caller ends its claim.
#[derive(Clone, Debug)]
pub(crate) enum CloseAction {
    Release,
    /// The same, where the caller goes on without waiting for it.
    Dropped,
    /// Releases a key that no body ran under, so `min_hold` does not apply.
    Unused,
    /// Leaves the key to expire, since what the body had sent may still be running.
    Abandon,
    /// Leaves the key to the token `to`, for `life`.
    HandOver {
        to: Token,
        life: Duration,
    },
    Record {
        body: Bytes,
        window: Duration,
        /// Makes a record that a store will take of one that is too large for it.
        shorten: fn(&[u8]) -> Vec<u8>,
    },
}

pub(super) struct Closing {
    action: CloseAction,
    began: Time,
    keep_until: Time,
    next_try: Time,
    /// While the caller waits: when it should have its answer.
    answer_by: Option<Time>,
    /// When the lease would have ended.
    deadline: Time,
    /// While a record is on its way: when to keep the key from expiring under it.
    renew_at: Time,
    /// Set if the lease ended before the body did.
    loss: Option<Loss>,
    successor: bool,
    sent: bool,
    /// The release in flight may take the store two round trips.
    is_unhurried: bool,
    /// An earlier attempt may have been applied.
    in_doubt: bool,
    last_error: Option<Error>,
}

impl Claim {
    pub(super) fn close(&mut self, action: CloseAction, successor: bool, step: &mut Step) {
        let (common, now) = (&self.common, step.now);
        if let Stage::Holding(holding) = &self.stage
            && let Some(loss) = holding.loss(common, now)
        {
            self.stage = holding.lose(loss, common, step);
        }
        let (loss, keep_until, deadline) = match &self.stage {
            Stage::Holding(holding) => (None, holding.keep_until(common), holding.deadline()),
            Stage::Lost { loss, keep_until } => (Some(*loss), *keep_until, now),
            Stage::Contending(_) => {
                self.stage = Stage::Closing(Closing::tidy(now));
                return common.tell(ClaimStatus::Closed(CloseResult::Clean), step);
            }
            Stage::Closing(_) | Stage::Finished => return,
        };
        let mut closing = Closing {
            keep_until: if matches!(action, CloseAction::Unused) {
                Time::ZERO
            } else {
                keep_until
            },
            answer_by: Some(now + step.timeout),
            deadline,
            renew_at: common.confirmed_at + common.terms.ttl / 3,
            loss,
            successor,
            action: match action {
                CloseAction::HandOver { .. } if loss.is_some() => CloseAction::Release,
                action => action,
            },
            ..Closing::tidy(now)
        };
        common.tell(ClaimStatus::Closing, step);
        self.stage = match closing.action {
            CloseAction::Abandon => closing.finish(CloseResult::Clean, common, step),
            _ => Stage::Closing(closing),
        };
    }
}

impl Closing {
    /// A release that nobody waits for.
    pub(super) fn tidy(now: Time) -> Self {
        Self {
            action: CloseAction::Unused,
            began: now,
            keep_until: Time::ZERO,
            next_try: now,
            answer_by: None,
            deadline: now,
            renew_at: Time::NEVER,
            loss: None,
            successor: false,
            sent: false,
            is_unhurried: false,
            in_doubt: false,
            last_error: None,
        }
    }

    fn is_record(&self) -> bool {
        matches!(self.action, CloseAction::Record { .. })
    }

    fn is_release(&self) -> bool {
        matches!(
            self.action,
            CloseAction::Release | CloseAction::Dropped | CloseAction::Unused
        )
    }

    /// The next waiter may ask as soon as the release is on its way, since it travels behind it.
    /// A pending record keeps the queue waiting, so that no local duplicate runs in its absence.
    pub(super) fn role(&self) -> QueueRole {
        if self.sent && !self.is_record() && !self.is_unhurried {
            QueueRole::Outside
        } else {
            QueueRole::Asking
        }
    }

    pub(super) fn has_sent(&self) -> bool {
        self.sent
    }

    pub(super) fn hurry(&mut self, now: Time) {
        self.next_try = now;
    }

    /// Whether no rival can have entered before the body ended, whatever has become of the store
    /// since it last had our token.
    fn is_sure(&self, common: &Common, step: &Step) -> bool {
        self.began < common.confirmed_at + step.restart_grace
            || matches!(self.action, CloseAction::Unused)
    }

    /// A caller that cannot be sure waits for the store, until its lease would have ended.
    fn answer_due(&self, common: &Common, step: &Step) -> Time {
        match self.answer_by {
            Some(time) if self.loss.is_none() && !self.is_sure(common, step) => {
                time.max(self.deadline)
            }
            time => time.unwrap_or(Time::NEVER),
        }
    }

    fn answer(&mut self, result: CloseResult, common: &Common, step: &mut Step) {
        if self.answer_by.take().is_some() {
            common.tell(
                ClaimStatus::Closed(self.loss.map_or(result, CloseResult::Lost)),
                step,
            );
        }
    }

    fn finish(&mut self, result: CloseResult, common: &Common, step: &mut Step) -> Stage {
        self.answer(result, common, step);
        Stage::Finished
    }

    fn answer_unconfirmed(&mut self, common: &Common, step: &mut Step) {
        if self.answer_by.is_some() && !self.is_sure(common, step) {
            self.note_loss(Loss::Expired, common, step);
        }
        let error = self.last_error.clone().unwrap_or_else(Error::no_answer);
        self.answer(CloseResult::Unconfirmed(error), common, step);
    }

    pub(super) fn advance(&mut self, common: &mut Common, step: &mut Step) -> Next {
        let now = step.now;
        if now >= self.answer_due(common, step) {
            self.answer_unconfirmed(common, step);
        }
        let answer_due = self.answer_due(common, step);
        if common.in_flight {
            return Next::SleepUntil(answer_due.min(self.keep_key(common, step)));
        }
        let owed_until = match self.action {
            CloseAction::Record { window, .. } => self.began + window.max(step.timeout),
            // Nobody has the new token, unless the caller was told that it holds.
            CloseAction::HandOver { .. } if self.answer_by.is_none() => now,
            _ => common.trace_until,
        };
        if now >= owed_until {
            // Also if nothing was sent, because a renewal was in flight until now.
            if !common.is_nested() {
                self.answer_unconfirmed(common, step);
            }
            return Next::Become(self.finish(CloseResult::Clean, common, step));
        }
        if now < self.next_try {
            return Next::SleepUntil(answer_due.min(self.next_try));
        }
        self.send(common, step);
        Next::SleepUntil(answer_due.min(self.keep_key(common, step)))
    }

    fn send(&mut self, common: &mut Common, step: &mut Step) {
        let keep = self.keep_until - step.now;
        self.is_unhurried = matches!(self.action, CloseAction::Release)
            && common.terms.share == Share::EXCLUSIVE
            && keep.is_zero()
            && !(self.sent || self.successor);
        let request = match self.action {
            CloseAction::Record {
                ref body, window, ..
            } => common.request(Op::Record {
                body: body.clone(),
                window,
                in_doubt: self.in_doubt,
            }),
            CloseAction::HandOver { to, life } => Request {
                token: to,
                ..common.request(Op::Transfer {
                    from: common.token,
                    life: life.max(keep),
                })
            },
            _ => common.request(Op::Release {
                keep,
                successor: self.successor,
                is_unhurried: self.is_unhurried,
            }),
        };
        step.effects.requests.push(request);
        (common.in_flight, self.sent, self.successor) = (true, true, false);
    }

    /// A large record can take longer to send than the key has left. The answer to this renewal
    /// goes to nobody, since the record's own says all. Gives the time of the next.
    fn keep_key(&mut self, common: &Common, step: &mut Step) -> Time {
        if !self.is_record() || self.loss.is_some() {
            return Time::NEVER;
        }
        if step.now >= self.renew_at {
            let renewal = common.request(Op::Renew {
                life: common.terms.ttl,
                fence: None,
            });
            step.effects.requests.push(Request {
                id: NOBODY,
                ..renewal
            });
            self.renew_at = step.now + common.terms.ttl / 4;
        }
        self.renew_at
    }

    pub(super) fn hear(
        &mut self,
        common: &mut Common,
        reply: Reply,
        step: &mut Step,
    ) -> Option<Stage> {
        self.is_unhurried = false;
        if reply.intact.contains(&common.confirmed_at) {
            common.confirmed_at = reply.intact.end;
        }
        match reply.answer {
            // The answer to a renewal from before the close still tells of a loss.
            Answer::NotOurs if !self.sent => self.note_loss(Loss::Taken, common, step),
            _ if !self.sent => {}
            Answer::Done => {
                // A record went in where the key was ours or absent, so no other run has a claim.
                if !self.is_release() {
                    self.loss = None;
                }
                return Some(self.finish(CloseResult::Clean, common, step));
            }
            Answer::NotOurs => {
                // A release that is sent again may find the work of its own first attempt.
                if !(self.is_release() && self.in_doubt && self.is_sure(common, step)) {
                    self.note_loss(Loss::Taken, common, step);
                }
                return Some(self.finish(CloseResult::Clean, common, step));
            }
            Answer::TooLarge
                if let CloseAction::Record { body, shorten, .. } = &mut self.action =>
            {
                *body = shorten(body).into();
                step.effects.shortened.push(common.handle.key.clone());
            }
            Answer::Failed(failure) => {
                self.in_doubt |= failure.maybe_applied;
                self.last_error = Some(failure.error);
                let is_final = !failure.transient || (self.loss.is_some() && self.is_release());
                if let Some(time) = self.answer_by.as_mut().filter(|_| is_final) {
                    *time = step.now;
                }
                let is_awaited = self.answer_by.is_some() && !is_final;
                self.next_try = step
                    .now
                    .next_tick(if is_awaited { RETRY } else { RETRY * 10 });
            }
            _ => self.next_try = step.now.next_tick(RETRY),
        }
        None
    }

    fn note_loss(&mut self, loss: Loss, common: &Common, step: &mut Step) {
        let had_body = self.answer_by.is_some() || self.is_record();
        if had_body && self.loss.is_none() {
            self.loss = Some(loss);
            step.effects.lost.push((common.handle.key.clone(), loss));
        }
    }
}
