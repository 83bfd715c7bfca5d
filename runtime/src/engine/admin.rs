//! Requests and timers that belong to no claim, such as an operator's look at a key.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_channel::oneshot::Sender;
use rustc_hash::FxHashMap;

use super::claims::RETRY;
use crate::clock::Time;
use crate::store::{Answer, Id, Reply, Request};
use crate::{Error, ErrorKind};

/// A refusal that concerns the key is an answer; one that concerns the store is an error.
pub(super) type AdminResult = Result<Answer, Error>;

struct AdminRequest {
    /// `None` for a timer.
    request: Option<Request>,
    caller: Sender<AdminResult>,
    give_up: Time,
    /// When to send it again, or else to give up.
    alarm: Time,
    last_error: Option<Error>,
}

pub(super) struct AdminRequests {
    pending: FxHashMap<Id, AdminRequest>,
    alarms: BTreeSet<(Time, Id)>,
    timeout: Duration,
    pub(super) to_send: Vec<Request>,
    pub(super) results: Vec<(Sender<AdminResult>, AdminResult)>,
}

impl AdminRequests {
    pub(super) fn new(timeout: Duration) -> Self {
        Self {
            pending: FxHashMap::default(),
            alarms: BTreeSet::new(),
            timeout,
            to_send: Vec::new(),
            results: Vec::new(),
        }
    }

    /// Sends `request`, and tries again until the time limit.
    pub(super) fn ask(&mut self, request: Request, caller: Sender<AdminResult>, now: Time) {
        self.to_send.push(request.clone());
        self.add(request.id, Some(request), caller, now + self.timeout);
    }

    pub(super) fn wake_at(&mut self, time: Time, id: Id, caller: Sender<AdminResult>) {
        self.add(id, None, caller, time);
    }

    fn add(
        &mut self,
        id: Id,
        request: Option<Request>,
        caller: Sender<AdminResult>,
        give_up: Time,
    ) {
        self.alarms.insert((give_up, id));
        let pending = AdminRequest {
            request,
            caller,
            give_up,
            alarm: give_up,
            last_error: None,
        };
        self.pending.insert(id, pending);
    }

    pub(super) fn has(&self, id: Id) -> bool {
        !self.pending.is_empty() && self.pending.contains_key(&id)
    }

    pub(super) fn reply(&mut self, Reply { id, answer, .. }: Reply, now: Time) {
        let Some(pending) = self.pending.get_mut(&id) else {
            return;
        };
        let (error, pause) = match answer {
            Answer::Failed(failure) if failure.transient => (failure.error, Duration::ZERO),
            Answer::Failed(failure) if failure.error.kind() != ErrorKind::KeyInUse => {
                return self.finish(id, Some(Err(failure.error)));
            }
            Answer::Grace(time_left) => {
                if pending.last_error.is_none() {
                    pending.give_up = pending.give_up + time_left;
                }
                (Error::in_grace(), time_left)
            }
            answer => return self.finish(id, Some(Ok(answer))),
        };
        pending.last_error = Some(error);
        self.set_alarm(id, now + pause + RETRY);
    }

    fn set_alarm(&mut self, id: Id, time: Time) {
        if let Some(pending) = self.pending.get_mut(&id) {
            self.alarms.remove(&(pending.alarm, id));
            pending.alarm = time.min(pending.give_up);
            self.alarms.insert((pending.alarm, id));
        }
    }

    /// Without a `result`, the time is up.
    pub(super) fn finish(&mut self, id: Id, result: Option<AdminResult>) {
        if let Some(pending) = self.pending.remove(&id) {
            self.alarms.remove(&(pending.alarm, id));
            let timed_out = || Err(pending.last_error.unwrap_or_else(Error::no_answer));
            self.results
                .push((pending.caller, result.unwrap_or_else(timed_out)));
        }
    }

    pub(super) fn tick(&mut self, now: Time) {
        while let Some(&(_, id)) = self.alarms.first().filter(|(alarm, _)| *alarm <= now) {
            match self.pending.get(&id) {
                Some(pending) if now < pending.give_up => {
                    self.to_send.extend(pending.request.clone());
                    self.set_alarm(id, Time::NEVER);
                }
                _ => self.finish(id, None),
            }
        }
    }

    pub(super) fn next_tick(&self) -> Time {
        self.alarms.first().map_or(Time::NEVER, |(alarm, _)| *alarm)
    }
}
