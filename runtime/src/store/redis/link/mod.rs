//! One connection to a primary, from its greeting on: batches go out, and their replies come back.

mod greeting;
mod replies;
mod send;

use std::collections::VecDeque;
use std::time::Duration;

use self::greeting::Stage;
use super::backlog::Backlog;
use super::batch::{Batch, Loaded, Outcome};
use super::connection::{Connection, ConnectionId, Input, Purpose};
use super::context::{Context, Wish};
use super::job::Job;
use super::pace::{InFlight, Pace};
use super::primary::{InfoScope, Primary};
use super::replicas::{Confirmation, Wait};
use crate::Error;
use crate::clock::Time;
use crate::store::Event;

/// `WAIT` times out on the server's tick, which by default is this coarse.
const SERVER_TICK: Duration = Duration::from_millis(110);

/// Bytes that the kernel has taken may leave this slowly, with no sign of progress here.
const SLOWEST_BYTES_A_SECOND: f64 = 128e3;

pub(super) struct Link {
    connection: Connection,
    /// It carries large records only.
    is_bulk: bool,
    stage: Stage,
    /// That of the server that it leads to, once that is known.
    epoch: Option<u32>,
    sent: VecDeque<SentBatch>,
    in_flight: InFlight,
    pace: Pace,
    loaded: Loaded,
    dialled_at: Time,
    pub(super) used_at: Time,
    /// Until then, no new work is taken.
    resume_at: Option<Time>,
    /// Until then at most, nothing is sent.
    doubted_until: Option<Time>,
    /// When `INFO` was last asked for, whole and in part.
    inspected_at: Time,
    listed_at: Time,
    /// Buffers that are used again.
    spare_jobs: Vec<Vec<Job>>,
    outcomes: Vec<Outcome>,
    scratch: Vec<u8>,
}

/// A batch, and what was sent behind it, in the order of these fields.
struct SentBatch {
    batch: Batch,
    at: Time,
    bytes: usize,
    /// Those that can be on their way with no sign of progress.
    unseen_bytes: usize,
    /// All that was in flight once it had left.
    bytes_ahead: usize,
    /// The replies to the batch itself, and to all of it.
    own_replies: usize,
    all_replies: usize,
    writes_marker: bool,
    /// `None` if it has no write that replicas must have.
    wait: Option<Wait>,
    info: Option<InfoScope>,
    reads_marker: bool,
    /// Set while it waits for a census.
    confirmation: Option<Confirmation>,
}

impl Link {
    pub(super) fn dial(primary: &Primary, is_bulk: bool, cx: &mut Context) -> Self {
        Self {
            connection: Connection::dial(&primary.address, Purpose::Server, cx),
            is_bulk,
            stage: Stage::Dialing,
            epoch: None,
            sent: VecDeque::new(),
            in_flight: InFlight::default(),
            pace: Pace::new(),
            loaded: Loaded::default(),
            dialled_at: cx.now,
            used_at: cx.now,
            resume_at: None,
            doubted_until: None,
            inspected_at: cx.now,
            listed_at: cx.now,
            spare_jobs: Vec::new(),
            outcomes: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub(super) fn id(&self) -> ConnectionId {
        self.connection.id
    }

    pub(super) fn is_ready(&self) -> bool {
        self.stage == Stage::Ready
    }

    /// Whether another connection to the same address has since found another server.
    pub(super) fn is_outdated(&self, primary: &Primary) -> bool {
        self.epoch.is_some_and(|epoch| epoch != primary.epoch)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.is_ready() && self.sent.is_empty()
    }

    /// After an error from this or from `advance`, the link is of no further use.
    pub(super) fn handle(
        &mut self,
        input: Input,
        primary: &mut Primary,
        backlog: &Backlog,
        cx: &mut Context,
    ) -> Result<(), Error> {
        if let Err(error) = self.connection.handle(input, cx.now) {
            return Err(self.explain_closing(error, primary));
        }
        self.greet(primary, cx)?;
        self.handle_replies(primary, backlog, cx)
    }

    /// Sends what is due. With `watch`, a quiet connection is checked too.
    pub(super) fn advance(
        &mut self,
        primary: &mut Primary,
        backlog: &mut Backlog,
        watch: bool,
        cx: &mut Context,
    ) -> Result<(), Error> {
        self.resume_at.take_if(|time| cx.now >= *time);
        if !self.is_ready() {
            return Ok(());
        }
        self.handle_replies(primary, backlog, cx)?;
        let was_doubted = self.doubted_until.is_some();
        self.doubted_until = primary.doubted_until(cx);
        if self.doubted_until.is_some() {
            if !was_doubted {
                let grace = primary.facts.grace_until - cx.now;
                cx.out.events.push(Event::Delay(grace));
            }
            cx.wish(Wish::Census);
            return Ok(());
        }
        self.send(primary, backlog, watch, cx)
    }

    /// When jobs that are held back are due, with no news to prompt them.
    pub(super) fn resumes_at(&self) -> Time {
        let times = self.resume_at.into_iter().chain(self.doubted_until);
        times.min().unwrap_or(Time::NEVER)
    }

    pub(super) fn is_gathering(&self) -> bool {
        self.pace.is_gathering
    }

    pub(super) fn stop_gathering(&mut self) {
        self.pace.is_gathering = false;
    }

    /// When the connection counts as dead, unless it makes progress first.
    pub(super) fn deadline(&self, limit: Duration) -> Time {
        if !self.connection.is_awaited() {
            return Time::NEVER;
        }
        let allowance = self.sent.front().map_or(Duration::ZERO, |first| {
            let ticks = first
                .wait
                .map_or(0, |it| u32::from(it.all > 0) + u32::from(it.least > 0));
            SERVER_TICK * ticks + transfer_time(first.unseen_bytes)
        });
        self.connection.active_at + limit + allowance
    }

    /// Closes the connection, and gives the jobs that were in flight.
    pub(super) fn close(self, cx: &mut Context) -> impl Iterator<Item = Job> + use<> {
        self.connection.close(cx);
        self.sent.into_iter().flat_map(|sent| sent.batch.jobs)
    }
}

fn transfer_time(bytes: usize) -> Duration {
    Duration::from_nanos((bytes as f64 * (1e9 / SLOWEST_BYTES_A_SECOND)) as u64)
}
