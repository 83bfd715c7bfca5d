//! Blocking on a call from plain code. One of the threads that wait reads the sockets for all.

use std::cell::Cell;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use super::Driver;
use super::reader::Role;
use crate::sync::locked;

/// With this many threads behind the leader, passing the job on costs more than fnlock's thread does.
const CROWD: usize = 3;

#[derive(Default)]
enum Blocking {
    #[default]
    No,
    /// With the driver whose sockets it may read while it waits.
    Yes(Option<Arc<Driver>>),
}

thread_local! {
    static BLOCKING: Cell<Blocking> = const { Cell::new(Blocking::No) };
}

fn replace(new: Blocking) -> Blocking {
    BLOCKING
        .try_with(|blocking| blocking.replace(new))
        .unwrap_or_default()
}

pub(super) fn is_blocking() -> bool {
    let state = replace(Blocking::No);
    let is_blocking = matches!(state, Blocking::Yes(_));
    replace(state);
    is_blocking
}

pub(super) fn wait_on(driver: &Arc<Driver>) {
    if let Blocking::Yes(_) = replace(Blocking::No) {
        replace(Blocking::Yes(Some(driver.clone())));
    }
}

/// Runs `future` on this thread.
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let mut future = pin!(future.into_future());
    let waiter = Arc::new(Waiter {
        thread: thread::current(),
        is_woken: AtomicBool::new(false),
        is_nudged: AtomicBool::new(false),
        #[cfg(unix)]
        bell: Mutex::new(None),
    });
    let waker = Waker::from(waiter.clone());
    let mut driver = None;
    loop {
        let outer = std::mem::DropGuard::new(replace(Blocking::Yes(driver)), |it| _ = replace(it));
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        driver = match replace(Blocking::No) {
            Blocking::Yes(driver) => driver,
            Blocking::No => None,
        };
        drop(outer);
        match &driver {
            Some(driver) => driver.plain.wait(driver, &waiter, &waker),
            None => waiter.park(),
        }
        waiter.is_woken.store(false, SeqCst);
    }
}

struct Waiter {
    thread: Thread,
    is_woken: AtomicBool,
    /// It is its turn to read.
    is_nudged: AtomicBool,
    /// Set while it waits on the sockets, where only a write to this pipe reaches it.
    #[cfg(unix)]
    bell: Mutex<Option<Arc<std::io::PipeWriter>>>,
}

impl Waiter {
    fn park(&self) {
        while !self.is_woken.load(SeqCst) && !self.is_nudged.load(SeqCst) {
            thread::park();
        }
    }
}

impl Wake for Waiter {
    fn wake(self: Arc<Self>) {
        if self.is_woken.swap(true, SeqCst) {
            return;
        }
        #[cfg(unix)]
        if let Some(bell) = locked(&self.bell).take() {
            _ = std::io::Write::write(&mut &*bell, &[0]);
        }
        self.thread.unpark();
    }
}

#[derive(Default)]
pub(super) struct PlainCallers {
    /// Whoever has this mutex reads.
    #[cfg(unix)]
    leader: Mutex<Option<leader::Leader>>,
    followers: Mutex<Vec<Arc<Waiter>>>,
}

impl PlainCallers {
    /// Returns once `waiter` is woken.
    fn wait(&self, driver: &Arc<Driver>, waiter: &Arc<Waiter>, waker: &Waker) {
        let mut must_pass_on = false;
        while !waiter.is_woken.load(SeqCst) {
            if !driver.reader.is(Role::Plain) {
                waiter.park();
            } else if self.try_to_lead(driver, waiter, waker) {
                must_pass_on = true;
            } else {
                let mut followers = locked(&self.followers);
                followers.push(waiter.clone());
                let is_crowd = followers.len() >= CROWD;
                drop(followers);
                if is_crowd {
                    driver.return_to_thread(None, super::reader::AFTER_STALL);
                }
                // The leader may have left, and found nobody to nudge, just before that.
                let has_led = self.try_to_lead(driver, waiter, waker);
                if !has_led {
                    waiter.park();
                }
                locked(&self.followers).retain(|other| !Arc::ptr_eq(other, waiter));
                must_pass_on |= has_led;
            }
            must_pass_on |= waiter.is_nudged.swap(false, SeqCst);
        }
        if must_pass_on {
            let followers = locked(&self.followers);
            let next = followers
                .iter()
                .rfind(|it| !it.is_woken.load(SeqCst))
                .cloned();
            next.iter()
                .for_each(|next| next.is_nudged.store(true, SeqCst));
            drop(followers);
            next.iter().for_each(|next| next.thread.unpark());
        }
    }

    #[cfg(not(unix))]
    fn try_to_lead(&self, _: &Arc<Driver>, _: &Waiter, _: &Waker) -> bool {
        false
    }

    #[cfg(unix)]
    fn try_to_lead(&self, driver: &Arc<Driver>, waiter: &Waiter, waker: &Waker) -> bool {
        let Ok(mut leader) = self.leader.try_lock() else {
            return false;
        };
        if leader::lead(&mut leader, driver, waiter, waker).is_err() {
            driver.return_to_thread(None, super::reader::AFTER_STALL);
        }
        true
    }
}

#[cfg(unix)]
mod leader;
