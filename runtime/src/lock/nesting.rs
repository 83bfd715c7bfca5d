//! The bodies that are running on this thread, and what a call inside one of them may do.

use std::cell::RefCell;
use std::mem::DropGuard;
use std::sync::Arc;

use super::one_or_many::OneOrMany;
use super::{Caller, Lease, LockRequest};
use crate::engine::{ClaimHandle, Terms};
use crate::key::Key;
use crate::store::Share;
use crate::{Error, ErrorKind};

/// A body under a lease.
pub(super) struct Frame {
    /// Not a `Lease`: all threads would contend for the count in its `Locks`.
    pub(super) locks: usize,
    pub(super) handles: OneOrMany<Arc<ClaimHandle>>,
    /// Whether a call on this thread is known to come from the body itself.
    pub(super) reentrant: bool,
    pub(super) for_record: bool,
}

thread_local! {
    /// An async body is here only while it is being polled, so siblings and spawned tasks never
    /// see it.
    static FRAMES: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
}

/// Runs `work` with the frame in `slot` on this thread's stack, and then puts it back.
pub(super) fn within<T>(slot: &mut Option<Frame>, work: impl FnOnce() -> T) -> T {
    push(slot);
    let _pop = DropGuard::new(slot, pop);
    work()
}

pub(super) fn push(slot: &mut Option<Frame>) {
    _ = FRAMES.try_with(|frames| frames.borrow_mut().extend(slot.take()));
}

pub(super) fn pop(slot: &mut Option<Frame>) {
    if let Ok(frame) = FRAMES.try_with(|frames| frames.borrow_mut().pop()) {
        *slot = frame;
    }
}

/// How many bodies the calling code is inside: those of `locks`, or of any.
pub(crate) fn enclosing_bodies(locks: Option<&crate::Locks>) -> usize {
    let counts = |frame: &&Frame| locks.is_none_or(|locks| frame.locks == locks.identity());
    let count = FRAMES.try_with(|frames| frames.borrow().iter().filter(counts).count());
    count.unwrap_or_default()
}

/// Looks at the innermost frame that holds `key`.
fn innermost<T>(
    lease_of: &crate::Locks,
    key: &Key,
    look: impl FnOnce(&Frame, &Arc<ClaimHandle>) -> T,
) -> Option<T> {
    let found = FRAMES.try_with(|frames| {
        let frames = frames.borrow();
        let mut ours = frames
            .iter()
            .rev()
            .filter(|frame| frame.locks == lease_of.identity());
        let (frame, handle) = ours.find_map(|frame| {
            let handles = &frame.handles;
            Some((
                frame,
                &handles[handles
                    .binary_search_by(|handle| handle.key.cmp(key))
                    .ok()?],
            ))
        })?;
        Some(look(frame, handle))
    });
    found.ok().flatten()
}

/// Whether a nested call has been moved out of the body that it re-entered, where nothing would
/// keep the lock for it.
pub(super) fn has_escaped(lease: &Lease) -> bool {
    lease.handles.iter().any(|handle| {
        handle.outer.as_ref().is_some_and(|outer| {
            innermost(&lease.locks, &handle.key, |_, found| {
                Arc::ptr_eq(found, outer)
            }) != Some(true)
        })
    })
}

/// The hold that a request for `key` re-enters, if it is made inside one.
pub(super) fn outer_hold(
    request: &LockRequest,
    key: &Key,
    terms: &Terms,
    caller: Caller,
) -> Result<Option<Arc<ClaimHandle>>, Error> {
    let busy = |message: &'static str| Err(Error::new(ErrorKind::Busy, message));
    let judge = |frame: &Frame, outer: &Arc<ClaimHandle>| {
        let both_read = outer.share == Share::Readers && terms.share == Share::Readers;
        if terms.for_record {
            busy(
                "this call is nested in a run that holds the same key, so it would wait for itself",
            )
        } else if frame.for_record {
            Err(Error::config(
                "the key belongs to the idempotent run that this call is nested in; give the lock a key of its own",
            ))
        } else if caller == Caller::Guard {
            busy(
                "the body that asks for this guard holds the key; a guard does not re-enter, so use the attribute or `run`",
            )
        } else if !(frame.reentrant || request.reentrant || both_read) {
            busy(
                "a plain function on this thread holds the key; if it means to take it again, add `reentrant`",
            )
        } else if outer.share == Share::Readers && !both_read {
            Err(Error::config(
                "a write was asked for inside a read (`shared`) of the same key, and would wait for itself; take the write first",
            ))
        } else if terms.share == Share::Readers
            && !both_read
            && outer.root().share != Share::EXCLUSIVE
        {
            Err(Error::config(
                "a read (`shared`) was asked for inside a permit of the same key, which other holders may be writing under",
            ))
        } else {
            outer
                .root()
                .share
                .mismatch(terms.share)
                .map_or_else(|| Ok(outer.clone()), Err)
        }
    };
    innermost(&request.locks, key, judge).transpose()
}
