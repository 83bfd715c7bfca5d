//! What a look at a key shows.

use std::time::{Duration, SystemTime};

/// What is at a key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// Nothing.
    Free,
    /// A lock, or an idempotent run in progress.
    #[non_exhaustive]
    Held {
        /// Several for permits and readers. Empty for a lock that another library took.
        holders: Vec<Holder>,
        /// Until the key expires, unless it is renewed.
        time_left: Duration,
        /// The waiters queued in Redis, which as a rule is one for each waiting process, and
        /// those queued behind them in this `Locks`.
        waiters: usize,
        /// Who is queued in Redis, next first, up to 100. Only [`inspect`](crate::Locks::inspect)
        /// fills it in.
        queue: Vec<Waiter>,
    },
    /// The record of an idempotent run.
    #[non_exhaustive]
    Done {
        /// Until the record's window ends.
        time_left: Duration,
    },
}

/// Who holds a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// Names this one hold, for [`force_release_holds`](crate::Locks::force_release_holds).
    pub id: String,
    /// The name of its machine.
    pub host: String,
    /// Its process id there.
    pub pid: u32,
    /// When it took the lock, by its own clock.
    pub since: SystemTime,
    /// What it gave as its `owner`.
    pub owner: Option<String>,
}

/// Who waits for a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waiter {
    /// The name of its machine.
    pub host: String,
    /// Its process id there.
    pub pid: u32,
    /// What it gave as its `owner`.
    pub owner: Option<String>,
}
