//! All the claims of one `Locks`: their local queues and their timers.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::claim::{Claim, Common, Effects, Stage, Step};
use super::close::CloseAction;
use super::contend::Contending;
use super::handle::{ClaimHandle, ClaimStatus, CloseResult, Loss};
use super::hold::Holding;
use super::local_queue::{Decision, LocalQueues, QueueRole, shrink_if_sparse};
use super::terms::Terms;
use crate::clock::Time;
use crate::key::Key;
use crate::store::{Answer, Busy, Event, Id, Reply, Token};

/// How often a quiet store is checked while locks are held. Well under the restart grace, so that
/// holders learn of a loss before anyone else is granted.
const WATCH: Duration = Duration::from_millis(500);

/// So many alarms of claims that hold nothing are handled in one tick. When a flood of calls times
/// out together, renewals then leave in between.
const ALARMS_A_TICK: usize = 512;

/// No flood holds an alarm up this long, so a holder can keep one that is that much too early.
const FLOOD_DELAY: Duration = Duration::from_secs(3);

pub(crate) struct Machine {
    claims: FxHashMap<Id, Box<Claim>>,
    queues: LocalQueues,
    /// Those of all other claims, and those of holders.
    alarms: [BTreeSet<(Time, Id)>; 2],
    holding: usize,
    next_watch: Time,
    timeout: Duration,
    restart_grace: Duration,
    grace_until: Time,
    /// Claims in a row mostly have the same terms, and then share them.
    last_terms: Arc<Terms>,
    pub(crate) effects: Effects,
}

impl Machine {
    pub(crate) fn new(timeout: Duration, restart_grace: Duration) -> Self {
        Self {
            claims: FxHashMap::default(),
            queues: LocalQueues::default(),
            alarms: Default::default(),
            holding: 0,
            next_watch: Time::NEVER,
            timeout,
            restart_grace,
            grace_until: Time::ZERO,
            last_terms: Arc::new(Terms::DEFAULT),
            effects: Effects::default(),
        }
    }

    fn step(&mut self, now: Time) -> Step<'_> {
        Step {
            now,
            timeout: self.timeout,
            restart_grace: self.restart_grace,
            grace_until: self.grace_until,
            effects: &mut self.effects,
        }
    }

    pub(crate) fn open(
        &mut self,
        handle: Arc<ClaimHandle>,
        token: Token,
        terms: &Terms,
        wait: Duration,
        now: Time,
    ) {
        let id = handle.id;
        if *self.last_terms != *terms {
            self.last_terms = Arc::new(terms.clone());
        }
        let terms = self.last_terms.clone();
        let entered = self.queues.enter(&handle, &terms);
        let common = Common {
            handle,
            token,
            terms,
            in_flight: false,
            may_queue: false,
            trace_until: Time::ZERO,
            confirmed_at: Time::ZERO,
            outage: None,
        };
        let mut step = self.step(now);
        let role = match entered {
            Ok(role) => role,
            Err(error) => return common.tell(ClaimStatus::Refused(error), &mut step),
        };
        let contending = Contending::new(wait, role, &common, &step);
        let stage = Stage::Contending(contending);
        self.claims.insert(
            id,
            Box::new(Claim {
                common,
                stage,
                role,
                alarm: Time::NEVER,
                is_urgent: false,
            }),
        );
        self.drive(id, now, |_, _| {});
    }

    pub(crate) fn close(&mut self, handle: &ClaimHandle, action: CloseAction, now: Time) {
        let heir = self.queues.first_waiter(handle);
        let releases = matches!(action, CloseAction::Release | CloseAction::Dropped);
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
        // After a grace without news, only the store can say that no rival has entered.
        if now >= giver.common.confirmed_at + self.restart_grace
            || !giver.common.terms.passes_to(&heir.common.terms)
            || !holding.can_pass(&giver.common, waiter.came, now)
        {
            return false;
        }
        let holding = holding.clone();
        let Common {
            token,
            trace_until,
            confirmed_at,
            ..
        } = giver.common;
        // The giver's lease ends before the heir's begins. Its role stays filled until after, so
        // that the queue admits nobody in between.
        giver
            .common
            .handle
            .update(|status| *status = ClaimStatus::Closing);
        self.drive(to, now, |heir, step| {
            heir.common.token = token;
            heir.common.trace_until = trace_until;
            heir.common.confirmed_at = confirmed_at;
            heir.stage = holding.passed_to(&heir.common, step);
        });
        self.drive(from, now, |giver, step| {
            giver
                .common
                .tell(ClaimStatus::Closed(CloseResult::Clean), step);
            giver.stage = Stage::Finished;
        });
        true
    }

    /// Starts `max_hold` and `min_hold` on a key that was taken as one of several, or re-entered.
    pub(crate) fn begin(&mut self, handle: &ClaimHandle, min_hold: Duration, now: Time) {
        self.change_hold(handle.id, now, |holding, _, _| holding.begin(now));
        if handle.outer.is_some() && !min_hold.is_zero() {
            self.change_hold(handle.root().id, now, |root, _, _| {
                root.keep_at_least(now + min_hold)
            });
        }
    }

    pub(crate) fn want_fence(&mut self, id: Id, floor: u64, now: Time) {
        self.change_hold(id, now, |holding, common, step| {
            holding.want_fence(floor, common, step)
        });
    }

    pub(crate) fn handle(&mut self, event: Event, now: Time) {
        match event {
            Event::Reply(reply) => self.reply(reply, now),
            Event::Offer { id, handed } => self.change_wait(id, now, |it| it.offer(handed)),
            Event::Listening => self.renew_places(now),
            Event::Fetching(id) => self.change_wait(id, now, Contending::await_fetch),
            Event::Delay(time) => self.grace_until = self.grace_until.max(now + time),
            Event::Reconnected => self.recheck(now),
        }
    }

    fn reply(&mut self, reply: Reply, now: Time) {
        match &reply.answer {
            Answer::Grace(left) => self.grace_until = self.grace_until.max(now + *left),
            Answer::Busy(busy) => self.share_refusal(&reply, busy, now),
            Answer::Record(body) => self.share_record(reply.id, &body.clone(), now),
            _ => {}
        }
        self.drive(reply.id, now, |claim, step| claim.hear(reply, step));
    }

    /// Refuses the callers who would have asked the same at the same time, without a round trip each.
    fn share_refusal(&mut self, reply: &Reply, busy: &Busy, now: Time) {
        let Some(asker) = self.claims.get(&reply.id).map(|claim| &claim.common) else {
            return;
        };
        let (share, for_record) = (asker.terms.share, asker.terms.for_record);
        for id in self.queues.impatient(&asker.handle) {
            self.drive(id, now, |claim, step| {
                let terms = &claim.common.terms;
                if let Stage::Contending(waiter) = &claim.stage
                    && waiter.was_impatient_at(reply.sent)
                    && (terms.share, terms.for_record) == (share, for_record)
                {
                    claim.stage = waiter.refuse(busy, &claim.common, step);
                }
            });
        }
    }

    /// Answers the local duplicates that queue behind `id` without a round trip each.
    fn share_record(&mut self, id: Id, body: &Bytes, now: Time) {
        while let Some(waiter) = self
            .claims
            .get(&id)
            .and_then(|claim| self.queues.first_waiter(&claim.common.handle))
            && self
                .claims
                .get(&waiter)
                .is_some_and(|claim| claim.common.terms.for_record)
        {
            self.drive(waiter, now, |claim, step| {
                claim.stage =
                    Contending::leave(ClaimStatus::Recorded(body.clone()), &claim.common, step);
            });
        }
    }

    fn change_wait(&mut self, id: Id, now: Time, change: impl FnOnce(&mut Contending)) {
        self.drive(id, now, |claim, _| {
            if let Stage::Contending(contending) = &mut claim.stage {
                change(contending);
            }
        });
    }

    /// A waiter far back asks seldom, and a key that is handed to it unannounced would lie idle.
    fn renew_places(&mut self, now: Time) {
        let queued = self.claims.iter().filter(|(_, claim)| {
            claim.common.may_queue && matches!(claim.stage, Stage::Contending(_))
        });
        for id in queued.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.change_wait(id, now, |it| it.offer(None));
        }
    }

    /// Has every claim ask the store at once, because it may have lost data.
    pub(crate) fn recheck(&mut self, now: Time) {
        for id in self.claims.keys().copied().collect::<Vec<_>>() {
            self.drive(id, now, |claim, _| claim.hurry(now));
        }
    }

    /// Tells local holders of `tokens` that their lock is being released by force.
    pub(crate) fn revoke(&mut self, tokens: &HashSet<Token>, now: Time) {
        let holders = self
            .claims
            .iter()
            .filter(|(_, claim)| tokens.contains(&claim.common.token));
        for id in holders.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.drive(id, now, |claim, step| {
                if let Stage::Holding(holding) = &claim.stage {
                    claim.stage = holding.lose(Loss::Taken, &claim.common, step);
                }
            });
        }
    }

    pub(crate) fn tick(&mut self, now: Time) {
        for (urgency, most) in [(1, usize::MAX), (0, ALARMS_A_TICK)] {
            for _ in 0..most {
                let Some(&(alarm, id)) = self.alarms[urgency].first().filter(|it| it.0 <= now)
                else {
                    break;
                };
                self.alarms[urgency].remove(&(alarm, id));
                self.drive(id, now, |claim, _| claim.alarm = Time::NEVER);
            }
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

    pub(crate) fn next_tick(&self) -> Time {
        let firsts = self.alarms.iter().filter_map(BTreeSet::first);
        firsts.fold(self.next_watch, |earliest, (alarm, _)| earliest.min(*alarm))
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.claims.is_empty()
    }

    /// Whether a claim older than `id` has a release or a record pending.
    pub(crate) fn is_closing_before(&self, id: Id) -> bool {
        self.claims
            .iter()
            .any(|(other, claim)| *other < id && matches!(claim.stage, Stage::Closing(_)))
    }

    pub(crate) fn live_tokens(&self) -> HashSet<Token> {
        let live = self
            .claims
            .values()
            .filter(|claim| !matches!(claim.stage, Stage::Lost { .. }));
        live.map(|claim| claim.common.token).collect()
    }

    pub(crate) fn local_waiters(&self, key: &Key) -> usize {
        self.queues.waiters(key)
    }

    #[cfg(test)]
    pub(crate) fn token(&self, id: Id) -> Token {
        self.claims[&id].common.token
    }

    #[cfg(test)]
    pub(crate) fn has_nothing_left(&self) -> bool {
        self.is_idle()
            && self.queues.is_empty()
            && self.alarms.iter().all(BTreeSet::is_empty)
            && self.holding == 0
    }

    fn change_hold(
        &mut self,
        id: Id,
        now: Time,
        change: impl FnOnce(&mut Holding, &Common, &Step),
    ) {
        self.drive(id, now, |claim, step| {
            if let Stage::Holding(holding) = &mut claim.stage {
                change(holding, &claim.common, step);
            }
        });
    }

    /// Changes one claim, and then carries out all that its queue decides as a result.
    fn drive(&mut self, id: Id, now: Time, change: impl FnOnce(&mut Claim, &mut Step)) {
        let mut next = self.apply(id, now, change);
        while let Some((id, decision)) = next {
            next = self.apply(id, now, |claim, step| {
                if let Stage::Contending(contending) = &mut claim.stage {
                    let stage = contending.obey(decision, &claim.common, step);
                    claim.enter(stage);
                }
            });
        }
    }

    /// Changes one claim, lets it act, and brings its timer and its role up to date.
    fn apply(
        &mut self,
        id: Id,
        now: Time,
        change: impl FnOnce(&mut Claim, &mut Step),
    ) -> Option<(Id, Decision)> {
        let claim = self.claims.get_mut(&id)?;
        let mut step = Step {
            now,
            timeout: self.timeout,
            restart_grace: self.restart_grace,
            grace_until: self.grace_until,
            effects: &mut self.effects,
        };
        change(claim, &mut step);
        let due = claim.advance(&mut step);
        let finished = matches!(claim.stage, Stage::Finished);
        let is_urgent = matches!(claim.stage, Stage::Holding(_));
        let must_move =
            due < claim.alarm || (is_urgent && !claim.is_urgent && due < claim.alarm + FLOOD_DELAY);
        if (finished || must_move) && claim.alarm != Time::NEVER {
            self.alarms[usize::from(claim.is_urgent)].remove(&(claim.alarm, id));
        }
        if must_move {
            (claim.alarm, claim.is_urgent) = (due, is_urgent);
            if due != Time::NEVER {
                self.alarms[usize::from(is_urgent)].insert((due, id));
            }
        }
        let (from, to) = (claim.role, claim.wanted_role());
        let mut next = None;
        if from != to && from != QueueRole::Outside {
            claim.role = to;
            next = self.queues.change_role(
                &claim.common.handle,
                &claim.common.terms,
                (from, to),
                claim.common.outage.take(),
            );
            self.holding = self.holding + usize::from(to == QueueRole::Holding)
                - usize::from(from == QueueRole::Holding);
            if to == QueueRole::Holding {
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
