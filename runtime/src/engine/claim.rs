//! One caller's claim on one key: its stages, and what they share.
//!
//! A claim has at most one request in flight, so every answer belongs to its latest request, and
//! it never asks for its token again once it has begun to give it up.

use std::sync::Arc;
use std::time::Duration;

use super::Effects;
use super::close::Closing;
use super::contend::Contending;
use super::handle::{ClaimHandle, ClaimStatus, Loss};
use super::hold::Holding;
use super::line::Seat;
use super::terms::Terms;
use crate::clock::Time;
use crate::store::{Answer, Op, PLACE_LIFE, Reply, Request, Token};

/// How soon a failed request is sent again.
pub(super) const RETRY: Duration = Duration::from_millis(50);

pub(super) struct Claim {
    pub(super) core: Core,
    pub(super) stage: Stage,
    /// The seat that the line has on record.
    pub(super) seat: Seat,
    /// The time that the timer has on record. It may be earlier than needed, never later.
    pub(super) alarm: Time,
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
pub(super) struct Core {
    pub(super) handle: Arc<ClaimHandle>,
    pub(super) token: Token,
    pub(super) terms: Arc<Terms>,
    pub(super) in_flight: bool,
    /// It has asked for a place in the store's queue.
    pub(super) may_queue: bool,
    /// Until when the store may have our token, at the key or in its queue.
    pub(super) trace_until: Time,
}

/// The surroundings of one transition.
pub(super) struct Step<'a> {
    pub(super) now: Time,
    /// A call's time limit.
    pub(super) timeout: Duration,
    /// The end of the latest grace that the store has announced.
    pub(super) grace_until: Time,
    pub(super) effects: &'a mut Effects,
}

/// What a stage does when nothing has happened but time passing.
pub(super) enum Next {
    SleepUntil(Time),
    Become(Stage),
}

impl Core {
    pub(super) fn is_nested(&self) -> bool {
        self.handle.outer.is_some()
    }

    pub(super) fn send(&mut self, op: Op, step: &mut Step) {
        self.in_flight = true;
        step.effects.requests.push(Request {
            id: self.handle.id,
            key: self.handle.key.clone(),
            token: self.token,
            share: self.terms.share,
            op,
        });
    }

    pub(super) fn tell(&self, status: ClaimStatus, step: &mut Step) {
        self.handle
            .announce(|old| *old = status, &mut step.effects.sleepers);
    }
}

impl Claim {
    pub(super) fn wanted_seat(&self) -> Seat {
        match &self.stage {
            Stage::Contending(contending) => contending.seat(),
            Stage::Holding(_) => Seat::Holding,
            Stage::Closing(closing) => closing.seat(),
            Stage::Lost { .. } | Stage::Finished => Seat::Outside,
        }
    }

    /// Does whatever is due, and says when more will be.
    pub(super) fn advance(&mut self, step: &mut Step) -> Time {
        loop {
            let next = match &mut self.stage {
                Stage::Contending(contending) => contending.advance(&mut self.core, step),
                Stage::Holding(holding) => holding.advance(&mut self.core, step),
                Stage::Closing(closing) => closing.advance(&mut self.core, step),
                Stage::Lost { .. } | Stage::Finished => return Time::NEVER,
            };
            match next {
                Next::SleepUntil(time) => return time,
                Next::Become(stage) => self.stage = stage,
            }
        }
    }

    pub(super) fn hear(&mut self, reply: Reply, step: &mut Step) {
        let core = &mut self.core;
        core.in_flight = false;
        let left_trace = match &reply.answer {
            Answer::Done | Answer::Fenced(_) => true,
            Answer::Busy { .. } => core.may_queue,
            Answer::Failed(failure) => failure.maybe_applied,
            _ => false,
        };
        let releasing = matches!(&self.stage, Stage::Closing(closing) if closing.has_sent());
        if left_trace && !releasing {
            core.trace_until = step.now + core.terms.life(Duration::ZERO).max(PLACE_LIFE);
        }
        let next = match &mut self.stage {
            Stage::Contending(contending) => contending.hear(core, reply, step),
            Stage::Holding(holding) => holding.hear(core, reply, step),
            Stage::Closing(closing) => closing.hear(core, reply.answer, step),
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
