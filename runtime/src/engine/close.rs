//! A claim that is giving its key up, or leaving a record in its place.

use std::sync::Arc;
use std::time::Duration;

use super::claim::{Claim, Core, Next, RETRY, Stage, Step};
use super::handle::{ClaimStatus, CloseResult, Loss};
use super::line::Seat;
use crate::Error;
use crate::clock::Time;
use crate::store::{Answer, Op};

/// How a caller ends its claim.
#[derive(Clone, Debug)]
pub(crate) enum CloseAction {
    Release,
    /// Releases a key that no body ran under, so `min_hold` does not apply.
    Unused,
    /// Leaves the key to expire, since what the body had sent may still be running.
    Abandon,
    Record {
        body: Arc<[u8]>,
        window: Duration,
    },
}

pub(super) struct Closing {
    record: Option<Box<PendingRecord>>,
    keep_until: Time,
    next_try: Time,
    /// While the caller waits: when it must have its answer.
    answer_by: Option<Time>,
    /// Set if the lease ended before the body did.
    loss: Option<Loss>,
    successor: bool,
    sent: bool,
    /// An earlier attempt may have been applied.
    in_doubt: bool,
    last_error: Option<Error>,
}

struct PendingRecord {
    body: Arc<[u8]>,
    window: Duration,
    /// After this a record would no longer be owed.
    until: Time,
}

impl Claim {
    pub(super) fn close(&mut self, action: CloseAction, successor: bool, step: &mut Step) {
        let (core, now) = (&self.core, step.now);
        if let Stage::Holding(holding) = &self.stage
            && let Some(loss) = holding.loss(core, now)
        {
            self.stage = holding.lose(loss, core, step);
        }
        let (loss, keep_until) = match &self.stage {
            Stage::Holding(holding) => (None, holding.keep_until(core)),
            Stage::Lost { loss, keep_until } => (Some(*loss), *keep_until),
            Stage::Contending(_) => {
                self.stage = Stage::Closing(Closing::tidy(now));
                return core.tell(ClaimStatus::Closed(CloseResult::Clean), step);
            }
            Stage::Closing(_) | Stage::Finished => return,
        };
        let mut closing = Closing {
            answer_by: Some(now + step.timeout),
            loss,
            successor,
            ..Closing::tidy(now)
        };
        core.handle.update(|status| *status = ClaimStatus::Closing);
        match action {
            CloseAction::Release => closing.keep_until = keep_until,
            CloseAction::Unused => {}
            CloseAction::Abandon => {
                return self.stage = closing.finish(CloseResult::Clean, core, step);
            }
            CloseAction::Record { body, window } => {
                let until = now + window.max(step.timeout);
                closing.record = Some(Box::new(PendingRecord {
                    body,
                    window,
                    until,
                }));
            }
        }
        self.stage = Stage::Closing(closing);
    }
}

impl Closing {
    /// A release that nobody waits for.
    pub(super) fn tidy(now: Time) -> Self {
        Self {
            record: None,
            keep_until: Time::ZERO,
            next_try: now,
            answer_by: None,
            loss: None,
            successor: false,
            sent: false,
            in_doubt: false,
            last_error: None,
        }
    }

    /// The next in line may ask as soon as the release is on its way, since it travels behind it.
    /// A pending record keeps the line waiting, so that no local duplicate runs in its absence.
    pub(super) fn seat(&self) -> Seat {
        let passed = self.sent && self.record.is_none();
        if passed { Seat::Outside } else { Seat::Asking }
    }

    pub(super) fn has_sent(&self) -> bool {
        self.sent
    }

    pub(super) fn hurry(&mut self, now: Time) {
        self.next_try = now;
    }

    fn answer(&mut self, ending: CloseResult, core: &Core, step: &mut Step) {
        if self.answer_by.take().is_some() {
            core.tell(
                ClaimStatus::Closed(self.loss.map_or(ending, CloseResult::Lost)),
                step,
            );
        }
    }

    fn finish(&mut self, ending: CloseResult, core: &Core, step: &mut Step) -> Stage {
        self.answer(ending, core, step);
        Stage::Finished
    }

    fn unconfirmed(&self) -> CloseResult {
        CloseResult::Unconfirmed(self.last_error.clone().unwrap_or_else(Error::no_answer))
    }

    pub(super) fn advance(&mut self, core: &mut Core, step: &mut Step) -> Next {
        let now = step.now;
        if self.answer_by.is_some_and(|time| now >= time) {
            self.answer(self.unconfirmed(), core, step);
        }
        let answer_by = self.answer_by.unwrap_or(Time::NEVER);
        if core.in_flight {
            return Next::SleepUntil(answer_by);
        }
        if now
            >= self
                .record
                .as_ref()
                .map_or(core.trace_until, |record| record.until)
        {
            let ending = if self.sent {
                self.unconfirmed()
            } else {
                CloseResult::Clean
            };
            return Next::Become(self.finish(ending, core, step));
        }
        if now < self.next_try {
            return Next::SleepUntil(answer_by.min(self.next_try));
        }
        let op = match &self.record {
            Some(record) => Op::Record {
                body: record.body.clone(),
                window: record.window,
            },
            None => Op::Release {
                keep: self.keep_until - now,
                successor: self.successor,
            },
        };
        core.send(op, step);
        self.sent = true;
        self.successor = false;
        Next::SleepUntil(answer_by)
    }

    pub(super) fn hear(&mut self, core: &Core, answer: Answer, step: &mut Step) -> Option<Stage> {
        match answer {
            // The answer to a renewal from before the close still tells of a loss.
            Answer::NotOurs if !self.sent => self.note_taken(core, step),
            _ if !self.sent => {}
            Answer::Done => {
                // A record went in where the key was ours or absent, so no other run has a claim.
                if self.record.is_some() {
                    self.loss = None;
                }
                return Some(self.finish(CloseResult::Clean, core, step));
            }
            Answer::NotOurs => {
                // A release that is sent again may find the work of its own first attempt.
                if self.record.is_some() || !self.in_doubt {
                    self.note_taken(core, step);
                }
                return Some(self.finish(CloseResult::Clean, core, step));
            }
            Answer::Failed(failure) => {
                self.in_doubt |= failure.maybe_applied;
                self.last_error = Some(failure.error);
                if !failure.transient || (self.loss.is_some() && self.record.is_none()) {
                    self.answer(self.unconfirmed(), core, step);
                }
                let pause = if self.answer_by.is_some() {
                    RETRY
                } else {
                    RETRY * 10
                };
                self.next_try = step.now.next_tick(pause);
            }
            _ => self.next_try = step.now.next_tick(RETRY),
        }
        None
    }

    fn note_taken(&mut self, core: &Core, step: &mut Step) {
        let had_body = self.answer_by.is_some() || self.record.is_some();
        if had_body && self.loss.is_none() {
            self.loss = Some(Loss::Taken);
            step.effects
                .lost
                .push((core.handle.key.clone(), Loss::Taken));
        }
    }
}
