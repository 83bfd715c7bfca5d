//! Locks, waiters and records left in mid-flight, for a test to move the ground under them.

use std::time::Duration;

use fnlock::{Error, ErrorKind, Guard, Locks, Outcome};
use fnlock_tests::{PATIENCE, Server, in_time};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::support::{LONG, assert_kind, await_renewal, client, queue_up, take};

/// Every key here has this one's cluster slot.
pub const LOCK: &str = "{shop}:order";
const READ: &str = "{shop}:document";
const PERMIT: &str = "{shop}:pool";
const DONE: &str = "{shop}:done";
const RUNNING: &str = "{shop}:running";

/// Long enough for a slow failover, and short enough to see a renewal.
const TTL: Duration = Duration::from_secs(15);

type Recording = JoinHandle<Result<Outcome<u32>, Error>>;

pub struct Traffic {
    pub first: Locks,
    pub second: Locks,
    guards: [Guard; 3],
    fence: u64,
    waiter: JoinHandle<u64>,
    finish_run: oneshot::Sender<()>,
    run: Recording,
    duplicate: Recording,
}

fn record(locks: &Locks, key: &str, body: impl Future<Output = u32> + Send + 'static) -> Recording {
    let call = locks.idempotent(key).ttl(LONG).wait(PATIENCE);
    tokio::spawn(call.run(|_| async { Ok(body.await) }))
}

async fn outcome(recording: Recording) -> Outcome<u32> {
    in_time(recording).await.unwrap().unwrap()
}

impl Traffic {
    pub async fn begin(url: &str) -> Self {
        let (first, second) = (client(url), client(url));
        let hold = |key| first.lock(key).ttl(TTL).wait(PATIENCE);
        let guards = [
            hold(LOCK).await.unwrap(),
            hold(READ).shared().await.unwrap(),
            hold(PERMIT).permits(2).await.unwrap(),
        ];
        let fence = guards[0].fence().await.unwrap();
        let done = outcome(record(&first, DONE, async { 1 })).await;
        assert!(matches!(done, Outcome::Ran(1)));

        let (finish_run, finished) = oneshot::channel();
        let (enter, entered) = oneshot::channel();
        let run = record(&first, RUNNING, async {
            enter.send(()).unwrap();
            finished.await.map(|()| 2).unwrap()
        });
        in_time(entered).await.unwrap();
        let duplicate = record(&second, RUNNING, async { 0 });

        let waiter = queue_up(&first, &second, LOCK).await;
        Self {
            first,
            second,
            guards,
            fence,
            waiter,
            finish_run,
            run,
            duplicate,
        }
    }

    /// Checks that nothing was lost, repeated or stranded. `primary` has the keys now.
    pub async fn assert_carried_on(self, primary: &Server) {
        await_renewal(primary, LOCK);
        self.assert_carried_on_unseen().await;
    }

    /// The same, where no single server can be asked about the keys.
    pub async fn assert_carried_on_unseen(self) {
        for locks in [&self.first, &self.second] {
            take(locks, "{shop}:new").await.release().await.unwrap();
        }
        for key in [READ, PERMIT] {
            assert!(self.second.lock(key).await.is_err(), "{key} was free");
        }
        let nested = self.first.lock(LOCK).await.map(drop).unwrap_err();
        assert_kind(&nested, ErrorKind::Busy);
        assert!(!self.waiter.is_finished() && !self.duplicate.is_finished());

        let done = outcome(record(&self.second, DONE, async { 0 })).await;
        assert!(matches!(done, Outcome::Replayed(1)), "the record is kept");
        self.finish_run.send(()).unwrap();
        assert!(matches!(outcome(self.run).await, Outcome::Ran(2)));
        assert!(matches!(
            outcome(self.duplicate).await,
            Outcome::Replayed(2)
        ));

        for guard in self.guards {
            assert!(guard.is_held(), "{} was lost", guard.key());
            guard.release().await.unwrap();
        }
        assert!(in_time(self.waiter).await.unwrap() > self.fence);
    }
}
