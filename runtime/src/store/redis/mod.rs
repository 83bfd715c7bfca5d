//! The Redis store, for a single server, Sentinel or Cluster: which node each job goes to.
//!
//! Everything in this folder is a state machine with no I/O and no clock. Requests, inputs from
//! connections and the time come in through `submit` and `handle_*`. After any of them, `advance`
//! must be called, and then the [`Outbox`] has what is to be done. `next_tick` says when
//! `handle_timeout` is due.
//!
//! It routes, reconnects and retries by itself. The `redis` crate's own cluster and reconnecting
//! clients send writes again unasked, and let one node stall the rest.

pub(crate) mod address;
mod backlog;
mod batch;
mod census;
#[cfg(feature = "cluster")]
pub(crate) mod cluster;
pub(crate) mod connection;
mod contended;
mod context;
mod facts;
pub(crate) mod failure;
mod job;
mod link;
mod listener;
mod marker;
mod node;
mod pace;
mod primary;
mod replicas;
pub(crate) mod resp;
mod routes;
mod script;
#[cfg(feature = "sentinel")]
pub(crate) mod sentinel;
mod survey;

use std::mem;
use std::time::Duration;

use self::address::Address;
use self::census::Census;
use self::connection::{ConnectionId, Input};
use self::context::{Authority, Context, Feedback, Wish};
pub(crate) use self::context::{Outbox, Settings};
use self::job::Job;
use self::routes::Routes;
pub(crate) use self::survey::Directory;
use self::survey::Survey;
use super::{Answer, Op, Request};
use crate::clock::Time;
use crate::{Health, Topology};

/// A primary that Sentinel has replaced may carry on without an error, so while there is work the
/// topology is checked this often.
const REFRESH_EVERY: Duration = Duration::from_secs(2);

/// How the primaries are found.
pub(crate) enum Discovery {
    Fixed(Address),
    #[cfg_attr(not(any(feature = "cluster", feature = "sentinel")), expect(dead_code))]
    Asking(Box<dyn Directory>),
}

pub(crate) struct RedisStore {
    settings: Settings,
    routes: Routes,
    survey: Option<Survey>,
    authority: Authority,
    census: Census,
    feedback: Feedback,
    pub(crate) out: Outbox,
}

/// Borrows all of the store but its routes and its survey.
macro_rules! context {
    ($store:ident, $now:expr) => {
        &mut Context {
            now: $now,
            settings: &$store.settings,
            authority: $store.authority,
            census: &$store.census,
            feedback: &mut $store.feedback,
            out: &mut $store.out,
        }
    };
}

impl RedisStore {
    pub(crate) fn new(settings: Settings, discovery: Discovery) -> Self {
        let (routes, survey) = match discovery {
            Discovery::Fixed(address) => (Routes::fixed(address), None),
            Discovery::Asking(directory) => (Routes::default(), Some(Survey::new(directory))),
        };
        Self {
            settings,
            routes,
            authority: survey
                .as_ref()
                .map_or(Authority::Endpoint, Survey::authority),
            survey,
            census: Census::default(),
            feedback: Feedback::default(),
            out: Outbox::default(),
        }
    }

    pub(crate) fn submit(&mut self, request: Request, now: Time) {
        self.refresh_if_old(now);
        let job = Job::new(request, now);
        if matches!(job.request.op, Op::Describe) {
            let answer = self.describe(now);
            return routes::answer_unrouted(&job, answer, context!(self, now));
        }
        self.routes.route(job, context!(self, now));
    }

    /// Called regularly while locks are held, so that a quiet store notices a restart.
    pub(crate) fn watch(&mut self, now: Time) {
        self.refresh_if_old(now);
        self.routes.nodes.iter_mut().for_each(node::Node::watch);
    }

    fn refresh_if_old(&mut self, now: Time) {
        let is_old = |survey: &Survey| now - survey.ended_at > REFRESH_EVERY && !survey.is_asking();
        if self.authority == Authority::Sentinel && self.survey.as_ref().is_some_and(is_old) {
            context!(self, now).wish(Wish::Routes);
        }
    }

    pub(crate) fn handle_input(&mut self, id: ConnectionId, input: Input, now: Time) {
        let cx = context!(self, now);
        match (
            self.routes.nodes.iter_mut().find(|node| node.has(id)),
            &mut self.survey,
        ) {
            (Some(node), _) => node.handle(id, input, cx),
            (None, Some(survey)) => survey.handle(id, input, cx),
            (None, None) => {}
        }
    }

    pub(crate) fn handle_timeout(&mut self, now: Time) {
        let cx = context!(self, now);
        self.routes
            .nodes
            .iter_mut()
            .for_each(|node| node.handle_timeout(cx));
        if let Some(survey) = &mut self.survey {
            survey.handle_timeout(cx);
        }
    }

    /// Whether jobs are held back, so that the callers who were just answered can join them. Whoever
    /// read those answers calls `stop_gathering` once the callers have had their turn.
    pub(crate) fn is_gathering(&self) -> bool {
        self.routes.nodes.iter().any(node::Node::is_gathering)
    }

    pub(crate) fn stop_gathering(&mut self) {
        self.routes
            .nodes
            .iter_mut()
            .for_each(node::Node::stop_gathering);
    }

    /// Sends what is due.
    pub(crate) fn advance(&mut self, now: Time) {
        loop {
            #[cfg(feature = "cluster")]
            if mem::take(&mut self.feedback.found_cluster) && self.survey.is_none() {
                let seeds = self.routes.clear(context!(self, now));
                self.survey = Some(Survey::new(Box::new(cluster::Cluster::new(seeds))));
                self.authority = Authority::Cluster;
            }
            let cx = context!(self, now);
            for (job, address) in mem::take(&mut cx.feedback.redirected) {
                self.survey
                    .iter_mut()
                    .for_each(|survey| survey.introduce(&address));
                self.routes.redirect(job, address, cx);
            }
            for job in mem::take(&mut cx.feedback.again) {
                self.routes.route(job, cx);
            }
            self.routes
                .nodes
                .iter_mut()
                .for_each(|node| node.advance(cx));
            let found = self.survey.as_mut().and_then(|survey| survey.advance(cx));
            let Feedback {
                again, redirected, ..
            } = &cx.feedback;
            match found {
                Some((shards, census)) => {
                    self.routes.adopt(shards, cx);
                    self.census.update(census, now);
                }
                None if again.is_empty() && redirected.is_empty() => return,
                None => {}
            }
        }
    }

    pub(crate) fn next_tick(&self) -> Time {
        let limit = self.settings.limit;
        let survey = self.survey.as_ref();
        let own = survey.map_or(Time::NEVER, |survey| {
            survey.next_tick(self.feedback.wish, limit)
        });
        let nodes = self.routes.nodes.iter();
        nodes.map(|node| node.next_tick(limit)).fold(own, Time::min)
    }

    fn describe(&mut self, now: Time) -> Answer {
        let cx = context!(self, now);
        let primaries = self.routes.nodes.iter().map(|node| &node.primary);
        if primaries
            .clone()
            .any(|primary| primary.listener.is_starting())
        {
            return Answer::Grace(Duration::ZERO);
        }
        let topology = match cx.authority {
            Authority::Endpoint => Topology::Single,
            Authority::Sentinel => Topology::Sentinel,
            Authority::Cluster => Topology::Cluster,
        };
        let reports = primaries.map(|it| (it.address.to_string(), it.protections(cx).into()));
        Answer::Described(
            Box::new(Health::new(topology, reports)),
            self.routes.sample_slots(),
        )
    }
}
