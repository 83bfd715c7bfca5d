//! One caller's claim on one key: its stages, and what they share.
//!
//! A claim has at most one request in flight, so every answer belongs to its latest request, and
//! it never asks for its token again once it has begun to give it up.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::close::Closing;
use super::contend::Contending;
use super::handle::{ClaimHandle, ClaimStatus, Loss, Sleepers};
use super::hold::Holding;
use super::local_queue::QueueRole;
use super::terms::Terms;
use crate::Error;
use crate::clock::Time;
use crate::key::Key;
use crate::store::{Answer, Op, Reply, Request, Token};

/// How soon a failed request is sent again.
pub(crate) const RETRY: Duration = Duration::from_millis(50);

/// No place in the store's queue outlasts its last request by more.
const LONGEST_PLACE: Duration = Duration::from_secs(2);

/// What the state machine wants done.
#[derive(Default)]
pub(crate) struct Effects {
    pub(crate) requests: Vec<Request>,
    pub(crate) sleepers: SmallVec<Sleepers, 2>,
    pub(crate) lost: Vec<(Key, Loss)>,
    /// Keys whose record was too large for the store.
    pub(crate) shortened: Vec<Key>,
    /// Locks are held, so a quiet store should check that its server is still the same.
    pub(crate) watch: bool,
}

pub(super) struct Claim {
    pub(super) common: Common,
    pub(super) stage: Stage,
    /// The role that the queue has on record.
    pub(super) role: QueueRole,
    /// The time that the timer has on record. It may be earlier than needed, never later.
    pub(super) alarm: Time,
    /// The alarm is among those of holders, which go first.
    pub(super) is_urgent: bool,
}

pub(super) enum Stage {
    Contending(Contending),
    Holding(Holding),
    /// The key is left alone until the caller closes the claim, since its body may still run.
    Lost {
        loss: Loss,
        keep_until: Time,
    },
    Closing(Closing),
    Finished,
}

/// What every stage has.
pub(super) struct Common {
    pub(super) handle: Arc<ClaimHandle>,
    pub(super) token: Token,
    pub(super) terms: Arc<Terms>,
    pub(super) in_flight: bool,
    /// It has asked for a place in the store's queue.
    pub(super) may_queue: bool,
    /// Until when the store may have our token, at the key or in its queue.
    pub(super) trace_until: Time,
    /// The store had our token at the key, or in its queue, no earlier than this.
    pub(super) confirmed_at: Time,
    /// The error with which it gave up on the store.
    pub(super) outage: Option<Error>,
}

/// The surroundings of one transition.
pub(super) struct Step<'a> {
    pub(super) now: Time,
    /// A call's time limit.
    pub(super) timeout: Duration,
    /// After a loss of data, nobody is granted a key for this long.
    pub(super) restart_grace: Duration,
    /// The end of the latest grace that the store has announced.
    pub(super) grace_until: Time,
    pub(super) effects: &'a mut Effects,
}

/// What a stage does when nothing has happened but time passing.
pub(super) enum Next {
    SleepUntil(Time),
    Become(Stage),
}

impl Common {
    pub(super) fn is_nested(&self) -> bool {
        self.handle.outer.is_some()
    }

    pub(super) fn send(&mut self, op: Op, step: &mut Step) {
        self.in_flight = true;
        step.effects.requests.push(self.request(op));
    }

    pub(super) fn request(&self, op: Op) -> Request {
        Request {
            id: self.handle.id,
            key: self.handle.key.clone(),
            token: self.token,
            share: self.terms.share,
            op,
        }
    }

    pub(super) fn tell(&self, status: ClaimStatus, step: &mut Step) {
        self.handle
            .announce(|old| *old = status, &mut step.effects.sleepers);
    }
}

impl Claim {
    pub(super) fn wanted_role(&self) -> QueueRole {
        match &self.stage {
            Stage::Contending(contending) => contending.role(),
            Stage::Holding(_) => QueueRole::Holding,
            Stage::Closing(closing) => closing.role(),
            Stage::Lost { .. } | Stage::Finished => QueueRole::Outside,
        }
    }

    /// Does whatever is due, and says when more will be.
    pub(super) fn advance(&mut self, step: &mut Step) -> Time {
        loop {
            let next = match &mut self.stage {
                Stage::Contending(contending) => contending.advance(&mut self.common, step),
                Stage::Holding(holding) => holding.advance(&mut self.common, step),
                Stage::Closing(closing) => closing.advance(&mut self.common, step),
                Stage::Lost { .. } | Stage::Finished => return Time::NEVER,
            };
            match next {
                Next::SleepUntil(time) => return time,
                Next::Become(stage) => self.stage = stage,
            }
        }
    }

    pub(super) fn hear(&mut self, reply: Reply, step: &mut Step) {
        let common = &mut self.common;
        common.in_flight = false;
        let left_trace = match &reply.answer {
            Answer::Done | Answer::Fenced(_) => true,
            Answer::Busy(_) => common.may_queue,
            Answer::Failed(failure) => failure.maybe_applied,
            _ => false,
        };
        let releasing = matches!(&self.stage, Stage::Closing(closing) if closing.has_sent());
        if left_trace && !releasing {
            common.trace_until = step.now + common.terms.life(Duration::ZERO).max(LONGEST_PLACE);
        }
        if matches!(reply.answer, Answer::Done | Answer::Fenced(_)) {
            common.confirmed_at = reply.sent;
        }
        let next = match &mut self.stage {
            Stage::Contending(contending) => contending.hear(common, reply, step),
            Stage::Holding(holding) => holding.hear(common, reply, step),
            Stage::Closing(closing) => closing.hear(common, reply, step),
            Stage::Lost { .. } | Stage::Finished => None,
        };
        self.enter(next);
    }

    pub(super) fn enter(&mut self, stage: Option<Stage>) {
        if let Some(stage) = stage {
            self.stage = stage;
        }
    }

    /// Makes the next request due now.
    pub(super) fn hurry(&mut self, now: Time) {
        match &mut self.stage {
            Stage::Contending(contending) => contending.hurry(now),
            Stage::Holding(holding) => holding.hurry(),
            Stage::Closing(closing) => closing.hurry(now),
            Stage::Lost { .. } | Stage::Finished => {}
        }
    }
}
