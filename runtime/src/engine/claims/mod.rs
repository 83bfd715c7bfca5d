//! Every caller's claim on a key, as a state machine that does no I/O and reads no clock.
//!
//! Calls, replies and the time go into [`Machine`], and [`Effects`] has what is to be done.

mod claim;
mod close;
mod contend;
mod handle;
mod hold;
mod local_queue;
mod machine;
mod terms;
#[cfg(test)]
mod tests;

pub(super) use self::claim::RETRY;
pub(crate) use self::close::CloseAction;
pub(super) use self::handle::Sleepers;
pub(crate) use self::handle::{ClaimHandle, ClaimStatus, CloseResult, Fence, Loss};
pub(super) use self::machine::Machine;
pub(crate) use self::terms::Terms;
