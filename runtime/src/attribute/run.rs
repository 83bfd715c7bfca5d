//! Starts the call that an attribute has asked for.
//!
//! The body stays in its function, between the call's start and its finish: each future around it
//! would count against the compiler's recursion limit.

use crate::idempotent::RecordCall;
use crate::lock::{Caller, LockCall, MaybeRunning};
use crate::{Error, IdempotentRequest, LockRequest};

/// For `#[distributed_lock]`.
pub fn start_lock(
    request: Result<LockRequest, Error>,
    is_async: bool,
) -> impl Future<Output = LockCall> {
    LockCall::start(request, caller(is_async))
}

/// For `#[idempotent]`. There is no request if an optional key is absent.
pub fn start_record(
    request: Result<Option<IdempotentRequest>, Error>,
    is_async: bool,
) -> impl Future<Output = RecordCall> {
    RecordCall::start(request, caller(is_async))
}

/// Takes a lock, or what stands for one if the key is optional.
pub fn maybe<'a>(running: impl Into<MaybeRunning<'a>>) -> MaybeRunning<'a> {
    running.into()
}

fn caller(is_async: bool) -> Caller {
    if is_async {
        Caller::Async
    } else {
        Caller::Plain
    }
}
