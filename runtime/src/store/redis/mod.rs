//! The Redis store: a single server, Sentinel or Cluster.
//!
//! It routes, reconnects and retries by itself, over plain connections. The `redis` crate's own
//! cluster and reconnecting clients send writes again unasked, and let one node stall the rest.

mod batch;
#[cfg(feature = "cluster")]
pub(crate) mod cluster;
mod contended;
pub(crate) mod dial;
pub(crate) mod discovery;
mod facts;
mod failure;
mod job;
mod link;
mod listener;
mod node;
mod pace;
mod roll_call;
mod router;
mod script;
#[cfg(feature = "sentinel")]
pub(crate) mod sentinel;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::dial::Dialer;
use self::discovery::Discovery;
use self::job::Job;
use self::router::Router;
use super::{Events, Request, Store};
use crate::clock::Time;

pub(crate) struct Settings {
    pub(crate) dialer: Dialer,
    pub(crate) discovery: Discovery,
    pub(crate) prefix: String,
    pub(crate) restart_grace: Duration,
    /// `None` asks for one replica wherever there is one.
    pub(crate) replicas: Option<u32>,
    pub(crate) allow_eviction: bool,
}

pub(crate) struct RedisStore(Arc<Router>);

impl RedisStore {
    pub(crate) fn start(settings: Settings, events: Events) -> Self {
        Self(Router::start(settings, events))
    }
}

impl Store for RedisStore {
    fn submit(&self, requests: &mut Vec<Request>) {
        let now = Time::now();
        self.0.route(
            requests
                .drain(..)
                .map(|request| Job::new(request, now))
                .collect(),
        );
    }

    fn watch(&self) {
        self.0.watch();
    }
}
