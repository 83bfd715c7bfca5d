//! All the claims of one `Locks`, as a state machine that does no I/O and reads no clock.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Effects;
use super::claim::{Claim, Core, Stage, Step};
use super::close::CloseAction;
use super::contend::Contending;
use super::handle::{ClaimHandle, ClaimStatus, CloseResult, Loss};
use super::hold::Holding;
use super::line::{Call, Lines, Seat, shrink_if_sparse};
use super::terms::Terms;
use crate::Error;
use crate::clock::Time;
use crate::key::Key;
use crate::store::{Answer, Id, Reply, Token};

/// How often a quiet store is checked while locks are held. Well under the restart grace, so that
/// holders learn of a loss before anyone else is granted.
const WATCH: Duration = Duration::from_millis(500);

pub(super) struct Machine {
    claims: FxHashMap<Id, Box<Claim>>,
    lines: Lines,
    alarms: BTreeSet<(Time, Id)>,
    holding: usize,
    next_watch: Time,
    timeout: Duration,
    grace_until: Time,
    /// Claims in a row mostly have the same terms, and then share them.
    last_terms: Arc<Terms>,
    pub(super) effects: Effects,
}

impl Machine {
    pub(super) fn new(timeout: Duration) -> Self {
        Self {
            claims: FxHashMap::default(),
            lines: Lines::default(),
            alarms: BTreeSet::new(),
            holding: 0,
            next_watch: Time::NEVER,
            timeout,
            grace_until: Time::ZERO,
            last_terms: Arc::new(Terms::DEFAULT),
            effects: Effects::default(),
        }
    }

    fn step(&mut self, now: Time) -> Step<'_> {
        Step {
            now,
            timeout: self.timeout,
            grace_until: self.grace_until,
            effects: &mut self.effects,
        }
    }

    pub(super) fn open(
        &mut self,
        handle: Arc<ClaimHandle>,
        token: Token,
        terms: Terms,
        wait: Duration,
        now: Time,
    ) {
        let id = handle.id;
        let seated = self.lines.enter(&handle, &terms);
        if *self.last_terms != terms {
            self.last_terms = Arc::new(terms);
        }
        let terms = self.last_terms.clone();
        let core = Core {
            handle,
            token,
            terms,
            in_flight: false,
            may_queue: false,
            trace_until: Time::ZERO,
        };
        let mut step = self.step(now);
        let seat = match seated {
            Ok(seat) => seat,
            Err(error) => return core.tell(ClaimStatus::Refused(error), &mut step),
        };
        let mut contending = Contending::new(wait, &step);
        if seat == Seat::Asking {
            contending.admit(false, &step);
        }
        let stage = Stage::Contending(contending);
        self.claims.insert(
            id,
            Box::new(Claim {
                core,
                stage,
                seat,
                alarm: Time::NEVER,
            }),
        );
        self.drive(id, now, |_, _| {});
    }

    pub(super) fn close(&mut self, handle: &ClaimHandle, action: CloseAction, now: Time) {
        let heir = self.lines.first_waiter(handle);
        let releases = matches!(action, CloseAction::Release);
        if !(releases && heir.is_some_and(|heir| self.pass(handle.id, heir, now))) {
            self.drive(handle.id, now, |claim, step| {
                claim.close(action, heir.is_some(), step)
            });
        }
    }

    /// Gives a holder's token to the first local waiter, if this process's turn is not over.
    fn pass(&mut self, from: Id, to: Id, now: Time) -> bool {
        let (Some(giver), Some(heir)) = (self.claims.get(&from), self.claims.get(&to)) else {
            return false;
        };
        let (Stage::Holding(holding), Stage::Contending(waiter)) = (&giver.stage, &heir.stage)
        else {
            return false;
        };
        if !giver.core.terms.passes_to(&heir.core.terms)
            || !holding.can_pass(&giver.core, waiter.came, now)
        {
            return false;
        }
        let (holding, token, trace_until) =
            (holding.clone(), giver.core.token, giver.core.trace_until);
        // The giver's lease ends before the heir's begins. Its seat stays filled until after, so
        // that the line admits nobody in between.
        giver
            .core
            .handle
            .update(|status| *status = ClaimStatus::Closing);
        self.drive(to, now, |heir, step| {
            heir.core.token = token;
            heir.core.trace_until = trace_until;
            heir.stage = holding.passed_to(&heir.core, step);
        });
        self.drive(from, now, |giver, step| {
            giver
                .core
                .tell(ClaimStatus::Closed(CloseResult::Clean), step);
            giver.stage = Stage::Finished;
        });
        true
    }

    /// Starts `max_hold` and `min_hold` on a key that was taken as one of several, or re-entered.
    pub(super) fn begin(&mut self, handle: &ClaimHandle, min_hold: Duration, now: Time) {
        self.change_hold(handle.id, now, |holding, _, _| holding.begin(now));
        if handle.outer.is_some() && !min_hold.is_zero() {
            self.change_hold(handle.root().id, now, |root, _, _| {
                root.keep_at_least(now + min_hold)
            });
        }
    }

    pub(super) fn want_fence(&mut self, id: Id, floor: u64, now: Time) {
        self.change_hold(id, now, |holding, core, step| {
            holding.want_fence(floor, core, step)
        });
    }

    pub(super) fn reply(&mut self, reply: Reply, now: Time) {
        match &reply.answer {
            Answer::Grace(left) => self.grace_until = self.grace_until.max(now + *left),
            Answer::Busy { time_left, .. } => self.share_refusal(&reply, *time_left, now),
            Answer::Record(body) => self.share_record(reply.id, &body.clone(), now),
            _ => {}
        }
        self.drive(reply.id, now, |claim, step| claim.hear(reply, step));
    }

    /// Refuses the callers who would have asked the same at the same time, without a round trip each.
    fn share_refusal(&mut self, reply: &Reply, time_left: Duration, now: Time) {
        let Some(asker) = self.claims.get(&reply.id).map(|claim| &claim.core) else {
            return;
        };
        let (share, for_record) = (asker.terms.share, asker.terms.for_record);
        for id in self.lines.impatient(&asker.handle) {
            self.drive(id, now, |claim, step| {
                let terms = &claim.core.terms;
                if matches!(&claim.stage, Stage::Contending(waiter) if waiter.was_impatient_at(reply.sent))
                    && (terms.share, terms.for_record) == (share, for_record)
                {
                    claim.stage = Contending::leave(ClaimStatus::Refused(Error::busy(time_left)), &claim.core, step);
                }
            });
        }
    }

    /// Answers the local duplicates that queue behind `id` without a round trip each.
    fn share_record(&mut self, id: Id, body: &Arc<[u8]>, now: Time) {
        while let Some(waiter) = self
            .claims
            .get(&id)
            .and_then(|claim| self.lines.first_waiter(&claim.core.handle))
            && self
                .claims
                .get(&waiter)
                .is_some_and(|claim| claim.core.terms.for_record)
        {
            self.drive(waiter, now, |claim, step| {
                claim.stage =
                    Contending::leave(ClaimStatus::Recorded(body.clone()), &claim.core, step);
            });
        }
    }

    pub(super) fn offer(&mut self, id: Id, handed: bool, now: Time) {
        self.drive(id, now, |claim, _| {
            if let Stage::Contending(contending) = &mut claim.stage {
                contending.offer(handed);
            }
        });
    }

    /// Has every claim ask the store at once, because it may have lost data.
    pub(super) fn recheck(&mut self, now: Time) {
        for id in self.claims.keys().copied().collect::<Vec<_>>() {
            self.drive(id, now, |claim, _| claim.hurry(now));
        }
    }

    /// Tells local holders of `tokens` that their lock is being released by force.
    pub(super) fn revoke(&mut self, tokens: &HashSet<Token>, now: Time) {
        let holders = self
            .claims
            .iter()
            .filter(|(_, claim)| tokens.contains(&claim.core.token));
        for id in holders.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.drive(id, now, |claim, step| {
                if let Stage::Holding(holding) = &claim.stage {
                    claim.stage = holding.lose(Loss::Taken, &claim.core, step);
                }
            });
        }
    }

    pub(super) fn tick(&mut self, now: Time) {
        while let Some(&(alarm, id)) = self.alarms.first().filter(|(alarm, _)| *alarm <= now) {
            self.alarms.remove(&(alarm, id));
            self.drive(id, now, |claim, _| claim.alarm = Time::NEVER);
        }
        if now >= self.next_watch {
            self.effects.watch = self.holding > 0;
            self.next_watch = if self.holding > 0 {
                now + WATCH
            } else {
                Time::NEVER
            };
        }
    }

    pub(super) fn next_tick(&self) -> Time {
        self.alarms
            .first()
            .map_or(Time::NEVER, |(alarm, _)| *alarm)
            .min(self.next_watch)
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.lines.has_waiters()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.claims.is_empty()
    }

    /// Whether a claim older than `id` has a release or a record pending.
    pub(super) fn is_closing_before(&self, id: Id) -> bool {
        self.claims
            .iter()
            .any(|(other, claim)| *other < id && matches!(claim.stage, Stage::Closing(_)))
    }

    pub(super) fn live_tokens(&self) -> HashSet<Token> {
        let live = self
            .claims
            .values()
            .filter(|claim| !matches!(claim.stage, Stage::Lost { .. }));
        live.map(|claim| claim.core.token).collect()
    }

    pub(super) fn local_waiters(&self, key: &Key) -> usize {
        self.lines.waiters(key)
    }

    #[cfg(test)]
    pub(super) fn token(&self, id: Id) -> Token {
        self.claims[&id].core.token
    }

    #[cfg(test)]
    pub(super) fn has_nothing_left(&self) -> bool {
        self.is_idle() && self.lines.is_empty() && self.alarms.is_empty() && self.holding == 0
    }

    fn change_hold(&mut self, id: Id, now: Time, change: impl FnOnce(&mut Holding, &Core, &Step)) {
        self.drive(id, now, |claim, step| {
            if let Stage::Holding(holding) = &mut claim.stage {
                change(holding, &claim.core, step);
            }
        });
    }

    /// Changes one claim, and then carries out all that its line decides as a result.
    fn drive(&mut self, id: Id, now: Time, change: impl FnOnce(&mut Claim, &mut Step)) {
        let mut next = self.apply(id, now, change);
        while let Some((id, call)) = next {
            next = self.apply(id, now, |claim, step| match (call, &mut claim.stage) {
                (Call::Admit { waited }, Stage::Contending(contending)) => {
                    contending.admit(waited, step)
                }
                (Call::Refuse(error), stage) => {
                    *stage = Contending::leave(ClaimStatus::Refused(error), &claim.core, step);
                }
                (Call::Admit { .. }, _) => {}
            });
        }
    }

    /// Changes one claim, lets it act, and brings its timer and its seat up to date.
    fn apply(
        &mut self,
        id: Id,
        now: Time,
        change: impl FnOnce(&mut Claim, &mut Step),
    ) -> Option<(Id, Call)> {
        let claim = self.claims.get_mut(&id)?;
        let mut step = Step {
            now,
            timeout: self.timeout,
            grace_until: self.grace_until,
            effects: &mut self.effects,
        };
        change(claim, &mut step);
        let due = claim.advance(&mut step);
        let finished = matches!(claim.stage, Stage::Finished);
        if (finished || due < claim.alarm) && claim.alarm != Time::NEVER {
            self.alarms.remove(&(claim.alarm, id));
        }
        if due < claim.alarm {
            self.alarms.insert((due, id));
            claim.alarm = due;
        }
        let (from, to) = (claim.seat, claim.wanted_seat());
        let mut next = None;
        if from != to && from != Seat::Outside {
            claim.seat = to;
            next = self
                .lines
                .reseat(&claim.core.handle, &claim.core.terms, from, to);
            self.holding = self.holding + usize::from(to == Seat::Holding)
                - usize::from(from == Seat::Holding);
            if to == Seat::Holding {
                self.next_watch = self.next_watch.min(now + WATCH);
            }
        }
        if finished {
            self.claims.remove(&id);
            shrink_if_sparse(&mut self.claims);
        }
        next
    }
}
