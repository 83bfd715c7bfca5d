//! Changes that callers leave for the engine's thread, and the way to wake it.
//!
//! An uncontended call needs the thread anyway. Leaving the change to it keeps the state machine
//! in one core's cache, and callers off its mutex. Whoever changes it applies the inbox
//! first, so changes keep their order.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use super::machine::Machine;
use super::{ClaimHandle, CloseAction, Terms};
use crate::clock::Time;
use crate::store::{Id, Token};
use crate::sync::locked;

pub(super) enum Order {
    Open(Arc<ClaimHandle>, Terms, Duration),
    Close(Arc<ClaimHandle>, CloseAction),
}

impl Order {
    pub(super) fn apply(self, machine: &mut Machine, now: Time) {
        match self {
            Self::Open(handle, terms, wait) => {
                machine.open(handle, Token::new_v4(), terms, wait, now);
            }
            Self::Close(handle, action) => machine.close(&handle, action, now),
        }
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    contents: Mutex<Contents>,
    /// Beside the mutex, so that a caller fetches one cache line for both.
    next_id: AtomicU64,
}

#[derive(Default)]
struct Contents {
    orders: Vec<Order>,
    /// Set while the thread may be asleep.
    waker: Option<Waker>,
}

impl Inbox {
    pub(super) fn next_id(&self) -> Id {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Leaves `orders`, and wakes the thread.
    pub(super) fn post(&self, orders: impl IntoIterator<Item = Order>) {
        let mut contents = locked(&self.contents);
        contents.orders.extend(orders);
        let waker = contents.waker.take();
        drop(contents);
        waker.into_iter().for_each(Waker::wake);
    }

    /// Swaps the orders for `spare`, which is empty. The thread gives its `waker` for the next.
    pub(super) fn collect(&self, spare: &mut Vec<Order>, waker: Option<&Waker>) {
        let mut contents = locked(&self.contents);
        mem::swap(&mut contents.orders, spare);
        if contents.waker.is_none() {
            contents.waker = waker.cloned();
        }
    }
}
