//! Waiting for a lock, in order.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use fnlock::{Error, ErrorKind, distributed_lock};
use fnlock_tests::{LONG, SHORT, begin, fails_with, until_waiters};
use futures_util::future::join_all;
use tokio::task::yield_now;

use crate::backend::Backend;
use crate::contest::{Contest, KEY};

on_every_backend_and_kind!(
    a_waiter_gets_the_lock_when_it_is_released,
    a_wait_ends_with_busy_and_holds_nothing,
    a_wait_may_outlast_the_ttl_and_does_not_shorten_the_lease,
    contending_clients_lose_no_update,
);

on_every_backend!(
    callers_in_one_process_are_served_first_come,
    processes_are_served_in_turn,
    a_busy_process_does_not_starve_another,
    a_caller_without_wait_does_not_jump_the_queue,
    plain_functions_on_many_threads_take_turns,
);

async fn a_waiter_gets_the_lock_when_it_is_released(contest: &Contest) {
    let holder = contest.obstruct().await;
    let released = Cell::new(false);
    let waiter = contest
        .ours()
        .wait(Duration::MAX)
        .run(async |_| released.get());
    let (after_release, ()) = tokio::join!(waiter, async {
        until_waiters(&contest.them, KEY, 1).await;
        released.set(true);
        holder.release().await.unwrap();
    });
    assert!(after_release.unwrap());
}

async fn a_wait_ends_with_busy_and_holds_nothing(contest: &Contest) {
    let holder = contest.obstruct().await;
    let (wait, started) = (Duration::from_millis(200), Instant::now());
    fails_with(contest.ours().wait(wait).await, ErrorKind::Busy);
    assert!(started.elapsed() >= wait);
    holder.release().await.unwrap();
    contest.until_released().await;
}

async fn a_wait_may_outlast_the_ttl_and_does_not_shorten_the_lease(contest: &Contest) {
    let holder = contest.obstruct().await;
    let waiter = contest.ours().ttl(SHORT).wait(LONG).run(async |_| {
        tokio::time::sleep(SHORT / 8).await;
        contest.assert_held();
    });
    let (outcome, ()) = tokio::join!(waiter, async {
        tokio::time::sleep(SHORT + SHORT / 8).await;
        holder.release().await.unwrap();
    });
    outcome.unwrap();
}

async fn contending_clients_lose_no_update(contest: &Contest) {
    let counter = Cell::new(0);
    let increment = async |_| {
        let read = counter.get();
        yield_now().await;
        counter.set(read + 1);
    };
    let look = async |_| {
        let read = counter.get();
        yield_now().await;
        assert_eq!(counter.get(), read, "a rival wrote while we held the lock");
    };
    let task = async |index: usize| {
        for _ in 0..20 {
            match index % 3 {
                0 => contest.ours().wait(LONG).run(&look).await,
                1 => contest.theirs().wait(LONG).run(&increment).await,
                _ => contest.rival(&contest.us).wait(LONG).run(&increment).await,
            }
            .unwrap();
        }
    };
    join_all((0..9).map(task)).await;
    assert_eq!(counter.get(), 6 * 20);
}

async fn callers_in_one_process_are_served_first_come(backend: &Backend) {
    #[distributed_lock(key = "desk", wait = "forever")]
    async fn serve(ticket: u32, served: &RefCell<Vec<u32>>) -> Result<(), Error> {
        served.borrow_mut().push(ticket);
        Ok(())
    }

    let holder = backend.client().lock("desk").await.unwrap();
    let served = RefCell::default();
    let queue: Vec<_> = (0..100)
        .map(|ticket| begin(serve(ticket, &served)))
        .collect();
    holder.release().await.unwrap();
    // Polled backwards, so that the order of polling cannot pass for the order of service.
    join_all(queue.into_iter().rev())
        .await
        .into_iter()
        .for_each(Result::unwrap);
    assert_eq!(served.take(), (0..100).collect::<Vec<_>>());
}

async fn processes_are_served_in_turn(backend: &Backend) {
    let first = backend.client();
    let holder = first.lock("desk").await.unwrap();
    let served = &RefCell::new(Vec::new());
    let mut queue = Vec::new();
    for ticket in 0..4 {
        let request = backend.client().lock("desk").wait(LONG);
        queue.push(begin(
            request.run(async move |_| served.borrow_mut().push(ticket)),
        ));
        until_waiters(&first, "desk", ticket + 1).await;
    }
    holder.release().await.unwrap();
    join_all(queue.into_iter().rev())
        .await
        .into_iter()
        .for_each(Result::unwrap);
    assert_eq!(served.take(), [0, 1, 2, 3]);
}

async fn a_busy_process_does_not_starve_another(backend: &Backend) {
    let (busy, other) = (backend.client(), backend.client());
    let (turns, done) = (Cell::new(0), Cell::new(false));
    let hammer = async |_| {
        while !done.get() {
            busy.lock("desk")
                .wait(LONG)
                .run(async |_| turns.set(turns.get() + 1))
                .await
                .unwrap();
            yield_now().await;
        }
    };
    tokio::join!(join_all((0..8).map(hammer)), async {
        for _ in 0..5 {
            let before = turns.get();
            fnlock_tests::eventually_async("the busy process has a turn", async || {
                turns.get() > before
            })
            .await;
            other
                .lock("desk")
                .wait(LONG)
                .run(async |_| ())
                .await
                .unwrap();
        }
        done.set(true);
    });
}

async fn a_caller_without_wait_does_not_jump_the_queue(backend: &Backend) {
    let (first, second, latecomer) = (backend.client(), backend.client(), backend.client());
    for round in 0..10 {
        let key = format!("desk:{round}");
        let holder = first.lock(&key).await.unwrap();
        let waiter = begin(second.lock(&key).wait(LONG));
        until_waiters(&latecomer, &key, 1).await;
        holder.release().await.unwrap();
        let (again, late) = tokio::join!(first.lock(&key), latecomer.lock(&key));
        fails_with(again, ErrorKind::Busy);
        fails_with(late, ErrorKind::Busy);
        let _guard = waiter.await.unwrap();
    }
}

async fn plain_functions_on_many_threads_take_turns(backend: &Backend) {
    #[distributed_lock(key = "counter", wait = "1m")]
    fn increment(counter: &AtomicU32) -> Result<(), Error> {
        let read = counter.load(Ordering::Relaxed);
        thread::sleep(Duration::from_micros(100));
        counter.store(read + 1, Ordering::Relaxed);
        Ok(())
    }

    let clients = [backend.client(), backend.client()];
    let counter = AtomicU32::new(0);
    thread::scope(|scope| {
        for locks in clients.iter().cycle().take(6) {
            scope.spawn(|| {
                locks.scope_blocking(|| (0..20).for_each(|_| increment(&counter).unwrap()))
            });
        }
    });
    assert_eq!(counter.into_inner(), 6 * 20);
}
