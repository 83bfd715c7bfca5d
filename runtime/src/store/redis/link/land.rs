//! When the answers to a batch count, and what becomes of the jobs that Redis refused.

use redis::Value;

use super::{Flight, Link};
use crate::Error;
use crate::clock::Time;
use crate::store::redis::batch::{Loaded, Outcome};
use crate::store::redis::facts::Mode;
use crate::store::redis::failure;
use crate::store::redis::job::{Carrier, Job};
use crate::store::redis::listener::Listener;
use crate::store::redis::script::Script;
use crate::store::{Answer, Failure, Op, Reply};

const MAX_DETOURS: u8 = 8;

/// Where the jobs of one batch go next.
#[derive(Default)]
struct Settlement {
    replies: Vec<Reply>,
    again: Vec<Job>,
    /// Set if this connection is of no further use.
    fault: Option<Error>,
}

impl Link<'_> {
    /// Settles a batch. Gives an error if the connection must be dropped.
    pub(super) async fn land(&mut self, flight: Flight, mut values: Vec<Value>) -> Option<Error> {
        let now = Time::now();
        let mut settlement = Settlement::default();
        let mut confirmed = 0;
        // The probe is read first, so that what it shows applies to this batch too.
        match values.pop_if(|_| flight.probed) {
            Some(reply) if flight.searched => self.learn_search(Some(&reply)),
            Some(info) if !self.facts.without_info && failure::error_text(&info).is_none() => {
                settlement.fault = self
                    .learn(&info, now)
                    .and_then(|()| self.check_role())
                    .err();
            }
            _ => {}
        }
        if flight.awaited > 0 {
            confirmed = self.confirmations(values.pop().as_ref());
            values.pop_if(|_| flight.called_roll);
        } else if !flight.probed {
            self.pace.note_trip(now - flight.sent);
        }
        let required = self.required_replicas();
        let address = &self.node.address;
        let mut unconfirmed =
            (confirmed < required).then(|| failure::unconfirmed(&address.to_string(), required));
        if let Some(roll_call) = &mut self.roll_call
            && flight.awaited > 0
            && confirmed >= flight.awaited
            && !roll_call.passes(confirmed, address, self.router).await
        {
            unconfirmed = Some(failure::perhaps_replaced(&address.to_string()));
        }
        if unconfirmed.is_some() && flight.awaited > 0 {
            self.router.suspect_topology();
        }
        let refusal = self.refusal();

        for (mut job, outcome) in flight.batch.read(values) {
            let answer = match outcome {
                Outcome::Answer(answer @ (Answer::Done | Answer::Fenced(_)))
                    if job.needs_replicas() =>
                {
                    let veto = refusal
                        .as_ref()
                        .filter(|_| job.is_acquire())
                        .or(unconfirmed.as_ref());
                    match (veto, answer) {
                        (Some(error), _) => Answer::Failed(Failure::in_doubt(error.clone())),
                        (None, Answer::Fenced(fence))
                            if job.carrier() == Carrier::Script(Script::Counter) =>
                        {
                            (job.drawn_fence, job.asking) = (Some(fence), false);
                            settlement.again.push(job);
                            continue;
                        }
                        (None, answer) => job.drawn_fence.map_or(answer, Answer::Fenced),
                    }
                }
                Outcome::Answer(answer @ Answer::Busy { .. }) => {
                    self.note_contention(&job, now);
                    answer
                }
                Outcome::Answer(answer) => answer,
                Outcome::Gap => {
                    self.contended.insert(&job.request.key, now);
                    Answer::Done
                }
                Outcome::Taken => {
                    job.mark_contended();
                    settlement.again.push(job);
                    continue;
                }
                Outcome::Error { text, shared } => {
                    self.recover(job, &text, shared, &mut settlement);
                    continue;
                }
                Outcome::Garbled => {
                    let error =
                        Error::unavailable("Redis sent a reply that fnlock does not understand");
                    settlement.fault = Some(error.clone());
                    Answer::Failed(Failure::in_doubt(error))
                }
            };
            settlement.replies.push(job.reply(flight.sent, answer));
        }
        let record_bytes = settlement.replies.iter().map(|reply| match &reply.answer {
            Answer::Record(body) => body.len(),
            _ => 0,
        });
        self.pace
            .note_records(settlement.replies.len(), record_bytes.sum());
        self.router.answer(settlement.replies);
        self.router.route(settlement.again);
        settlement.fault
    }

    fn note_contention(&mut self, job: &Job, now: Time) {
        self.contended.insert(&job.request.key, now);
        let waits = matches!(job.request.op, Op::Acquire { queue: true, .. });
        if waits && self.listener.as_ref().is_none_or(Listener::has_ended) {
            self.listener = Some(Listener::start(
                self.router.clone(),
                self.node.address.clone(),
            ));
        }
    }

    /// Deals with an error reply. A job is sent again only if Redis refused it before running it.
    fn recover(&mut self, mut job: Job, text: &str, shared: bool, settlement: &mut Settlement) {
        job.detours += 1;
        let code = text.split(' ').next().unwrap_or_default();
        match code {
            _ if job.detours > MAX_DETOURS => {}
            // Redis 6.2 says ASK when any one key is missing, even if the lock is still here, and
            // the other node would grant it again. Only a command with one key may follow an ASK.
            "ASK" | "TRYAGAIN" if !job.without_helper => {
                job.without_helper = true;
                return settlement.again.push(job);
            }
            "MOVED" | "ASK" => match self.router.redirect(job, text, &self.node.address) {
                Ok(()) => return,
                Err(unsent) => job = *unsent,
            },
            "NOSCRIPT" => {
                self.loaded = Loaded::default();
                return settlement.again.push(job);
            }
            "CROSSSLOT" | "NOPERM" if shared => {
                if code == "CROSSSLOT" {
                    self.facts.mode = Mode::Proxy;
                }
                job.alone = true;
                return settlement.again.push(job);
            }
            _ => {}
        }
        let failure = failure::from_reply(text);
        if failure::is_wrong_node(text) {
            settlement.fault = Some(failure.error.clone());
        } else if code == "CLUSTERDOWN" {
            self.router.suspect_topology();
        }
        settlement
            .replies
            .push(job.reply(Time::ZERO, Answer::Failed(failure)));
    }
}
