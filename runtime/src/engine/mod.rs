//! The engine: the claims of one `Locks`, and the thread that serves them.
//!
//! Callers can change the state machine directly, under a mutex, so passing a lock within the
//! process costs no trip to the thread. The thread does the I/O and keeps the time, so renewal
//! does not depend on any caller's thread or runtime.

mod claim;
mod close;
mod contend;
mod errand;
mod handle;
mod hold;
mod inbox;
mod line;
mod machine;
#[cfg(test)]
mod simulation;
mod terms;
mod thread;

use std::collections::{HashMap, HashSet};
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::Duration;

use futures_channel::oneshot;

pub(crate) use self::close::CloseAction;
use self::handle::Sleepers;
pub(crate) use self::handle::{ClaimHandle, ClaimStatus, CloseResult, Fence, Loss};
use self::inbox::{Inbox, Order};
use self::machine::Machine;
pub(crate) use self::terms::Terms;
use crate::clock::Time;
use crate::key::{Key, unprefixed};
use crate::store::{Answer, Events, Id, Request, Store, Token};
use crate::sync::locked;
use crate::{Error, observe};

/// What the state machine wants done once its mutex is released.
#[derive(Default)]
struct Effects {
    requests: Vec<Request>,
    sleepers: Vec<Sleepers>,
    lost: Vec<(Key, Loss)>,
    watch: bool,
}

struct State {
    machine: Machine,
    errands: HashMap<Id, oneshot::Sender<Answer>>,
    /// The inbox's other buffer.
    orders: Vec<Order>,
    /// When the thread will wake by itself.
    wakes_at: Time,
    /// Every handle is gone, so the thread ends with the last claim.
    abandoned: bool,
}

/// Keeps what different cores write in different cache lines.
#[repr(align(128))]
struct Apart<T>(T);

struct Shared {
    state: Apart<Mutex<State>>,
    inbox: Apart<Inbox>,
    /// A hint that some caller queues behind another, so that a change may need no thread.
    has_waiters: AtomicBool,
    timeout: Duration,
    /// Logs show keys without the prefix.
    prefix_bytes: usize,
}

impl Shared {
    fn next_id(&self) -> Id {
        self.inbox.0.next_id()
    }

    /// The state with the inbox applied, and the time.
    fn current(&self, waker: Option<&Waker>) -> (MutexGuard<'_, State>, Time) {
        let mut guard = locked(&self.state.0);
        let state = &mut *guard;
        self.inbox.0.collect(&mut state.orders, waker);
        // Read last: a time from before a long wait for a mutex could revive a dead lease.
        let now = Time::now();
        for order in state.orders.drain(..) {
            order.apply(&mut state.machine, now);
        }
        state.orders.shrink_to(1024);
        (guard, now)
    }

    /// Takes what must be delivered once the mutex is released.
    fn news(&self, state: &mut State) -> News {
        let has_waiters = state.machine.has_waiters();
        if self.has_waiters.load(Ordering::Relaxed) != has_waiters {
            self.has_waiters.store(has_waiters, Ordering::Relaxed);
        }
        let effects = &mut state.machine.effects;
        News {
            sleepers: mem::take(&mut effects.sleepers),
            lost: mem::take(&mut effects.lost),
            prefix_bytes: self.prefix_bytes,
        }
    }

    /// Changes the state, and then wakes whoever that concerns.
    fn change<T>(&self, change: impl FnOnce(&mut State, Time) -> T) -> T {
        let (mut state, now) = self.current(None);
        let result = change(&mut state, now);
        let needs_thread = state.abandoned
            || !state.machine.effects.requests.is_empty()
            || state.machine.next_tick() < state.wakes_at;
        let news = self.news(&mut state);
        drop(state);
        if needs_thread {
            self.inbox.0.post([]);
        }
        news.deliver();
        result
    }

    /// Applies `orders` now if they may concern only this process, and else leaves them for the
    /// thread.
    fn order(&self, is_nested: bool, orders: impl IntoIterator<Item = Order>) {
        if is_nested || self.has_waiters.load(Ordering::Relaxed) {
            self.change(|state, now| {
                for order in orders {
                    order.apply(&mut state.machine, now);
                }
            });
        } else {
            self.inbox.0.post(orders);
        }
    }
}

/// The effects that run other people's code: wakers and log subscribers.
struct News {
    sleepers: Vec<Sleepers>,
    lost: Vec<(Key, Loss)>,
    prefix_bytes: usize,
}

impl News {
    /// A panic in one of them must not end the thread that every other caller depends on.
    fn deliver(self) {
        for (key, loss) in self.lost {
            observe::lost(unprefixed(self.prefix_bytes, &key), loss);
        }
        for sleepers in self.sleepers {
            _ = catch_unwind(AssertUnwindSafe(|| sleepers.wake()));
        }
    }
}

pub(crate) struct Engine {
    shared: Arc<Shared>,
    runtime: Result<tokio::runtime::Handle, Error>,
}

impl Engine {
    /// Starts the thread. `store` is called on it, inside its runtime.
    pub(crate) fn start<S: Store + 'static>(
        timeout: Duration,
        prefix_bytes: usize,
        store: impl FnOnce(Events) -> S + Send + 'static,
    ) -> Self {
        let state = State {
            machine: Machine::new(timeout),
            errands: HashMap::new(),
            orders: Vec::new(),
            wakes_at: Time::ZERO,
            abandoned: false,
        };
        let shared = Arc::new(Shared {
            state: Apart(Mutex::new(state)),
            inbox: Apart(Inbox::default()),
            has_waiters: AtomicBool::new(false),
            timeout,
            prefix_bytes,
        });
        let runtime = thread::spawn(shared.clone(), store).map_err(|error| {
            Error::unavailable(format!("could not start fnlock's thread: {error}"))
                .with_source(error)
        });
        Self { shared, runtime }
    }

    /// Fails if the thread could not be started.
    pub(crate) fn check(&self) -> Result<&tokio::runtime::Handle, Error> {
        self.runtime.as_ref().map_err(Error::clone)
    }

    /// Opens a claim, which the caller must close unless it is refused or finds a record.
    pub(crate) fn open(
        &self,
        key: Key,
        outer: Option<Arc<ClaimHandle>>,
        terms: Terms,
        wait: Duration,
    ) -> Arc<ClaimHandle> {
        let handle = ClaimHandle::new(self.shared.next_id(), key, terms.share, outer);
        let order = Order::Open(handle.clone(), terms, wait);
        self.shared.order(handle.outer.is_some(), [order]);
        handle
    }

    /// Like `close`, for a caller that goes on to await the ending: until then the hold may last.
    pub(crate) fn begin_closing(&self, handles: &[Arc<ClaimHandle>], action: &CloseAction) {
        let is_nested = handles.iter().any(|handle| handle.outer.is_some());
        let close = |handle: &Arc<ClaimHandle>| Order::Close(handle.clone(), action.clone());
        self.shared.order(is_nested, handles.iter().map(close));
    }

    pub(crate) fn close(&self, handles: &[Arc<ClaimHandle>], action: &CloseAction) {
        self.each(handles, |machine, handle, now| {
            machine.close(handle, action.clone(), now)
        });
    }

    /// Starts `max_hold` and `min_hold` on keys that were taken one by one, or re-entered.
    pub(crate) fn begin(&self, handles: &[Arc<ClaimHandle>], min_hold: Duration) {
        self.each(handles, |machine, handle, now| {
            machine.begin(handle, min_hold, now)
        });
    }

    /// Has each handle's root draw a fence if it has none, or with a `floor` raise it to that.
    pub(crate) fn want_fence(&self, handles: &[Arc<ClaimHandle>], floor: u64) {
        self.each(handles, |machine, handle, now| {
            machine.want_fence(handle.root().id, floor, now)
        });
    }

    fn each(
        &self,
        handles: &[Arc<ClaimHandle>],
        change: impl Fn(&mut Machine, &ClaimHandle, Time),
    ) {
        self.shared.change(|state, now| {
            for handle in handles {
                change(&mut state.machine, handle, now);
            }
        });
    }

    pub(crate) fn revoke(&self, tokens: &[Token]) {
        let tokens = tokens.iter().copied().collect();
        self.shared
            .change(|state, now| state.machine.revoke(&tokens, now));
    }

    pub(crate) fn recheck(&self) {
        self.shared.change(|state, now| state.machine.recheck(now));
    }

    /// Leaves the inbox alone, so it wakes nobody while the caller has the store locked.
    pub(crate) fn live_tokens(&self) -> HashSet<Token> {
        locked(&self.shared.state.0).machine.live_tokens()
    }

    pub(crate) fn local_waiters(&self, key: &Key) -> usize {
        self.shared
            .change(|state, _| state.machine.local_waiters(key))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.shared.change(|state, _| state.abandoned = true);
    }
}
