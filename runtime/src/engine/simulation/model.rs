//! A store for several clients: the memory store, with a queue and handovers as in Redis.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::clock::Time;
use crate::key::Key;
use crate::store::memory::Memory;
use crate::store::{Answer, Id, Op, PLACE_LIFE, Request, Share, Token};

struct Waiter {
    client: usize,
    request: Request,
    expiry: Time,
}

#[derive(Default)]
pub(super) struct Model {
    memory: Memory,
    queues: BTreeMap<Key, Vec<Waiter>>,
    /// The handovers that are yet to be announced.
    pub(super) offers: Vec<(usize, Id)>,
}

impl Model {
    pub(super) fn apply(&mut self, client: usize, request: &Request, now: Time) -> Answer {
        let key = &request.key;
        if let Op::Acquire { queue, .. } = request.op {
            self.serve(key, Some(request.token), now);
            let is_first = self
                .queue(key, now)
                .first()
                .is_none_or(|first| first.request.token == request.token);
            let answer = if is_first || self.tokens(key, now).contains(&request.token) {
                self.memory.apply(request, now)
            } else {
                Answer::Busy {
                    time_left: PLACE_LIFE,
                    woken: true,
                }
            };
            let Answer::Busy { time_left, .. } = answer else {
                self.leave(request, now);
                return answer;
            };
            if queue {
                self.join(client, request, now);
            }
            return Answer::Busy {
                time_left,
                woken: true,
            };
        }
        let answer = self.memory.apply(request, now);
        if let Op::Release { .. } = request.op {
            self.leave(request, now);
            self.serve(key, None, now);
        }
        answer
    }

    pub(super) fn tokens(&mut self, key: &Key, now: Time) -> Vec<Token> {
        let inspect = Request {
            id: 0,
            key: key.clone(),
            token: Token::nil(),
            share: Share::EXCLUSIVE,
            op: Op::Inspect,
        };
        let Answer::Found(finding) = self.memory.apply(&inspect, now) else {
            unreachable!()
        };
        finding.tokens
    }

    pub(super) fn is_clear(&mut self, key: &Key, now: Time) -> bool {
        self.tokens(key, now).is_empty() && self.queue(key, now).is_empty()
    }

    fn queue(&mut self, key: &Key, now: Time) -> &mut Vec<Waiter> {
        let queue = self.queues.entry(key.clone()).or_default();
        queue.retain(|waiter| waiter.expiry > now);
        queue
    }

    fn join(&mut self, client: usize, request: &Request, now: Time) {
        let (queue, expiry) = (self.queue(&request.key, now), now + PLACE_LIFE);
        match queue
            .iter_mut()
            .find(|waiter| waiter.request.token == request.token)
        {
            Some(waiter) => waiter.expiry = expiry,
            None => queue.push(Waiter {
                client,
                request: request.clone(),
                expiry,
            }),
        }
    }

    fn leave(&mut self, request: &Request, now: Time) {
        self.queue(&request.key, now)
            .retain(|waiter| waiter.request.token != request.token);
    }

    fn serve(&mut self, key: &Key, caller: Option<Token>, now: Time) {
        while let Some(first) = self
            .queue(key, now)
            .first()
            .filter(|first| Some(first.request.token) != caller)
        {
            let life: Duration = first.expiry - now;
            let op = Op::Acquire {
                life,
                for_record: false,
                queue: false,
                contended: true,
            };
            let (client, handover) = (
                first.client,
                Request {
                    op,
                    ..first.request.clone()
                },
            );
            if !matches!(self.memory.apply(&handover, now), Answer::Done) {
                return;
            }
            self.offers.push((client, handover.id));
            self.leave(&handover, now);
        }
    }
}
