//! The engine of one `Locks`: what the API calls to open, change and close claims.
//!
//! `core` decides everything and touches nothing. `driver` gives it connections and the time.

mod admin;
mod claims;
mod core;
mod driver;
#[cfg(test)]
mod simulation;
mod tokens;

use std::collections::HashSet;
use std::mem::DropGuard;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;

use self::claims::Machine;
pub(crate) use self::claims::{
    ClaimHandle, ClaimStatus, CloseAction, CloseResult, Fence, Loss, Terms,
};
pub(crate) use self::core::{Limits, Store};
pub(crate) use self::driver::Dialer;
pub use self::driver::block_on;
use self::driver::{Driver, State};
pub(crate) use self::tokens::random_token;
use crate::Error;
use crate::clock::Time;
use crate::key::Key;
use crate::store::memory::Memory;
use crate::store::{Answer, Op, Request, Share, Token};

/// How often a wait for the claims to end looks at them.
const DRAIN_POLL: Duration = Duration::from_millis(5);

pub(crate) struct Engine {
    driver: Arc<Driver>,
    /// Set if the thread could not be started.
    fault: Option<Error>,
}

impl Engine {
    pub(crate) fn start(store: Store, dialer: Option<Dialer>, limits: &Limits) -> Self {
        let driver = Driver::new(self::core::Core::new(store, limits), dialer);
        let fault = driver.start().err().map(|error| {
            Error::unavailable(format!("could not start fnlock's thread: {error}"))
                .with_source(error)
        });
        Self { driver, fault }
    }

    /// Fails if the engine has no thread in this process.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.driver.is_forked() {
            return Err(Error::config(
                "this `Locks` was made before a fork, and its thread, connections and locks stayed \
                 with the parent process; make a new one after the fork",
            ));
        }
        self.fault.clone().map_or(Ok(()), Err)
    }

    /// Does nothing in a forked child, where the mutex may be held for ever.
    fn change<T: Default>(&self, change: impl FnOnce(&mut State, Time) -> T) -> T {
        if self.driver.is_forked() {
            return T::default();
        }
        self.driver.expect_waiter();
        self.driver.change(change)
    }

    /// Opens a claim, which the caller must close unless it is refused or finds a record.
    pub(crate) fn open(
        &self,
        key: Key,
        outer: Option<Arc<ClaimHandle>>,
        terms: &Terms,
        wait: Duration,
    ) -> Result<Arc<ClaimHandle>, Error> {
        self.check()?;
        self.driver.note_call();
        self.driver
            .change(|state, now| state.open(key, outer, terms, wait, now))
    }

    /// Opens claims that do not wait, so that they leave in one batch.
    pub(crate) fn open_all<'k>(
        &self,
        keys: impl Iterator<Item = &'k Key>,
        terms: &Terms,
    ) -> Result<Vec<Arc<ClaimHandle>>, Error> {
        self.check()?;
        self.driver.note_call();
        self.driver.change(|state, now| {
            let mut handles = Vec::new();
            for key in keys {
                let opened = state.open(key.clone(), None, terms, Duration::ZERO, now);
                handles.push(opened.inspect_err(|_| {
                    for handle in &handles {
                        state
                            .core
                            .machine
                            .close(Arc::as_ref(handle), CloseAction::Unused, now);
                    }
                })?);
            }
            Ok(handles)
        })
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
        self.change(|state, now| {
            for handle in handles {
                change(&mut state.core.machine, handle, now);
            }
        });
    }

    pub(crate) fn revoke(&self, tokens: &[Token]) {
        let tokens: HashSet<_> = tokens.iter().copied().collect();
        self.change(|state, now| state.core.machine.revoke(&tokens, now));
    }

    pub(crate) fn local_waiters(&self, key: &Key) -> usize {
        self.change(|state, _| state.core.machine.local_waiters(key))
    }

    /// Changes the store if it is in memory, given the tokens that are live. Then every claim asks it again.
    pub(crate) fn change_memory(&self, change: impl FnOnce(&mut Memory, &HashSet<Token>)) {
        self.change(|State { core, .. }, now| {
            if let Store::Memory(memory) = &mut core.store {
                change(memory, &core.machine.live_tokens());
                core.machine.recheck(now);
            }
        });
    }

    /// Asks the store about each key side by side, trying again until the time limit.
    pub(crate) async fn ask_all(
        &self,
        requests: Vec<(Key, Token, Share, Op)>,
    ) -> Result<Vec<Answer>, Error> {
        self.check()?;
        self.driver.note_call();
        let results: Vec<_> = self.driver.change(|State { core, .. }, now| {
            let ask = |(key, token, share, op)| {
                let ((caller, result), id) = (oneshot::channel(), core.next_id());
                core.admin.ask(
                    Request {
                        id,
                        key,
                        token,
                        share,
                        op,
                    },
                    caller,
                    now,
                );
                result
            };
            requests.into_iter().map(ask).collect()
        });
        let mut answers = Vec::with_capacity(results.len());
        for result in results {
            answers.push(result.await.map_err(|_| Error::no_answer())??);
        }
        Ok(answers)
    }

    pub(crate) async fn ask(&self, key: Key, op: Op) -> Result<Answer, Error> {
        let mut answers = self
            .ask_all(vec![(key, Token::nil(), Share::EXCLUSIVE, op)])
            .await?;
        answers.pop().ok_or_else(Error::no_answer)
    }

    /// Waits for `time` of real time, on any runtime or none.
    pub(crate) async fn sleep(&self, time: Duration) {
        let (caller, woken) = oneshot::channel();
        let id = self.change(|State { core, .. }, now| {
            let id = core.next_id();
            core.admin.wake_at(now + time, id, caller);
            id
        });
        let _cancel = DropGuard::new(id, |id| {
            self.change(|state, _| state.core.admin.finish(id, None))
        });
        _ = woken.await;
    }

    /// Waits until no claim is closing, or for `limit`.
    pub(crate) async fn idle(&self, limit: Duration) {
        self.change(|state, now| state.core.machine.recheck(now));
        let until = Time::now() + limit;
        while self
            .change(|state, now| now < until && state.core.machine.is_closing_before(u64::MAX))
        {
            self.sleep(DRAIN_POLL).await;
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.change(|state, _| state.is_abandoned = true);
    }
}
