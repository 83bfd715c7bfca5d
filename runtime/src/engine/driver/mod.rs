//! Gives the core its connections and the time. This code runs on whichever thread is at hand.
//!
//! Whoever changes the core sends what that leaves to send. Replies are read by one reader at a time:
//! a task on the callers' runtime, a plain caller's thread, or fnlock's own thread, which also keeps
//! the time and takes over from a reader that stalls.
//!
//! The mutex of the connections is taken before that of the state. No user's code runs under either.

mod connections;
mod dial;
mod exit;
mod plain;
mod reader;
mod redis_crate;
mod socket;
mod task;
mod thread;
mod watcher;

use std::io;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, TryLockError};
use std::time::Duration;

use futures_util::task::AtomicWaker;

use self::connections::Connections;
pub(crate) use self::dial::Dialer;
use self::plain::PlainCallers;
pub use self::plain::block_on;
use self::reader::Reader;
use super::claims::{ClaimHandle, Terms};
use super::core::{Core, News};
use super::tokens::Tokens;
use crate::Error;
use crate::clock::Time;
use crate::key::Key;
use crate::observe::Logger;
use crate::store::redis::connection::{ConnectionId, Input};
use crate::sync::locked;

pub(super) struct Driver {
    state: Mutex<State>,
    connections: Mutex<Connections>,
    /// The outbox has actions that nobody has begun to carry out.
    has_transmits: AtomicBool,
    reader: Reader,
    plain: PlainCallers,
    thread: AtomicWaker,
    /// The thread's runtime, whose blocking pool dials.
    runtime: OnceLock<tokio::runtime::Handle>,
    dialer: Option<Dialer>,
    logger: Logger,
    fork: Option<forkguard::Guard>,
}

pub(super) struct State {
    pub(super) core: Core,
    tokens: Tokens,
    /// When the thread will wake by itself.
    wakes_at: Time,
    /// Every `Locks` is gone, so the thread ends with the last claim.
    pub(super) is_abandoned: bool,
}

/// What a change leaves to do once the mutexes are released.
#[must_use]
#[derive(Default)]
struct FollowUp {
    news: News,
    needs_thread: bool,
    is_gathering: bool,
}

impl State {
    pub(super) fn open(
        &mut self,
        key: Key,
        outer: Option<Arc<ClaimHandle>>,
        terms: &Terms,
        wait: Duration,
        now: Time,
    ) -> Result<Arc<ClaimHandle>, Error> {
        let token = self.tokens.draw(now)?;
        let handle = ClaimHandle::new(self.core.next_id(), key, terms.share, outer);
        self.core
            .machine
            .open(handle.clone(), token, terms, wait, now);
        Ok(handle)
    }
}

impl Driver {
    pub(super) fn new(core: Core, dialer: Option<Dialer>) -> Arc<Self> {
        let state = State {
            core,
            tokens: Tokens::default(),
            wakes_at: Time::ZERO,
            is_abandoned: false,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            connections: Mutex::default(),
            has_transmits: AtomicBool::new(false),
            reader: Reader::default(),
            plain: PlainCallers::default(),
            thread: AtomicWaker::new(),
            runtime: OnceLock::new(),
            dialer,
            logger: Logger::default(),
            fork: forkguard::Guard::try_new().ok(),
        })
    }

    pub(super) fn start(self: &Arc<Self>) -> io::Result<()> {
        if self.dialer.is_some() {
            exit::register(self);
        }
        thread::spawn(self.clone())
    }

    pub(super) fn is_forked(&self) -> bool {
        // The guard reports a fork only once, so it is asked through a copy.
        self.fork
            .clone()
            .is_some_and(|mut guard| guard.detected_fork())
    }

    /// Changes the state, sends what that leaves to send, and wakes whoever it concerns.
    pub(super) fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Time) -> T) -> T {
        let (result, follow_up) = self.apply(change);
        self.follow_up(follow_up);
        result
    }

    fn apply<T>(&self, change: impl FnOnce(&mut State, Time) -> T) -> (T, FollowUp) {
        let state = &mut *locked(&self.state);
        // Read last: a time from before a long wait for the mutex could revive a dead lease.
        let now = Time::now();
        let result = change(state, now);
        let news = state.core.settle(now);
        let due = state.core.next_tick();
        let needs_thread =
            due < state.wakes_at || (state.is_abandoned && state.core.machine.is_idle());
        state.wakes_at = state.wakes_at.min(due);
        let redis = state.core.redis();
        if redis
            .as_ref()
            .is_some_and(|it| !it.out.transmits.actions.is_empty())
        {
            self.has_transmits.store(true, SeqCst);
        }
        let is_gathering = redis.is_some_and(|redis| redis.is_gathering());
        (
            result,
            FollowUp {
                news,
                needs_thread,
                is_gathering,
            },
        )
    }

    /// Sends before it wakes, so that Redis works while the callers do.
    fn follow_up(self: &Arc<Self>, mut follow_up: FollowUp) {
        self.transmit();
        if follow_up.needs_thread {
            self.thread.wake();
        }
        self.logger.log(mem::take(&mut follow_up.news.notices));
        follow_up.news.wake();
    }

    /// Carries out the outbox. If the connections are in use, their user does that when it is done.
    fn transmit(self: &Arc<Self>) {
        while self.has_transmits.load(SeqCst) {
            let mut connections = match self.connections.try_lock() {
                Ok(connections) => connections,
                Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
                Err(TryLockError::WouldBlock) => return,
            };
            let mut state = locked(&self.state);
            self.has_transmits.store(false, SeqCst);
            if let Some(redis) = state.core.redis() {
                mem::swap(&mut connections.transmits, &mut redis.out.transmits);
            }
            drop(state);
            let aftermath = connections.carry_out();
            drop(connections);
            self.attend_to(aftermath);
        }
    }

    /// Uses the connections, and then sends whatever others have left meanwhile.
    fn with_connections<T>(self: &Arc<Self>, work: impl FnOnce(&mut Connections) -> T) -> T {
        let result = work(&mut locked(&self.connections));
        self.transmit();
        result
    }

    fn input(&self, id: ConnectionId, input: Input) -> FollowUp {
        let handle = |state: &mut State, now| {
            state
                .core
                .redis()
                .into_iter()
                .next()
                .map(|redis| redis.handle_input(id, input, now))
        };
        self.apply(handle).1
    }

    /// Ends the wait for the callers who were just answered.
    fn stop_gathering(self: &Arc<Self>) {
        self.change(|state, _| state.core.redis().map(|redis| redis.stop_gathering()));
    }
}
