//! Readers and writers.

use std::cell::Cell;
use std::time::Duration;

use fnlock::{Error, ErrorKind, Locks, distributed_lock};
use fnlock_tests::{LONG, begin, eventually_async, fails_with, until_waiters};
use futures_util::future::{join_all, try_join_all};

use crate::backend::Backend;

on_every_backend!(
    readers_run_together_and_a_writer_needs_them_all_gone,
    waiting_readers_enter_together,
    a_waiting_writer_holds_back_new_readers,
    a_stream_of_readers_does_not_starve_a_writer,
    plain_readers_share_too,
);

async fn readers_run_together_and_a_writer_needs_them_all_gone(backend: &Backend) {
    let (us, them) = (backend.client(), backend.client());
    let readers = [&us, &us, &them].map(|locks| locks.lock("page").shared().into_future());
    for reader in try_join_all(readers).await.unwrap() {
        fails_with(us.lock("page").await, ErrorKind::Busy);
        fails_with(them.lock("page").await, ErrorKind::Busy);
        reader.release().await.unwrap();
    }
    let _guard = them.lock("page").await.unwrap();
}

async fn waiting_readers_enter_together(backend: &Backend) {
    let (us, them) = (backend.client(), backend.client());
    let writer = backend.client().lock("page").await.unwrap();
    let readers = [&us, &us, &them, &them]
        .map(|locks| begin(locks.lock("page").shared().ttl(LONG).wait(LONG)));
    writer.release().await.unwrap();
    let guards = try_join_all(readers).await.unwrap();
    assert!(guards.iter().all(|guard| guard.is_held()));
}

async fn a_waiting_writer_holds_back_new_readers(backend: &Backend) {
    let (readers, writers) = (backend.client(), backend.client());
    let reader = readers.lock("page").shared().await.unwrap();
    let writer = begin(writers.lock("page").wait(LONG));
    until_waiters(&readers, "page", 1).await;
    for locks in [&readers, &writers, &backend.client()] {
        fails_with(locks.lock("page").shared().await, ErrorKind::Busy);
    }
    reader.release().await.unwrap();
    let _guard = writer.await.unwrap();
}

async fn a_stream_of_readers_does_not_starve_a_writer(backend: &Backend) {
    #[distributed_lock(key = "page", shared, wait = "forever", locks = locks)]
    async fn read(locks: &Locks, millis: u64, reading: &Cell<u32>) -> Result<(), Error> {
        reading.set(reading.get() + 1);
        tokio::time::sleep(Duration::from_millis(millis)).await;
        reading.set(reading.get() - 1);
        Ok(())
    }

    let clients = [(); 3].map(|()| backend.client());
    let (reading, done) = (Cell::new(0), Cell::new(false));
    // Reads of different lengths overlap, so the key is never free unless readers are held back.
    let stream = async |index: usize| {
        while !done.get() {
            read(&clients[index % 2], 20 + 3 * index as u64, &reading)
                .await
                .unwrap();
        }
    };
    tokio::join!(join_all((0..10).map(stream)), async {
        for writer in &clients {
            eventually_async("readers overlap", async || reading.get() > 2).await;
            assert_eq!(
                writer
                    .lock("page")
                    .wait(LONG)
                    .run(async |_| reading.get())
                    .await
                    .unwrap(),
                0
            );
        }
        done.set(true);
    });
}

async fn plain_readers_share_too(backend: &Backend) {
    #[distributed_lock(key = "page", shared)]
    fn read() -> Result<(), Error> {
        Ok(())
    }

    let other = backend.client();
    let reader = other.lock("page").shared().await.unwrap();
    read().unwrap();
    reader.release().await.unwrap();
    let _writer = other.lock("page").await.unwrap();
    fails_with(read(), ErrorKind::Busy);
}
