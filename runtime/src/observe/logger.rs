//! Logging for the engine, on a thread of its own: a subscriber that blocks or panics stops no renewal.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use tracing::{info, warn};

use super::TARGET;
use crate::Error;
use crate::sync::locked;

/// While the subscriber is stuck, events past this many are counted and dropped.
const BACKLOG: usize = 4096;

/// An event of the engine's. Keys are without the prefix.
pub(crate) enum Notice {
    Lost(String, Error),
    /// The record at this key was stored without its value.
    Shortened(String),
    Disconnected(String, Error),
    Reconnected(String),
    Missing(Missing),
    Evicted(u64),
    Dropped(usize),
}

/// A command that the server denies or lacks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Missing {
    Info,
    Wait,
    PubSub,
}

impl Notice {
    fn log(self) {
        match self {
            Self::Lost(key, error) => warn!(target: TARGET, key, "{error}"),
            Self::Shortened(key) => {
                super::not_replayable(&key, "Redis does not take a value of that size")
            }
            Self::Disconnected(address, error) => {
                warn!(target: TARGET, %address, %error, "no connection to Redis")
            }
            Self::Reconnected(address) => info!(target: TARGET, %address, "reconnected to Redis"),
            Self::Missing(missing) => {
                warn!(target: TARGET, "Redis does not allow {}", missing.consequence())
            }
            Self::Evicted(keys) => {
                warn!(target: TARGET, keys, "Redis has evicted keys, which may include locks and records");
            }
            Self::Dropped(events) => {
                warn!(target: TARGET, events, "events were dropped while logging was stuck")
            }
        }
    }
}

impl Missing {
    fn consequence(self) -> &'static str {
        match self {
            Self::Info => {
                "INFO, so its eviction policy is unknown, and each new connection starts a grace"
            }
            Self::Wait => {
                "WAIT, so locks are not confirmed by a replica, and a failover may lose them"
            }
            Self::PubSub => "pub/sub (SUBSCRIBE), so waiters poll instead of being woken",
        }
    }
}

/// Its thread runs only while there is something to log.
#[derive(Default)]
pub(crate) struct Logger(Arc<Mutex<Backlog>>);

#[derive(Default)]
struct Backlog {
    notices: VecDeque<Notice>,
    dropped: usize,
    has_thread: bool,
}

impl Logger {
    pub(crate) fn log(&self, notices: Vec<Notice>) {
        if notices.is_empty() {
            return;
        }
        let mut backlog = locked(&self.0);
        let room = BACKLOG.saturating_sub(backlog.notices.len());
        backlog.dropped += notices.len().saturating_sub(room);
        backlog.notices.extend(notices.into_iter().take(room));
        if !backlog.has_thread {
            let shared = self.0.clone();
            let thread = std::thread::Builder::new().name("fnlock-log".into());
            backlog.has_thread = thread.spawn(move || drain(&shared)).is_ok();
        }
    }

    pub(crate) fn is_busy(&self) -> bool {
        locked(&self.0).has_thread
    }
}

fn drain(shared: &Mutex<Backlog>) {
    loop {
        let mut backlog = locked(shared);
        let next = backlog.notices.pop_front().or_else(|| {
            (backlog.dropped > 0).then(|| Notice::Dropped(std::mem::take(&mut backlog.dropped)))
        });
        backlog.has_thread = next.is_some();
        drop(backlog);
        let Some(notice) = next else { return };
        _ = catch_unwind(AssertUnwindSafe(|| notice.log()));
    }
}
