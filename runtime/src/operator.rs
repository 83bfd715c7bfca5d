//! Looking at one key, and removing its lock or record by force.

use std::collections::HashSet;
use std::time::Duration;

use crate::engine::block_on;
use crate::key::Key;
use crate::store::{Answer, Finding, Look, Op, value};
use crate::{Error, ErrorKind, Holder, Locks, Status};

/// What an operator means to remove.
#[derive(Clone, Copy)]
enum Removal<'a> {
    Lock,
    Holds(&'a HashSet<String>),
    Record,
}

impl Locks {
    /// What is at `key` now, and who waits for it.
    ///
    /// # Errors
    ///
    /// `KeyInUse` if it holds data that is neither a lock nor a record; `InvalidKey`,
    /// `Unavailable` or `Config`.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing, so it can be dropped at any time.
    pub async fn inspect(&self, key: impl AsRef<str>) -> Result<Status, Error> {
        let full = self.key(key.as_ref())?;
        let finding = self.find(&full, Look::WithQueue).await;
        let finding = finding.map_err(|error| error.with_key(key.as_ref()))?;
        Ok(self.with_local_waiters(&full, finding.status))
    }

    /// Removes the lock at `key`, with all of its holders, and says whether there was one.
    ///
    /// A holder in another process runs on until its next renewal shows it the loss, so use this
    /// only when the holder is known to be gone.
    ///
    /// # Errors
    ///
    /// `KeyInUse` for a record, or a value that fnlock did not write; both are left alone.
    /// `InvalidKey`, `Unavailable` or `Config`.
    ///
    /// # Cancel safety
    ///
    /// Dropped half-way, it may or may not remove the holders that it saw, and never a later one.
    pub async fn force_release(&self, key: impl AsRef<str>) -> Result<bool, Error> {
        Ok(self.remove(key.as_ref(), Removal::Lock).await? != Status::Free)
    }

    /// Removes only the holds with these [`id`](Holder::id)s, and gives those that were there.
    /// Whoever has taken the key since you looked keeps it.
    ///
    /// # Errors
    ///
    /// As for [`force_release`](Self::force_release).
    ///
    /// # Cancel safety
    ///
    /// Dropped half-way, it may or may not remove the holds.
    pub async fn force_release_holds(
        &self,
        key: impl AsRef<str>,
        ids: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Holder>, Error> {
        let clean = |id: &str| id.trim().to_ascii_lowercase();
        let ids: HashSet<_> = ids.into_iter().map(|id| clean(id.as_ref())).collect();
        let found = self.remove(key.as_ref(), Removal::Holds(&ids)).await?;
        let Status::Held { mut holders, .. } = found else {
            return Ok(Vec::new());
        };
        holders.retain(|holder| ids.contains(&holder.id));
        Ok(holders)
    }

    /// Deletes the record at `key`, so that its work **can run again**, and says whether there was
    /// one.
    ///
    /// # Errors
    ///
    /// `KeyInUse` for a lock, a run in progress or a value that fnlock did not write; all are left
    /// alone. `InvalidKey`, `Unavailable` or `Config`.
    ///
    /// # Cancel safety
    ///
    /// Dropped half-way, it may or may not delete the record that it saw, and never a later one.
    pub async fn delete_record(&self, key: impl AsRef<str>) -> Result<bool, Error> {
        Ok(self.remove(key.as_ref(), Removal::Record).await? != Status::Free)
    }

    /// [`inspect`](Self::inspect) for plain code.
    ///
    /// # Errors
    ///
    /// As for `inspect`.
    pub fn inspect_blocking(&self, key: impl AsRef<str>) -> Result<Status, Error> {
        block_on(self.inspect(key))
    }

    /// [`force_release`](Self::force_release) for plain code.
    ///
    /// # Errors
    ///
    /// As for `force_release`.
    pub fn force_release_blocking(&self, key: impl AsRef<str>) -> Result<bool, Error> {
        block_on(self.force_release(key))
    }

    /// [`force_release_holds`](Self::force_release_holds) for plain code.
    ///
    /// # Errors
    ///
    /// As for `force_release_holds`.
    pub fn force_release_holds_blocking(
        &self,
        key: impl AsRef<str>,
        ids: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Holder>, Error> {
        block_on(self.force_release_holds(key, ids))
    }

    /// [`delete_record`](Self::delete_record) for plain code.
    ///
    /// # Errors
    ///
    /// As for `delete_record`.
    pub fn delete_record_blocking(&self, key: impl AsRef<str>) -> Result<bool, Error> {
        block_on(self.delete_record(key))
    }

    async fn find(&self, key: &Key, look: Look) -> Result<Finding, Error> {
        match self.engine().ask(key.clone(), Op::Inspect(look)).await? {
            Answer::Found(finding) => Ok(*finding),
            Answer::Failed(failure) => Err(failure.error),
            _ => Err(Error::no_answer()),
        }
    }

    /// Gives what was at the key.
    async fn remove(&self, key: &str, removal: Removal<'_>) -> Result<Status, Error> {
        let removed = self.remove_seen(self.key(key)?, removal).await;
        removed.map_err(|error| error.with_key(key))
    }

    /// Removes the tokens that it saw, so a request that arrives late cannot hit a later holder.
    async fn remove_seen(&self, key: Key, removal: Removal<'_>) -> Result<Status, Error> {
        let Finding {
            status,
            share,
            mut tokens,
        } = self.find(&key, Look::Any).await?;
        let left_alone = |message: &'static str| Err(Error::new(ErrorKind::KeyInUse, message));
        let op = match (&status, removal) {
            (Status::Free, _) => return Ok(status),
            _ if tokens.is_empty() => return Err(Error::strangers_value()),
            (Status::Done { .. }, Removal::Record) => Op::Forget,
            (Status::Done { .. }, _) => {
                return left_alone(
                    "the key holds the record of finished work, not a lock, so it is left alone; \
                     `delete_record` would let that work run again",
                );
            }
            (Status::Held { .. }, Removal::Record) => {
                return left_alone(
                    "the key holds a lock or a run in progress, not a record, so it is left alone",
                );
            }
            (Status::Held { .. }, _) => Op::Release {
                keep: Duration::ZERO,
                successor: false,
                is_unhurried: false,
            },
        };
        if let Removal::Holds(ids) = removal {
            tokens.retain(|token| ids.contains(&value::hold_id(*token)));
        }
        self.engine().revoke(&tokens);
        let removals = tokens
            .iter()
            .map(|token| (key.clone(), *token, share, op.clone()));
        self.engine().ask_all(removals.collect()).await?;
        Ok(status)
    }

    pub(crate) fn with_local_waiters(&self, key: &Key, mut status: Status) -> Status {
        if let Status::Held { waiters, .. } = &mut status {
            *waiters += self.engine().local_waiters(key);
        }
        status
    }
}
