//! A request on its way to a Redis node, with what earlier tries have taught about it.

use super::script::Script;
use crate::clock::Time;
use crate::store::{Answer, Op, Reply, Request, Share};

pub(super) struct Job {
    pub(super) request: Request,
    pub(super) queued_at: Time,
    /// Its slot is being imported by the node that it goes to.
    pub(super) asking: bool,
    /// Its slot is migrating, and Redis then refuses a script unless all of its keys exist.
    pub(super) without_helper: bool,
    /// A script that it shared was refused as a whole, maybe for another job's key.
    pub(super) alone: bool,
    /// Without its helper key, a fence is drawn first, and the token is checked afterwards.
    pub(super) drawn_fence: Option<u64>,
    pub(super) detours: u8,
}

/// The command that carries a job. In the order of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Carrier {
    Script(Script),
    /// `SET NX PX`, which is faster than any script.
    Set,
    /// The same, with a read behind it, so that a duplicate costs one round trip.
    SetAndGet,
    Scan,
    Check,
}

impl Job {
    pub(super) fn new(request: Request, now: Time) -> Self {
        Self {
            request,
            queued_at: now,
            asking: false,
            without_helper: false,
            alone: false,
            drawn_fence: None,
            detours: 0,
        }
    }

    pub(super) fn carrier(&self) -> Carrier {
        Carrier::Script(match self.request.op {
            Op::Acquire {
                contended: false,
                for_record,
                ..
            } if self.request.share == Share::EXCLUSIVE => {
                return if for_record {
                    Carrier::SetAndGet
                } else {
                    Carrier::Set
                };
            }
            Op::Acquire { .. } => Script::Acquire,
            Op::Renew { fence: Some(_), .. } if !self.without_helper => Script::Fence,
            Op::Renew { fence: Some(_), .. } if self.drawn_fence.is_none() => Script::Counter,
            Op::Renew { .. } => Script::Renew,
            Op::Release { .. } | Op::Forget => Script::Release,
            Op::Record { .. } => Script::Record,
            Op::Inspect => Script::Inspect,
            Op::Scan(_) => return Carrier::Scan,
            Op::Check => return Carrier::Check,
        })
    }

    pub(super) fn is_acquire(&self) -> bool {
        matches!(self.request.op, Op::Acquire { .. })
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

    /// Whether it keeps or ends a hold, and so goes before new work.
    pub(super) fn is_upkeep(&self) -> bool {
        matches!(
            self.request.op,
            Op::Renew { .. } | Op::Release { .. } | Op::Record { .. }
        )
    }

    /// Whether a success must survive a failover. A lost release only orphans a key.
    pub(super) fn needs_replicas(&self) -> bool {
        matches!(
            self.request.op,
            Op::Acquire { .. } | Op::Renew { .. } | Op::Record { .. }
        )
    }

    pub(super) fn mark_contended(&mut self) {
        if let Op::Acquire { contended, .. } = &mut self.request.op {
            *contended = true;
        }
    }

    pub(super) fn payload(&self) -> usize {
        match &self.request.op {
            Op::Record { body, .. } => body.len(),
            _ => 0,
        }
    }

    pub(super) fn reply(&self, sent: Time, answer: Answer) -> Reply {
        Reply {
            id: self.request.id,
            sent,
            answer,
        }
    }
}
