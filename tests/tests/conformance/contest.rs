//! Two clients that exclude each other, set up for each kind of lock.

use fnlock::{ErrorKind, Guard, LockRequest, Locks};
use fnlock_tests::{LONG, fails_with};

use crate::backend::Backend;

/// The key that both sides need. Of several keys it is the middle one, so that some are taken before it.
pub const KEY: &str = "b";

#[derive(Clone, Copy)]
pub enum Kind {
    Exclusive,
    Several,
    Permits,
    Shared,
}

/// While [`Contest::ours`] is held [`Contest::theirs`] is refused, and the other way round.
pub struct Contest {
    pub us: Locks,
    pub them: Locks,
    kind: Kind,
    _other_permit: Option<Guard>,
}

impl Contest {
    pub async fn new(backend: &Backend, kind: Kind) -> Self {
        let _other_permit = match kind {
            Kind::Permits => Some(
                backend
                    .client()
                    .lock(KEY)
                    .permits(2)
                    .ttl(LONG)
                    .await
                    .unwrap(),
            ),
            _ => None,
        };
        Self {
            us: backend.client(),
            them: backend.client(),
            kind,
            _other_permit,
        }
    }

    /// A request of the kind under test.
    pub fn ours(&self) -> LockRequest {
        match self.kind {
            Kind::Shared => self.us.lock(KEY).shared().ttl(LONG),
            _ => self.rival(&self.us),
        }
    }

    /// The other client's request.
    pub fn theirs(&self) -> LockRequest {
        self.rival(&self.them)
    }

    /// A request that excludes ours, and others like itself.
    pub fn rival(&self, locks: &Locks) -> LockRequest {
        let request = match self.kind {
            Kind::Exclusive | Kind::Shared => locks.lock(KEY),
            Kind::Several => locks.lock_all(["a", KEY, "c"]),
            Kind::Permits => locks.lock(KEY).permits(2),
        };
        request.ttl(LONG)
    }

    /// The other client takes the key that we need, and no more.
    pub async fn obstruct(&self) -> Guard {
        let request = match self.kind {
            Kind::Several => self.them.lock(KEY).ttl(LONG),
            _ => self.theirs(),
        };
        request.wait(LONG).await.unwrap()
    }

    /// Takes our lock away behind our back.
    pub async fn evict(&self) {
        assert!(self.them.force_release(KEY).await.unwrap());
    }

    pub fn assert_held(&self) {
        fails_with(elsewhere(|| self.theirs().blocking()), ErrorKind::Busy);
    }

    /// Waits until the other client gets everything that we ask for, and gives it back.
    pub async fn until_released(&self) {
        self.theirs().wait(LONG).run(async |_| ()).await.unwrap();
    }
}

/// Runs `call` on a new thread, which has no runtime and is inside no body. In memory all clients
/// are one, so a rival's call from inside a body would count as nested.
pub fn elsewhere<T: Send>(call: impl FnOnce() -> T + Send) -> T {
    let outcome = std::thread::scope(|scope| scope.spawn(call).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
