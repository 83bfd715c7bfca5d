//! fnlock's own thread: it keeps the time, and reads whatever no caller does.

use std::future::poll_fn;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, Sleep, sleep};

use super::Driver;
use super::reader::{AFTER_STALL, Role};
use super::watcher::Watcher;
use crate::clock::Time;
use crate::sync::locked;

/// Timers do not count suspend, and cannot be set for ever.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// While callers read, the thread looks this often for replies that they have left.
const BACKSTOP: Duration = Duration::from_millis(5);

/// It takes the job back after finding replies this often, or nothing for this many looks.
const STALLED_LOOKS: u32 = 4;
const IDLE_LOOKS: u32 = 20;

/// How soon a write is tried again that did not fit into its socket.
const FLUSH_PAUSE: Duration = Duration::from_millis(1);

/// Bounds the threads that a hung resolver can tie up.
const MAX_DIALS: usize = 128;

/// A runtime that can be dropped anywhere, and that does not wait for a hung DNS look-up.
pub(super) struct Background(Option<Runtime>);

impl Background {
    pub(super) fn new(runtime: Runtime) -> Self {
        Self(Some(runtime))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

pub(super) fn spawn(driver: Arc<Driver>) -> io::Result<()> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .thread_name("fnlock-dial")
        .max_blocking_threads(MAX_DIALS)
        .thread_keep_alive(Duration::from_secs(1))
        .build()?;
    _ = driver.runtime.set(runtime.handle().clone());
    // A task, because waking the future inside `block_on` takes a system call each time.
    let task = runtime.spawn(serve(driver));
    let background = Background::new(runtime);
    let run = move || {
        let background = background;
        background.0.as_ref().map(|runtime| runtime.block_on(task))
    };
    std::thread::Builder::new()
        .name("fnlock".into())
        .spawn(run)?;
    Ok(())
}

async fn serve(driver: Arc<Driver>) {
    let mut keeper = Keeper {
        watcher: None,
        timer: Box::pin(sleep(Duration::ZERO)),
        timer_at: Time::NEVER,
        next_look: Time::ZERO,
        turns: 0,
        quiet_looks: 0,
        stalled_looks: 0,
    };
    poll_fn(|cx| {
        // Every time limit depends on this thread, so it outlives even a bug of ours.
        catch_unwind(AssertUnwindSafe(|| keeper.poll(&driver, cx))).unwrap_or_else(|_| {
            std::thread::sleep(BACKSTOP);
            cx.waker().wake_by_ref();
            Poll::Pending
        })
    })
    .await;
    driver.return_to_thread(None, Duration::MAX);
    let connections = locked(&driver.connections).take_all();
    drop(connections);
}

struct Keeper {
    watcher: Option<Watcher>,
    timer: Pin<Box<Sleep>>,
    timer_at: Time,
    next_look: Time,
    /// The callers' turns at reading, as of the last look.
    turns: u64,
    quiet_looks: u32,
    stalled_looks: u32,
}

impl Keeper {
    fn poll(&mut self, driver: &Arc<Driver>, cx: &mut Context) -> Poll<()> {
        driver.thread.register(cx.waker());
        let is_watching = driver.reader.is(Role::Thread)
            && self
                .watcher
                .get_or_insert_default()
                .poll(driver, cx)
                .is_ok();
        let now = Time::now();
        let mut next = Time::NEVER;
        if !is_watching {
            self.watcher = None;
            self.look(driver, now);
            next = self.next_look;
        }
        if driver.flush() {
            next = now + FLUSH_PAUSE;
        }
        if self.timer_at != Time::NEVER && self.timer.as_mut().poll(cx).is_ready() {
            self.timer_at = Time::NEVER;
        }
        if locked(&driver.state).core.next_tick() <= now {
            // After a pause, the replies that are waiting must be seen before their time limits.
            driver.read_all();
            driver.change(|state, now| state.core.handle_timeout(now));
            driver.stop_gathering();
        }

        let mut state = locked(&driver.state);
        if state.is_abandoned && state.core.machine.is_idle() {
            return Poll::Ready(());
        }
        // A timer that is too early is left as it is, so that the next call need not wake the thread.
        let due = state.core.next_tick().min(next);
        state.wakes_at = due.min(self.timer_at);
        drop(state);
        if due < self.timer_at {
            self.timer_at = due;
            let time = (due - Time::now()).min(LONGEST_SLEEP);
            self.timer.as_mut().reset(Instant::now() + time);
            if self.timer.as_mut().poll(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
        }
        Poll::Pending
    }

    /// Reads what the callers have not, and takes the job back if that goes on.
    fn look(&mut self, driver: &Arc<Driver>, now: Time) {
        if now < self.next_look {
            return;
        }
        self.next_look = now + BACKSTOP;
        let turns = driver.reader.turns.load(Relaxed);
        if turns != self.turns {
            (self.turns, self.quiet_looks, self.stalled_looks) = (turns, 0, 0);
            return;
        }
        self.quiet_looks += 1;
        self.stalled_looks += u32::from(driver.read_all());
        driver.stop_gathering();
        let has_stalled = self.stalled_looks >= STALLED_LOOKS;
        if has_stalled || self.quiet_looks >= IDLE_LOOKS {
            (self.quiet_looks, self.stalled_looks) = (0, 0);
            driver.return_to_thread(
                None,
                if has_stalled {
                    AFTER_STALL
                } else {
                    Duration::ZERO
                },
            );
        }
    }
}
