//! One connection to a primary: what it knows of the node, and the loop that works off its backlog.

mod land;
mod send;

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::{Either, select};
use futures_util::stream::FuturesOrdered;
use redis::{FromRedisValue, InfoDict, Value};

use super::batch::{Batch, Loaded};
use super::contended::ContendedKeys;
use super::dial::Connection;
use super::facts::{Facts, Mode};
use super::failure;
use super::listener::Listener;
use super::node::Node;
use super::pace::Pace;
use super::roll_call::RollCall;
use super::router::Router;
use crate::Error;
use crate::clock::Time;
use crate::observe::Missing;
use crate::store::Failure;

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
}
