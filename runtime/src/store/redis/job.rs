//! A request on its way to a Redis node, with what earlier tries have taught about it.

use super::script::Script;
use crate::clock::Time;
use crate::store::{Op, Request, Share};

/// A record past this size travels on a connection of its own, where it delays no renewal.
pub(super) const LARGE: usize = 128 << 10;

/// About the bytes of a command without its key or payload.
const OVERHEAD: usize = 96;

pub(super) struct Job {
    pub(super) request: Request,
    pub(super) queued_at: Time,
    /// Its slot is being imported by the node that it goes to.
    pub(super) asking: bool,
    /// Its slot is migrating, and Redis then refuses a script unless all of its keys exist.
    pub(super) without_helper: bool,
    /// A command that it shared was refused as a whole, maybe for another job's key.
    pub(super) alone: bool,
    /// Without its helper key, a fence is drawn first, and the token is checked afterwards.
    pub(super) drawn_fence: Option<u64>,
    /// The key has a record, of which only the start has come.
    pub(super) fetch: Fetch,
    /// The key is probably taken or waited for, so the quick way would waste a round trip.
    pub(super) is_contended: bool,
    /// Duplicates have been rare, so no read travels behind its `SET`.
    pub(super) skips_read: bool,
    pub(super) detours: u8,
    /// Connections that the server closed while this was the large value on them.
    pub(super) breaks: u8,
    /// In a batch: it travels in the same command as the job before it.
    pub(super) joins_previous: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fetch {
    No,
    /// Up to `LARGE`.
    Modest,
    Whole,
}

/// The command that carries a job. In the order of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Carrier {
    Script(Script),
    /// `SET NX PX`, which is faster than any script.
    Set,
    /// The same, with a read behind it, so that a duplicate costs one round trip.
    SetAndRead,
    Read,
    Scan,
    Check,
}

impl Job {
    pub(super) fn new(request: Request, now: Time) -> Self {
        Self {
            is_contended: matches!(
                request.op,
                Op::Acquire {
                    contended: true,
                    ..
                } | Op::Record { in_doubt: true, .. }
            ),
            skips_read: false,
            request,
            queued_at: now,
            asking: false,
            without_helper: false,
            alone: false,
            drawn_fence: None,
            fetch: Fetch::No,
            detours: 0,
            breaks: 0,
            joins_previous: false,
        }
    }

    pub(super) fn carrier(&self) -> Carrier {
        let is_quick = !self.is_contended && self.request.share == Share::EXCLUSIVE;
        Carrier::Script(match self.request.op {
            _ if self.fetch != Fetch::No => return Carrier::Read,
            Op::Acquire { for_record, .. } if is_quick => {
                return if for_record && !self.skips_read {
                    Carrier::SetAndRead
                } else {
                    Carrier::Set
                };
            }
            Op::Release {
                is_unhurried: true, ..
            } if is_quick => Script::QuickRelease,
            Op::Record { ref body, .. } if is_quick && body.len() <= LARGE => Script::QuickRecord,
            Op::Acquire { .. } => Script::Acquire,
            Op::Transfer { .. } => Script::Transfer,
            Op::Renew { fence: Some(_), .. } if !self.without_helper => Script::Fence,
            Op::Renew { fence: Some(_), .. } if self.drawn_fence.is_none() => Script::Counter,
            Op::Renew { .. } => Script::Renew,
            Op::Release { .. } | Op::Forget => Script::Release,
            Op::Record { .. } => Script::Record,
            Op::Inspect(_) => Script::Inspect,
            Op::Scan(_) => return Carrier::Scan,
            Op::Check { .. } | Op::Describe => return Carrier::Check,
        })
    }

    /// Whether it may start a hold.
    pub(super) fn is_acquire(&self) -> bool {
        matches!(self.request.op, Op::Acquire { .. }) && self.fetch == Fetch::No
    }

    pub(super) fn wants_record(&self) -> bool {
        matches!(
            self.request.op,
            Op::Acquire {
                for_record: true,
                ..
            }
        )
    }

    pub(super) fn may_wait(&self) -> bool {
        matches!(self.request.op, Op::Acquire { queue: true, .. })
    }

    /// Whether a success must survive a failover. A lost release only orphans a key.
    pub(super) fn needs_replicas(&self) -> bool {
        self.is_acquire()
            || matches!(
                self.request.op,
                Op::Renew { .. } | Op::Record { .. } | Op::Transfer { .. }
            )
    }

    pub(super) fn set_doubt(&mut self, doubt: bool) {
        if let Op::Record { in_doubt, .. } = &mut self.request.op {
            *in_doubt = doubt;
        }
    }

    /// The record to send. `None` for a large one that is to be looked for first.
    pub(super) fn payload(&self) -> Option<&[u8]> {
        match &self.request.op {
            Op::Record { body, in_doubt, .. } if !in_doubt || body.len() <= LARGE => Some(body),
            _ => None,
        }
    }

    pub(super) fn is_large(&self) -> bool {
        self.fetch == Fetch::Whole || self.payload().is_some_and(|body| body.len() > LARGE)
    }

    /// About the most bytes that it sends and brings back, if reads stop at `read_limit`.
    pub(super) fn weight(&self, read_limit: usize) -> usize {
        let read = match self.fetch {
            Fetch::Whole => 4 * LARGE,
            Fetch::Modest => LARGE,
            Fetch::No if self.wants_record() => read_limit,
            Fetch::No => 0,
        };
        OVERHEAD + self.request.key.len() + self.payload().map_or(read, <[u8]>::len)
    }
}
