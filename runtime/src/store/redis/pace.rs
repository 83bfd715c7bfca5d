//! How many batches a connection has in flight, and how large they are.

use std::time::Duration;

/// With its helper keys, a script's keys stay far below Lua's limit on `unpack`.
const MAX_BATCH: usize = 512;

/// A backlog is not split into batches smaller than this.
const SMALL_BATCH: usize = 64;

/// A batch too large for the link would time out again and again, so they start small.
const FIRST_BATCH: usize = 8;

/// About as much of replayed records as one batch should bring back.
const REPLY_BYTES: usize = 1 << 19;

/// A backlog of this size is worth a request of its own, while fewer than `EAGER_FLIGHTS` are out.
const WORTH_SENDING: usize = 4;
const EAGER_FLIGHTS: usize = 8;

const MAX_FLIGHTS: usize = 32;

/// One batch in flight is allowed for each such part of the round trip. So on a short link jobs
/// gather while Redis works, and on a long one they do not wait a round trip to be sent.
const FLIGHT_SPACING: Duration = Duration::from_micros(100);

pub(super) struct Pace {
    batch_limit: usize,
    shortest_trip: Duration,
}

impl Pace {
    pub(super) fn new() -> Self {
        Self {
            batch_limit: FIRST_BATCH,
            shortest_trip: Duration::MAX,
        }
    }

    /// The most jobs that the next batch may have, or `None` if it must wait for an earlier one.
    pub(super) fn allowance(
        &self,
        in_flight: usize,
        backlog: usize,
        replicated: bool,
    ) -> Option<usize> {
        // `WAIT` stalls all that is behind it. With one batch at a time, a renewal is at the front
        // of the next batch, and so waits for one `WAIT` besides its own.
        if replicated {
            return (in_flight == 0).then_some(self.batch_limit);
        }
        let spaced = self.shortest_trip.as_micros() / FLIGHT_SPACING.as_micros();
        let may_send = in_flight == 0
            || (in_flight < MAX_FLIGHTS && (in_flight as u128) < spaced)
            || (in_flight < EAGER_FLIGHTS && backlog >= WORTH_SENDING);
        // One large batch would have the callers, this thread and Redis take turns. With a few
        // smaller ones, each works on a different batch at the same time.
        may_send.then(|| self.batch_limit.min(SMALL_BATCH.max(backlog / 6)))
    }

    /// The link has coped with a batch.
    pub(super) fn grow(&mut self) {
        self.batch_limit = MAX_BATCH.min(self.batch_limit * 2);
    }

    /// A batch of `jobs` has brought back `bytes` of records.
    pub(super) fn note_records(&mut self, jobs: usize, bytes: usize) {
        if let Some(fitting) = (jobs * REPLY_BYTES).checked_div(bytes) {
            self.batch_limit = self.batch_limit.min(fitting.max(FIRST_BATCH));
        }
    }

    /// A batch with nothing slow in it has taken `trip`.
    pub(super) fn note_trip(&mut self, trip: Duration) {
        self.shortest_trip = self.shortest_trip.min(trip);
    }
}
