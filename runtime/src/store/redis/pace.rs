//! When the next batch leaves a connection, and how much it may carry.

use std::time::Duration;

use super::job::LARGE;

/// With its helper keys, a script's keys stay far below Lua's limit on `unpack`.
const MAX_BATCH: usize = 512;

/// One large batch would have the callers and Redis take turns. With a few smaller ones, each works
/// on a different batch at the same time.
const SHARES: usize = 4;
const SHARE_AT_MOST: usize = 128;

/// One more batch in flight is allowed for each such part of the round trip, so that on a long link
/// a job does not wait a round trip to be sent.
const FLIGHT_SPACING: Duration = Duration::from_micros(100);
const MAX_FLIGHTS: usize = 32;

/// The bytes in flight shrink until they delay a renewal by no more than this.
const QUEUEING: Duration = Duration::from_millis(100);
const SMALLEST_WINDOW: usize = 32 << 10;
const LARGEST_WINDOW: usize = 2 << 20;

/// Well below the least that a server can be set to take in one command.
const BATCH_BYTES: usize = 512 << 10;

/// How much of a value is read on the chance that it is a record, at least.
const SMALLEST_READ: usize = 1 << 10;

/// A duplicate in this many calls costs less with a second round trip than all do with a read.
const RARE_DUPLICATES: u32 = 256;

pub(super) struct Pace {
    window: usize,
    shortest_trip: Duration,
    /// The jobs that were queued or in flight when the last batch came back.
    load: usize,
    /// The callers of the last batch are expected back.
    pub(super) is_gathering: bool,
    pub(super) read_limit: usize,
    /// Idempotent calls in a row that were no duplicates.
    first_runs: u32,
}

/// What a connection has in flight.
#[derive(Clone, Copy, Default)]
pub(super) struct InFlight {
    pub(super) batches: usize,
    pub(super) jobs: usize,
    pub(super) bytes: usize,
}

impl Pace {
    pub(super) fn new() -> Self {
        Self {
            window: 2 * SMALLEST_WINDOW,
            shortest_trip: Duration::MAX,
            load: 0,
            is_gathering: false,
            read_limit: SMALLEST_READ,
            first_runs: 0,
        }
    }

    /// The most jobs and bytes that the next batch may have, or `None` if it must wait.
    pub(super) fn allowance(
        &self,
        in_flight: InFlight,
        backlog: usize,
        replicated: bool,
    ) -> Option<(usize, usize)> {
        let bytes = self.window.checked_sub(in_flight.bytes)?.min(BATCH_BYTES);
        let is_gathering = self.is_gathering;
        // `WAIT` stalls all that is behind it. With one batch at a time, a renewal is at the front
        // of the next batch, and so waits for one `WAIT` besides its own.
        if replicated {
            let is_due = in_flight.batches == 0 && (!is_gathering || backlog >= self.load);
            return is_due.then_some((MAX_BATCH, bytes));
        }
        let share = (self.load / SHARES).clamp(1, SHARE_AT_MOST);
        let spaced = (self.shortest_trip.as_micros() / FLIGHT_SPACING.as_micros()) as usize;
        let is_due = match in_flight.batches {
            MAX_FLIGHTS.. => false,
            batches if is_gathering => backlog >= share.max(2) && batches < SHARES.max(spaced),
            batches => batches < spaced.max(1) || (batches < SHARES && backlog >= share),
        };
        is_due.then_some((SHARE_AT_MOST.max(backlog / 8).min(MAX_BATCH), bytes))
    }

    /// A batch of `answered` jobs has come back, with `in_flight` still counting it.
    pub(super) fn note_batch(&mut self, answered: usize, in_flight: InFlight, backlog: usize) {
        if !self.is_gathering {
            self.load = 0;
        }
        self.load = self.load.max(in_flight.jobs + backlog);
        self.is_gathering |= answered > 1;
    }

    /// A batch with nothing slow in it has taken `trip`, behind `bytes` in all.
    pub(super) fn note_trip(&mut self, trip: Duration, bytes: usize) {
        self.shortest_trip = self.shortest_trip.min(trip);
        let queued = trip - self.shortest_trip;
        if queued > QUEUEING {
            self.window = SMALLEST_WINDOW.max(self.window / 2);
        } else if bytes >= self.window / 2 && queued < QUEUEING / 4 {
            self.window = LARGEST_WINDOW.min(self.window * 2);
        }
    }

    pub(super) fn note_first_run(&mut self, is_first: bool) {
        self.first_runs = if is_first {
            self.first_runs.saturating_add(1)
        } else {
            0
        };
    }

    pub(super) fn expects_duplicates(&self) -> bool {
        self.first_runs < RARE_DUPLICATES
    }

    /// The longest record that a batch brought back had `bytes`.
    pub(super) fn note_records(&mut self, bytes: usize) {
        let fading = self.read_limit - self.read_limit / 8;
        self.read_limit = fading.max(bytes + bytes / 8).clamp(SMALLEST_READ, LARGE);
    }
}
