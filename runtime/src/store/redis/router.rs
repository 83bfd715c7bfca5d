//! Which node each job goes to, and keeping that up to date.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::Settings;
use super::dial::Address;
use super::discovery::{Discovery, Shards, Successors};
use super::facts::Facts;
use super::failure;
use super::job::Job;
use super::node::Node;
use crate::Error;
use crate::clock::Time;
use crate::observe::{self, Missing};
use crate::store::slot::slot;
use crate::store::{Answer, Event, Events, Failure, Op, Reply};
use crate::sync::locked;

const REFRESH_PAUSE: Duration = Duration::from_millis(100);

/// A primary that Sentinel has replaced may carry on without an error, so while there is work the
/// topology is checked this often.
const REFRESH_EVERY: Duration = Duration::from_secs(2);

pub(super) struct Router {
    pub(super) settings: Settings,
    pub(super) events: Events,
    routes: Mutex<Routes>,
    stale: Notify,
}

struct Routes {
    discovery: Discovery,
    /// Each primary with the last slot of a range that it serves, in order. Empty until known.
    shards: Vec<(u16, Arc<Node>)>,
    nodes: BTreeMap<Address, Arc<Node>>,
    facts: BTreeMap<Address, Facts>,
    unrouted: Vec<Job>,
    refreshed_at: Time,
    warned: BTreeSet<Missing>,
}

impl Router {
    pub(super) fn start(settings: Settings, events: Events) -> Arc<Self> {
        let routes = Routes {
            discovery: settings.discovery.clone(),
            shards: Vec::new(),
            nodes: BTreeMap::new(),
            facts: BTreeMap::new(),
            unrouted: Vec::new(),
            refreshed_at: Time::ZERO,
            warned: BTreeSet::new(),
        };
        let router = Arc::new(Self {
            settings,
            events,
            routes: Mutex::new(routes),
            stale: Notify::new(),
        });
        tokio::spawn(router.clone().refresh());
        router
    }

    pub(super) fn route(&self, jobs: Vec<Job>) {
        let Some(queued_at) = jobs.last().map(|job| job.queued_at) else {
            return;
        };
        let mut routes = locked(&self.routes);
        self.refresh_if_old(&routes, queued_at);
        let mut refused = Vec::new();
        let is_scan = |job: &Job| matches!(job.request.op, Op::Scan(_));
        match routes.shards.as_slice() {
            [] => {
                routes.unrouted.extend(jobs);
                self.stale.notify_one();
            }
            [(_, only)] if !jobs.iter().any(is_scan) => only.push(jobs, &mut refused),
            _ => {
                for job in jobs {
                    match routes.node_for(&job) {
                        Some(node) => node.push([job], &mut refused),
                        None => {
                            self.answer(vec![job.reply(Time::ZERO, Answer::Keys(Vec::new(), None))])
                        }
                    }
                }
            }
        }
        if !refused.is_empty() {
            self.fail(refused, &Failure::at_once(failure::overloaded()));
        }
    }

    pub(super) fn watch(&self) {
        let routes = locked(&self.routes);
        self.refresh_if_old(&routes, Time::now());
        routes.nodes.values().for_each(|node| node.watch());
    }

    fn refresh_if_old(&self, routes: &Routes, now: Time) {
        if routes.discovery.changes_silently() && now - routes.refreshed_at > REFRESH_EVERY {
            self.stale.notify_one();
        }
    }

    pub(super) fn suspect_topology(&self) {
        self.stale.notify_one();
    }

    /// `None` without Sentinel.
    pub(super) fn successors(&self) -> Option<Successors> {
        locked(&self.routes).discovery.successors()
    }

    /// Asks anew, so that a yes holds for all that the node did before this call.
    pub(super) async fn is_still_primary(&self, address: &Address) -> bool {
        let mut discovery = locked(&self.routes).discovery.widened();
        let found = discovery.find(&self.settings.dialer).await;
        found.is_ok_and(|shards| shards.iter().any(|(_, primary)| primary == address))
    }

    pub(super) fn answer(&self, replies: Vec<Reply>) {
        if !replies.is_empty() {
            _ = self.events.send(Event::Replies(replies));
        }
    }

    pub(super) fn fail(&self, jobs: Vec<Job>, failure: &Failure) {
        let failed = |job: &Job| job.reply(Time::ZERO, Answer::Failed(failure.clone()));
        self.answer(jobs.iter().map(failed).collect());
    }

    /// Yields to the engine, so that its checks and pending releases lead the first batch.
    pub(super) async fn announce_reconnection(&self) {
        _ = self.events.send(Event::Reconnected);
        tokio::task::yield_now().await;
    }

    pub(super) fn facts(&self, address: &Address) -> Facts {
        locked(&self.routes)
            .facts
            .get(address)
            .cloned()
            .unwrap_or_default()
    }

    pub(super) fn remember(&self, address: &Address, facts: &Facts) {
        locked(&self.routes)
            .facts
            .insert(address.clone(), facts.clone());
    }

    pub(super) fn warn_once(&self, missing: Missing) {
        let is_new = locked(&self.routes).warned.insert(missing);
        if is_new {
            observe::missing(missing);
        }
    }

    /// A node has shown that it is part of a cluster. Says whether that is news.
    pub(super) fn discover_cluster(&self) -> Result<bool, Error> {
        let routes = &mut *locked(&self.routes);
        if !routes.discovery.become_cluster()? {
            return Ok(false);
        }
        routes.shards.clear();
        mem::take(&mut routes.nodes)
            .values()
            .for_each(|node| node.retire());
        self.stale.notify_one();
        Ok(true)
    }

    /// Follows `MOVED <slot> <host>:<port>` or `ASK ...`. Gives the job back if it cannot.
    pub(super) fn redirect(
        self: &Arc<Self>,
        mut job: Job,
        text: &str,
        from: &Address,
    ) -> Result<(), Box<Job>> {
        let target = text
            .rsplit(' ')
            .next()
            .and_then(|target| target.rsplit_once(':'));
        let target = target.and_then(|(host, port)| Some(from.neighbour(host, port.parse().ok()?)));
        let (Some(address), Ok(false)) = (target, self.discover_cluster()) else {
            return Err(Box::new(job));
        };
        job.asking = text.starts_with("ASK");
        if !job.asking {
            self.stale.notify_one();
        }
        let node = self.node(&mut locked(&self.routes), address, !job.asking);
        node.push([job], &mut Vec::new());
        Ok(())
    }

    /// The node at `address`. If it is new, and `replaces` another, that was a failover.
    fn node(self: &Arc<Self>, routes: &mut Routes, address: Address, replaces: bool) -> Arc<Node> {
        if let Some(node) = routes.nodes.get(&address) {
            return node.clone();
        }
        if replaces {
            let facts = routes.facts.entry(address.clone()).or_default();
            facts.saw_failover(self.settings.restart_grace, Time::now());
            // With `INFO`, the node's own history tells whether it was really promoted.
            facts.replicated &= !facts.without_info;
            _ = self.events.send(Event::Reconnected);
        }
        let node = Node::start(address.clone(), self.clone());
        routes.nodes.insert(address, node.clone());
        node
    }

    async fn refresh(self: Arc<Self>) {
        loop {
            self.stale.notified().await;
            let mut discovery = locked(&self.routes).discovery.clone();
            let found = discovery.find(&self.settings.dialer).await;
            let (unrouted, known) = {
                let routes = &mut *locked(&self.routes);
                routes.refreshed_at = Time::now();
                if mem::discriminant(&routes.discovery) != mem::discriminant(&discovery) {
                    continue;
                }
                routes.discovery = discovery;
                if let Ok(shards) = &found {
                    self.adopt(routes, shards);
                }
                (mem::take(&mut routes.unrouted), !routes.shards.is_empty())
            };
            match found {
                Err(error) if !known => self.fail(unrouted, &Failure::refused(error)),
                _ => self.route(unrouted),
            }
            if !matches!(locked(&self.routes).discovery, Discovery::Fixed(_)) {
                sleep(REFRESH_PAUSE).await;
            }
        }
    }

    fn adopt(self: &Arc<Self>, routes: &mut Routes, shards: &Shards) {
        let replaces = !routes.shards.is_empty();
        let nodes = shards
            .iter()
            .map(|(end, address)| (*end, self.node(routes, address.clone(), replaces)));
        routes.shards = nodes.collect();
        routes.nodes.retain(|address, node| {
            let serves = shards.iter().any(|(_, primary)| primary == address);
            if !serves {
                node.retire();
            }
            serves
        });
    }
}

impl Routes {
    /// `None` only for a scan that has been through every node.
    fn node_for(&self, job: &Job) -> Option<&Arc<Node>> {
        if let Op::Scan(cursor) = job.request.op {
            return self.nodes.values().nth(cursor.node);
        }
        // A slot that nobody serves goes to a neighbour, which will say so.
        let slot = slot(&job.request.key);
        let index = self.shards.partition_point(|(end, _)| *end < slot);
        self.shards
            .get(index)
            .or(self.shards.last())
            .map(|(_, node)| node)
    }
}
