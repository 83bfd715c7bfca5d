//! The engine's thread: it carries requests to the store, and answers and time back.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use std::{io, mem};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::{Instant, sleep};

use super::{Shared, State};
use crate::clock::Time;
use crate::store::{Event, Events, Store};

/// Timers do not count suspend, and cannot be set for ever.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// A runtime that can be dropped anywhere, and that does not wait for a hung DNS look-up.
struct Background(Option<Runtime>);

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

pub(super) fn spawn<S: Store + 'static>(
    shared: Arc<Shared>,
    store: impl FnOnce(Events) -> S + Send + 'static,
) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread()
        .enable_io()
        .enable_time()
        .build()?;
    let handle = runtime.handle().clone();
    // A task, because waking the future inside `block_on` takes a system call each time.
    let task = handle.spawn(async move {
        let (events, from_store) = mpsc::unbounded_channel();
        serve(&shared, store(events), from_store).await;
    });
    let background = Background(Some(runtime));
    std::thread::Builder::new()
        .name("fnlock".into())
        .spawn(move || {
            let background = background;
            if let Some(runtime) = &background.0 {
                _ = runtime.block_on(task);
            }
        })?;
    Ok(handle)
}

async fn serve(shared: &Shared, store: impl Store, mut from_store: UnboundedReceiver<Event>) {
    let mut timer = pin!(sleep(Duration::ZERO));
    let mut timer_set_for = Time::NEVER;
    let mut events = Vec::new();
    let mut requests = Vec::new();
    poll_fn(move |cx| {
        while let Poll::Ready(Some(event)) = from_store.poll_recv(cx) {
            events.push(event);
        }
        if timer_set_for != Time::NEVER && timer.as_mut().poll(cx).is_ready() {
            timer_set_for = Time::NEVER;
        }

        let (mut state, now) = shared.current(Some(cx.waker()));
        for event in events.drain(..) {
            state.handle(event, now);
        }
        state.machine.tick(now);
        let due = state.machine.next_tick();
        let effects = &mut state.machine.effects;
        mem::swap(&mut requests, &mut effects.requests);
        let watch = mem::take(&mut effects.watch);
        let news = shared.news(&mut state);
        let done = state.abandoned && state.machine.is_idle();
        state.wakes_at = due.min(timer_set_for);
        drop(state);

        if !requests.is_empty() {
            store.submit(&mut requests);
            requests.shrink_to(1024);
        }
        if watch {
            store.watch();
        }
        news.deliver();
        if due < timer_set_for {
            timer_set_for = due;
            timer
                .as_mut()
                .reset(Instant::now() + (due - now).min(LONGEST_SLEEP));
            if timer.as_mut().poll(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
        }
        if done { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

impl State {
    fn handle(&mut self, event: Event, now: Time) {
        match event {
            Event::Replies(replies) => {
                for reply in replies {
                    match self.errands.remove(&reply.id) {
                        Some(errand) => _ = errand.send(reply.answer),
                        None => self.machine.reply(reply, now),
                    }
                }
            }
            Event::Offer { id, handed } => self.machine.offer(id, handed, now),
            Event::Reconnected => self.machine.recheck(now),
        }
    }
}
