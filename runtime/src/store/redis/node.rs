//! One primary: its backlog of jobs, and the task that keeps a connection to work it off.
//!
//! Each node has its own, so a slow or dead one holds up only its own keys.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::dial::Address;
use super::job::Job;
use super::link::Link;
use super::router::Router;
use crate::store::Failure;
use crate::sync::locked;
use crate::{Error, observe};

/// New work past this is refused at once. Upkeep never is: the locks held bound it.
const MAX_BACKLOG: usize = 1 << 18;

const MAX_BATCH_BYTES: usize = 1 << 20;

const REDIAL_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Node {
    pub(super) address: Address,
    backlog: Mutex<Backlog>,
    pub(super) work: Notify,
}

#[derive(Default)]
struct Backlog {
    upkeep: VecDeque<Job>,
    fresh: VecDeque<Job>,
    watch: bool,
    retired: bool,
}

impl Node {
    pub(super) fn start(address: Address, router: Arc<Router>) -> Arc<Self> {
        let node = Arc::new(Self {
            address,
            backlog: Mutex::default(),
            work: Notify::new(),
        });
        tokio::spawn(serve(node.clone(), router));
        node
    }

    /// Gives back the jobs that there is no room for.
    pub(super) fn push(&self, jobs: impl IntoIterator<Item = Job>, refused: &mut Vec<Job>) {
        let mut backlog = locked(&self.backlog);
        for job in jobs {
            if job.is_upkeep() {
                backlog.upkeep.push_back(job);
            } else if job.detours > 0 {
                backlog.fresh.push_front(job);
            } else if backlog.fresh.len() < MAX_BACKLOG {
                backlog.fresh.push_back(job);
            } else {
                refused.push(job);
            }
        }
        self.work.notify_one();
    }

    /// Up to `most` jobs, upkeep first.
    pub(super) fn take(&self, most: usize) -> Vec<Job> {
        let backlog = &mut *locked(&self.backlog);
        let mut jobs = Vec::with_capacity(most.min(backlog.upkeep.len() + backlog.fresh.len()));
        let mut bytes = 0;
        while jobs.len() < most
            && bytes < MAX_BATCH_BYTES
            && let Some(job) = backlog
                .upkeep
                .pop_front()
                .or_else(|| backlog.fresh.pop_front())
        {
            bytes += job.request.key.len() + job.payload();
            jobs.push(job);
        }
        if backlog.upkeep.is_empty() && backlog.fresh.is_empty() {
            backlog.upkeep.shrink_to(1024);
            backlog.fresh.shrink_to(1024);
        }
        jobs
    }

    pub(super) fn backlog(&self) -> usize {
        let backlog = locked(&self.backlog);
        backlog.upkeep.len() + backlog.fresh.len()
    }

    fn take_all(&self) -> Vec<Job> {
        let backlog = &mut *locked(&self.backlog);
        mem::take(&mut backlog.upkeep)
            .into_iter()
            .chain(mem::take(&mut backlog.fresh))
            .collect()
    }

    pub(super) fn watch(&self) {
        locked(&self.backlog).watch = true;
        self.work.notify_one();
    }

    pub(super) fn take_watch(&self) -> bool {
        mem::take(&mut locked(&self.backlog).watch)
    }

    /// It is no longer a primary. Its task passes the backlog on, and ends.
    pub(super) fn retire(&self) {
        locked(&self.backlog).retired = true;
        self.work.notify_one();
    }

    pub(super) fn is_retired(&self) -> bool {
        locked(&self.backlog).retired
    }
}

async fn serve(node: Arc<Node>, router: Arc<Router>) {
    let (mut was_used, mut is_down) = (false, false);
    while !node.is_retired() {
        let watched = node.take_watch() && was_used;
        if node.backlog() == 0 && !watched {
            node.work.notified().await;
            continue;
        }
        let error: Error = match Link::open(&node, &router).await {
            Ok(Some(link)) => {
                if mem::take(&mut is_down) {
                    observe::reconnected(&node.address);
                }
                if mem::replace(&mut was_used, true) {
                    router.announce_reconnection().await;
                }
                match link.work().await {
                    Some(error) => error,
                    None => continue,
                }
            }
            Ok(None) => continue,
            Err(error) => {
                if !node.is_retired() {
                    router.fail(node.take_all(), &Failure::refused(error.clone()));
                }
                error
            }
        };
        router.suspect_topology();
        if !mem::replace(&mut is_down, true) {
            observe::disconnected(&node.address, &error);
        }
        sleep(REDIAL_PAUSE).await;
    }
    router.route(node.take_all());
}
