//! The engine: the claims of one `Locks`, and the thread that serves them.
//!
//! Callers change the state machine directly, under a mutex, so passing a lock within the process
//! costs no trip to the thread. The thread does the I/O and keeps the time, so renewal does not
//! depend on any caller's thread or runtime.

mod claim;
mod close;
mod contend;
mod errand;
mod hold;
mod line;
mod machine;
#[cfg(test)]
mod simulation;
mod terms;
mod thread;
mod ticket;

use std::collections::{HashMap, HashSet};
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use futures_channel::oneshot;

pub(crate) use self::close::Parting;
use self::machine::Machine;
pub(crate) use self::terms::Terms;
use self::ticket::Sleepers;
pub(crate) use self::ticket::{Ending, Fence, Loss, Standing, Ticket};
use crate::clock::Time;
use crate::key::Key;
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
    /// While the thread sleeps: how to wake it, and when it will wake by itself.
    sleeper: Option<(Waker, Time)>,
    /// Every handle is gone, so the thread ends with the last claim.
    abandoned: bool,
}

struct Shared {
    state: Mutex<State>,
    next_id: AtomicU64,
    timeout: Duration,
}

impl Shared {
    fn next_id(&self) -> Id {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Changes the state, and then wakes whoever that concerns.
    fn change<T>(&self, change: impl FnOnce(&mut State, Time) -> T) -> T {
        let mut state = locked(&self.state);
        // Read under the mutex: a time from before a long wait for it could revive a dead lease.
        let result = change(&mut state, Time::now());
        let State {
            machine,
            sleeper,
            abandoned,
            ..
        } = &mut *state;
        let thread = sleeper.take_if(|(_, wakes_at)| {
            *abandoned || !machine.effects.requests.is_empty() || machine.next_tick() < *wakes_at
        });
        let news = News::take(&mut machine.effects);
        drop(state);
        if let Some((waker, _)) = thread {
            waker.wake();
        }
        news.deliver();
        result
    }
}

/// The effects that run other people's code: wakers and log subscribers.
struct News {
    sleepers: Vec<Sleepers>,
    lost: Vec<(Key, Loss)>,
}

impl News {
    fn take(effects: &mut Effects) -> Self {
        Self {
            sleepers: mem::take(&mut effects.sleepers),
            lost: mem::take(&mut effects.lost),
        }
    }

    /// A panic in one of them must not end the thread that every other caller depends on.
    fn deliver(self) {
        for (key, loss) in self.lost {
            observe::lost(&key, loss);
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
        store: impl FnOnce(Events) -> S + Send + 'static,
    ) -> Self {
        let state = State {
            machine: Machine::new(timeout),
            errands: HashMap::new(),
            sleeper: None,
            abandoned: false,
        };
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            next_id: AtomicU64::new(0),
            timeout,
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
        outer: Option<Arc<Ticket>>,
        terms: Terms,
        wait: Duration,
    ) -> Arc<Ticket> {
        let ticket = Ticket::new(self.shared.next_id(), key, terms.share, outer);
        let (claimed, token) = (ticket.clone(), Token::new_v4());
        self.shared
            .change(|state, now| state.machine.open(claimed, token, terms, wait, now));
        ticket
    }

    pub(crate) fn close(&self, tickets: &[Arc<Ticket>], parting: &Parting) {
        self.each(tickets, |machine, ticket, now| {
            machine.close(ticket, parting.clone(), now)
        });
    }

    /// Starts `max_hold` and `min_hold` on keys that were taken one by one, or re-entered.
    pub(crate) fn begin(&self, tickets: &[Arc<Ticket>], min_hold: Duration) {
        self.each(tickets, |machine, ticket, now| {
            machine.begin(ticket, min_hold, now)
        });
    }

    /// Has each ticket's root draw a fence if it has none, or with a `floor` raise it to that.
    pub(crate) fn want_fence(&self, tickets: &[Arc<Ticket>], floor: u64) {
        self.each(tickets, |machine, ticket, now| {
            machine.want_fence(ticket.root().id, floor, now)
        });
    }

    fn each(&self, tickets: &[Arc<Ticket>], change: impl Fn(&mut Machine, &Ticket, Time)) {
        self.shared.change(|state, now| {
            for ticket in tickets {
                change(&mut state.machine, ticket, now);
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

    pub(crate) fn live_tokens(&self) -> HashSet<Token> {
        locked(&self.shared.state).machine.live_tokens()
    }

    pub(crate) fn local_waiters(&self, key: &Key) -> usize {
        locked(&self.shared.state).machine.local_waiters(key)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.shared.change(|state, _| state.abandoned = true);
    }
}
