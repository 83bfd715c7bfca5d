//! Who reads the replies. Callers earn that job by calling often, and lose it by stalling.
//!
//! It is only about speed: anyone may read a socket at any time.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use tokio::runtime::{Handle, Id};

use super::{Driver, plain, task};
use crate::clock::Time;
use crate::sync::locked;

/// This many calls in a row from one place, within this time, make it the reader. So a runtime that
/// makes a few calls and ends costs nothing.
const VOTES: u32 = 16;
const VOTING: Duration = Duration::from_millis(100);

/// How long the thread keeps the job after a reader has stalled.
pub(super) const AFTER_STALL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Role {
    Thread,
    Task,
    Plain,
}

#[derive(Default)]
pub(super) struct Reader {
    role: AtomicU8,
    /// Rises with each change of role, so that a task can tell that its own is over.
    pub(super) term: AtomicU64,
    /// Rises each time that a caller reads.
    pub(super) turns: AtomicU64,
    /// Rises when a socket opens or closes.
    pub(super) sockets: AtomicU64,
    pub(super) waker: AtomicWaker,
    election: Mutex<Election>,
}

#[derive(Default)]
struct Election {
    /// A runtime, or `None` for plain callers.
    candidate: Option<Id>,
    votes: u32,
    ends: Time,
    closed_until: Time,
}

impl Reader {
    pub(super) fn is(&self, role: Role) -> bool {
        self.role.load(SeqCst) == role as u8
    }

    pub(super) fn note_turn(&self) {
        self.turns.fetch_add(1, Relaxed);
    }
}

impl Driver {
    /// Counts a new call towards its runtime or thread becoming the reader.
    pub(in crate::engine) fn note_call(self: &Arc<Self>) {
        let is_plain = plain::is_blocking();
        if self.reader.is(Role::Thread) {
            self.vote(is_plain);
        } else if is_plain != self.reader.is(Role::Plain) {
            // A plain call may be blocking the very task that reads, and an async one cannot read.
            let runtime = Handle::try_current().ok().map(|runtime| runtime.id());
            if !is_plain || runtime == locked(&self.reader.election).candidate {
                self.return_to_thread(None, VOTING);
            }
        }
        self.expect_waiter();
    }

    /// If the caller goes on to block, it does so on this driver's sockets.
    pub(in crate::engine) fn expect_waiter(self: &Arc<Self>) {
        if self.reader.is(Role::Plain) {
            plain::wait_on(self);
        }
    }

    fn vote(self: &Arc<Self>, is_plain: bool) {
        let runtime = if is_plain {
            None
        } else {
            Handle::try_current().ok()
        };
        let can_read = runtime.is_some() || (is_plain && cfg!(unix));
        if self
            .dialer
            .as_ref()
            .is_none_or(|it| it.target.dialled_by_redis_crate)
        {
            return;
        }
        let (mut election, now) = (locked(&self.reader.election), Time::now());
        let candidate = runtime.as_ref().map(Handle::id);
        if !self.reader.is(Role::Thread) {
            return;
        }
        if !can_read || candidate != election.candidate || now >= election.ends {
            (election.candidate, election.votes, election.ends) = (candidate, 0, now + VOTING);
        }
        election.votes += 1;
        if election.votes < VOTES || now < election.closed_until {
            return;
        }
        election.votes = 0;
        let term = self.appoint(if is_plain { Role::Plain } else { Role::Task });
        drop(election);
        self.thread.wake();
        if let Some(runtime) = runtime {
            task::spawn(self.clone(), term, &runtime);
        }
    }

    /// Only with the election's mutex.
    fn appoint(&self, role: Role) -> u64 {
        self.reader.role.store(role as u8, SeqCst);
        self.reader.term.fetch_add(1, SeqCst) + 1
    }

    /// Ends `term`, or whichever it is, and keeps the job with the thread for `pause`.
    pub(super) fn return_to_thread(&self, term: Option<u64>, pause: Duration) {
        let mut election = locked(&self.reader.election);
        if term.is_some_and(|term| term != self.reader.term.load(SeqCst)) {
            return;
        }
        election.closed_until = Time::now() + pause;
        self.appoint(Role::Thread);
        drop(election);
        self.wake_readers();
    }

    pub(super) fn note_new_sockets(&self) {
        self.reader.sockets.fetch_add(1, SeqCst);
        self.wake_readers();
    }

    fn wake_readers(&self) {
        self.thread.wake();
        self.reader.waker.wake();
    }
}
