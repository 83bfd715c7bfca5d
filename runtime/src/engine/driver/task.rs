//! The reader as a task on the callers' runtime, where a reply reaches its caller with no thread between.

use std::future::poll_fn;
use std::mem::DropGuard;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use tokio::runtime::{Handle, Id};

use super::Driver;
use super::reader::AFTER_STALL;
use super::watcher::Watcher;

pub(super) fn spawn(driver: Arc<Driver>, term: u64, runtime: &Handle) {
    if !has_io(&driver, runtime.id()) {
        return driver.return_to_thread(Some(term), AFTER_STALL);
    }
    // Also when the runtime shuts down, and drops the task.
    let driver = DropGuard::new(driver, move |it| {
        it.return_to_thread(Some(term), Duration::ZERO)
    });
    let mut watcher = Watcher::default();
    runtime.spawn(poll_fn(move |cx| {
        let is_over = || driver.reader.term.load(SeqCst) != term;
        if is_over() {
            return Poll::Ready(());
        }
        driver.reader.waker.register(cx.waker());
        driver.reader.note_turn();
        match watcher.poll(&driver, cx) {
            Ok(()) if !is_over() => Poll::Pending,
            _ => Poll::Ready(()),
        }
    }));
}

/// Whether the current runtime can watch a socket.
///
/// Tokio has no way to ask but to try, and a runtime without I/O then panics. That panic is caught,
/// and kept from the program's hook. It is tried once for each runtime that makes many calls.
fn has_io(driver: &Arc<Driver>, runtime: Id) -> bool {
    const REMEMBERED: usize = 64;
    static TRIED: Mutex<Vec<(Id, bool)>> = Mutex::new(Vec::new());

    // Without waiting, as a fork may have left it locked.
    let (Ok(mut tried), true) = (
        TRIED.try_lock(),
        cfg!(panic = "unwind") && !thread::panicking(),
    ) else {
        return false;
    };
    if let Some(&(_, has_io)) = tried.iter().find(|(id, _)| *id == runtime) {
        return has_io;
    }
    let any_socket =
        driver.with_connections(|it| it.sockets().next().map(|(_, it)| it.try_clone()));
    let Some(Ok(socket)) = any_socket else {
        return false;
    };
    let has_io = quietly(|| tokio::net::TcpStream::from_std(socket)).is_some();
    tried.truncate(REMEMBERED - 1);
    tried.insert(0, (runtime, has_io));
    has_io
}

/// Gives `None` if `work` panics. Panics on other threads are reported as usual meanwhile.
fn quietly<T>(work: impl FnOnce() -> T) -> Option<T> {
    let (hook, own) = (Arc::new(panic::take_hook()), thread::current().id());
    let forwarded = hook.clone();
    panic::set_hook(Box::new(move |info| {
        if thread::current().id() != own {
            forwarded(info);
        }
    }));
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    let current = panic::take_hook();
    // If the program has set a hook of its own in this moment, ours is gone or part of it.
    let is_ours = Arc::strong_count(&hook) > 1;
    if is_ours {
        drop(current);
        Arc::into_inner(hook).into_iter().for_each(panic::set_hook);
    } else {
        panic::set_hook(current);
    }
    result.ok()
}
