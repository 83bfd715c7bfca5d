//! One connection to a primary: when batches go out, and when their answers count.

use std::collections::VecDeque;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{Either, select};
use futures_util::stream::FuturesOrdered;
use redis::{FromRedisValue, InfoDict, Pipeline, Value};

use super::batch::{Batch, Loaded, Outcome};
use super::contended::ContendedKeys;
use super::dial::Connection;
use super::facts::{Facts, Mode};
use super::failure;
use super::job::{Carrier, Job};
use super::listener::Listener;
use super::node::Node;
use super::pace::Pace;
use super::roll_call::RollCall;
use super::router::Router;
use super::script::{Caller, Script, millis};
use crate::Error;
use crate::clock::Time;
use crate::observe::Missing;
use crate::store::{Answer, Failure, Op, Reply, value};

/// A link that was used this recently needs no ping.
const QUIET: Duration = Duration::from_millis(250);

const MAX_DETOURS: u8 = 8;

/// How long to look for a replica where `INFO` does not tell.
const REPLICA_SEARCH_MILLIS: u64 = 50;

pub(super) struct Link<'a> {
    node: &'a Node,
    router: &'a Arc<Router>,
    connection: Connection,
    facts: Facts,
    probed_at: Time,
    used_at: Time,
    pace: Pace,
    loaded: Loaded,
    listener: Option<Listener>,
    contended: ContendedKeys,
    roll_call: Option<RollCall>,
}

struct Flight {
    batch: Batch,
    sent: Time,
    /// The number of replicas that the `WAIT` behind the batch asks for, if there is one.
    awaited: u32,
    /// Before that `WAIT` stands a brief one for all the replicas.
    called_roll: bool,
    probed: bool,
    /// The probe is a `WAIT`, not `INFO`.
    searched: bool,
}

/// Where the jobs of one batch go next.
#[derive(Default)]
struct Settlement {
    replies: Vec<Reply>,
    again: Vec<Job>,
    /// Set if this connection is of no further use.
    fault: Option<Error>,
}

impl<'a> Link<'a> {
    /// Connects, and asks the node about itself. `None` if that showed it to be part of a cluster.
    pub(super) async fn open(
        node: &'a Node,
        router: &'a Arc<Router>,
    ) -> Result<Option<Self>, Error> {
        let mut link = Self {
            connection: router.settings.dialer.dial(&node.address).await?,
            facts: router.facts(&node.address),
            node,
            router,
            probed_at: Time::ZERO,
            used_at: Time::ZERO,
            pace: Pace::new(),
            loaded: Loaded::default(),
            listener: None,
            contended: ContendedKeys::new(),
            roll_call: RollCall::new(router),
        };
        let mut greeting = redis::pipe();
        greeting.cmd("HELLO").cmd("INFO");
        let replies = link.connection.request(greeting).await?;
        if let Some(text) = replies
            .iter()
            .filter_map(failure::error_text)
            .find(|text| !failure::is_denied(text) && !text.starts_with("ERR"))
        {
            return Err(failure::from_greeting(&text, &node.address.to_string()));
        }
        let [hello, info] = replies.as_slice() else {
            return Err(Error::no_answer());
        };
        link.facts.learn_hello(hello);
        link.learn(info, Time::now())?;
        if link.facts.mode == Mode::Cluster && router.discover_cluster()? {
            return Ok(None);
        }
        if link.searches_for_replicas() {
            let mut search = redis::pipe();
            search.cmd("WAIT").arg(1).arg(REPLICA_SEARCH_MILLIS);
            let replies = link.connection.request(search).await?;
            link.learn_search(replies.first());
        }
        link.check_role()?;
        Ok(Some(link))
    }

    fn learn(&mut self, info: &Value, now: Time) -> Result<(), Error> {
        self.probed_at = now;
        match InfoDict::from_redis_value_ref(info) {
            Ok(info) if info.contains_key(&"role") => {
                self.facts.learn_info(&info, &self.router.settings, now);
            }
            _ if self.facts.mode == Mode::Sentinel => {}
            _ => {
                self.facts.without_info = true;
                self.router.warn_once(Missing::Info);
            }
        }
        self.router.remember(&self.node.address, &self.facts);
        if self.facts.loading {
            return Err(Error::unavailable("Redis is loading its data"));
        }
        Ok(())
    }

    fn searches_for_replicas(&self) -> bool {
        let facts = &self.facts;
        facts.without_info
            && !facts.without_wait
            && !facts.replicated
            && self.router.settings.replicas.is_none()
    }

    fn learn_search(&mut self, reply: Option<&Value>) {
        self.facts.replicated |= self.confirmations(reply) > 0;
        self.router.remember(&self.node.address, &self.facts);
    }

    fn check_role(&self) -> Result<(), Error> {
        let address = &self.node.address;
        if self.facts.mode == Mode::Sentinel {
            return Err(Error::config(format!(
                "{address} is a Sentinel; use a URL like `redis-sentinel://{address}/0#<master name>`"
            )));
        }
        if self.facts.is_replica {
            return Err(Error::unavailable(format!(
                "Redis at {address} is a replica, and locks need the primary"
            )));
        }
        Ok(())
    }

    /// How many replicas must have a write before it counts.
    fn required_replicas(&self) -> u32 {
        let found = u32::from(self.facts.replicated && !self.facts.without_wait);
        self.router.settings.replicas.unwrap_or(found)
    }

    /// Why the node is not fit to grant locks, if it is not.
    fn refusal(&self) -> Option<Error> {
        let policy = self
            .facts
            .evicts
            .as_deref()
            .filter(|_| !self.router.settings.allow_eviction);
        let without_wait = self.facts.without_wait && self.required_replicas() > 0;
        policy.map(failure::evicts).or_else(|| {
            without_wait.then(|| {
                Error::config(
                    "`replicas` is set, but Redis denies `WAIT`; allow it, or set `replicas` to 0",
                )
            })
        })
    }

    fn probe_due(&self, now: Time) -> bool {
        let expects_replica = !self.facts.replicated
            && !self.facts.without_info
            && (self.facts.promoted || self.facts.mode == Mode::Cluster);
        let seconds = if expects_replica || self.roll_call.is_some() || self.refusal().is_some() {
            1
        } else {
            10
        };
        now - self.probed_at >= Duration::from_secs(seconds)
    }

    /// Works off the node's backlog, until the connection fails or the node is retired.
    pub(super) async fn work(mut self) -> Option<Error> {
        let mut flights = VecDeque::new();
        let mut replies = FuturesOrdered::new();
        let fault = loop {
            if self.node.is_retired() {
                break None;
            }
            while let Some(most) = self.pace.allowance(
                flights.len(),
                self.node.backlog(),
                self.required_replicas() > 0,
            ) && let Some((flight, pipeline)) = self.next_flight(most)
            {
                flights.push_back(flight);
                replies.push_back(self.connection.request(pipeline));
            }
            let work = pin!(self.node.work.notified());
            if flights.is_empty() {
                work.await;
                continue;
            }
            match select(replies.next(), work).await {
                Either::Left((Some(Ok(values)), _)) => {
                    let Some(flight) = flights.pop_front() else {
                        continue;
                    };
                    let quick = Time::now() - flight.sent < self.router.settings.dialer.limit / 4;
                    if quick || self.required_replicas() > 0 {
                        self.pace.grow();
                    }
                    if let Some(fault) = self.land(flight, values).await {
                        break Some(fault);
                    }
                    // Lets the engine and the callers answer, so that they share the next `WAIT`.
                    if self.required_replicas() > 0 {
                        tokio::task::yield_now().await;
                    }
                }
                Either::Left((Some(Err(error)), _)) => break Some(error),
                Either::Left((None, _)) | Either::Right(_) => {}
            }
        };
        let error = fault
            .clone()
            .unwrap_or_else(|| Error::unavailable("the primary has changed"));
        let jobs = flights
            .into_iter()
            .flat_map(|flight| flight.batch.into_jobs());
        self.router.fail(jobs.collect(), &Failure::in_doubt(error));
        fault
    }

    fn next_flight(&mut self, batch_limit: usize) -> Option<(Flight, Pipeline)> {
        let now = Time::now();
        let mut jobs = self.node.take(batch_limit);
        let mut held_back = false;
        while !jobs.is_empty() {
            self.screen(&mut jobs, now);
            if !jobs.is_empty() {
                break;
            }
            held_back = true;
            jobs = self.node.take(batch_limit);
        }
        let ping = self.node.take_watch() && now - self.used_at >= QUIET;
        let probed = self.probe_due(now);
        if jobs.is_empty() && !ping && !(held_back && probed) {
            return None;
        }
        self.used_at = now;
        // `WAIT` may have been allowed since. If not, this batch finds out again.
        self.facts.without_wait &= !probed;

        let mut pipeline = Pipeline::with_capacity(jobs.len() + 3);
        if jobs.is_empty() {
            pipeline.cmd("PING");
        }
        let replicas = self.required_replicas();
        let awaited = if jobs.iter().any(Job::needs_replicas) {
            replicas
        } else {
            0
        };
        let waits = |job: &Job| {
            matches!(job.request.op, Op::Acquire { queue: true, .. })
                && matches!(job.carrier(), Carrier::Script(_))
        };
        let channel = match &self.listener {
            Some(listener) if jobs.iter().any(waits) && !listener.has_ended() => {
                listener.channel(replicas > 0)
            }
            _ => "",
        };
        let tail = if jobs.iter().any(Job::is_acquire) {
            value::lock_tail()
        } else {
            String::new()
        };
        let caller = Caller {
            tail: &tail,
            channel,
        };
        let mix_slots = self.facts.mode == Mode::Single;
        let batch = Batch::new(jobs, mix_slots, &mut self.loaded, &caller, &mut pipeline);
        let called_roll = awaited > 0 && self.await_replicas(awaited, &mut pipeline);
        if probed {
            self.probed_at = now;

            if self.searches_for_replicas() {
                pipeline.cmd("WAIT").arg(1).arg(REPLICA_SEARCH_MILLIS);
            } else {
                pipeline.cmd("INFO");
            }
        }
        Some((
            Flight {
                batch,
                sent: now,
                awaited,
                called_roll,
                probed,
                searched: probed && self.searches_for_replicas(),
            },
            pipeline,
        ))
    }

    /// Adds the `WAIT` for a batch. Says whether another, for the roll call, stands before it.
    fn await_replicas(&mut self, required: u32, pipeline: &mut Pipeline) -> bool {
        let mut patience = self.router.settings.dialer.limit * 3 / 5;
        let seen = mem::take(&mut self.facts.live_replicas);
        let expected = self.roll_call.as_mut().map_or(0, |roll| roll.expect(seen));
        if expected > required {
            pipeline.cmd("WAIT").arg(expected).arg(millis(patience / 5));
            patience -= patience / 5;
        }
        pipeline.cmd("WAIT").arg(required).arg(millis(patience));
        expected > required
    }

    /// Answers the jobs that must not be sent, and keeps the rest.
    fn screen(&mut self, jobs: &mut Vec<Job>, now: Time) {
        let refusal = self.refusal();
        let stale = self.router.settings.dialer.limit * 2;
        let mut replies = Vec::new();
        jobs.retain_mut(|job| {
            let answer = match &refusal {
                Some(error) if job.is_acquire() || job.carrier() == Carrier::Check => {
                    Answer::Failed(Failure::refused(error.clone()))
                }
                _ if !job.is_acquire() => return true,
                _ if now < self.facts.grace_until => Answer::Grace(self.facts.grace_until - now),
                // Its caller would be gone by the time it was granted.
                _ if now - job.queued_at > stale => {
                    Answer::Failed(Failure::refused(failure::overloaded()))
                }
                _ => {
                    if !job.wants_record() && self.contended.contains(&job.request.key, now) {
                        job.mark_contended();
                    }
                    return true;
                }
            };
            replies.push(job.reply(now, answer));
            false
        });
        self.router.answer(replies);
    }

    /// Reads the reply to a `WAIT`.
    fn confirmations(&mut self, reply: Option<&Value>) -> u32 {
        if reply
            .and_then(failure::error_text)
            .is_some_and(|text| failure::is_denied(&text))
        {
            self.facts.without_wait = true;
            self.router.remember(&self.node.address, &self.facts);
            self.router.warn_once(Missing::Wait);
        }
        match reply {
            Some(Value::Int(count)) => u32::try_from(*count).unwrap_or(0),
            _ => 0,
        }
    }

    /// Settles a batch. Gives an error if the connection must be dropped.
    async fn land(&mut self, flight: Flight, mut values: Vec<Value>) -> Option<Error> {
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
