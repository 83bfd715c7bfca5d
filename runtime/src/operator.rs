//! Looking at one key, and removing its lock or record by force.

use std::time::Duration;

use crate::engine::block_on;
use crate::key::Key;
use crate::store::{Answer, Finding, Look, Op, value};
use crate::{Error, ErrorKind, Locks, Status};

/// What an operator means to remove.
#[derive(Clone, Copy)]
enum Removal<'a> {
    Lock,
    Hold(&'a str),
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
        self.remove(key.as_ref(), Removal::Lock).await
    }

    /// Removes only the hold with this [`id`](crate::Holder::id), and says whether it was there.
    /// Whoever has taken the key since you looked keeps it.
    ///
    /// # Errors
    ///
    /// As for [`force_release`](Self::force_release).
    ///
    /// # Cancel safety
    ///
    /// Dropped half-way, it may or may not remove the hold.
    pub async fn force_release_hold(
        &self,
        key: impl AsRef<str>,
        id: impl AsRef<str>,
    ) -> Result<bool, Error> {
        self.remove(key.as_ref(), Removal::Hold(id.as_ref())).await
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
        self.remove(key.as_ref(), Removal::Record).await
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

    /// [`force_release_hold`](Self::force_release_hold) for plain code.
    ///
    /// # Errors
    ///
    /// As for `force_release_hold`.
    pub fn force_release_hold_blocking(
        &self,
        key: impl AsRef<str>,
        id: impl AsRef<str>,
    ) -> Result<bool, Error> {
        block_on(self.force_release_hold(key, id))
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

    async fn remove(&self, key: &str, removal: Removal<'_>) -> Result<bool, Error> {
        let removed = self.remove_seen(self.key(key)?, removal).await;
        removed.map_err(|error| error.with_key(key))
    }

    /// Removes the tokens that it saw, so a request that arrives late cannot hit a later holder.
    async fn remove_seen(&self, key: Key, removal: Removal<'_>) -> Result<bool, Error> {
        let Finding {
            status,
            share,
            mut tokens,
        } = self.find(&key, Look::Any).await?;
        let left_alone = |message: &'static str| Err(Error::new(ErrorKind::KeyInUse, message));
        let op = match (status, removal) {
            (Status::Free, _) => return Ok(false),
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
        if let Removal::Hold(id) = removal {
            tokens.retain(|token| value::hold_id(*token).eq_ignore_ascii_case(id.trim()));
        }
        self.engine().revoke(&tokens);
        let removals = tokens
            .iter()
            .map(|token| (key.clone(), *token, share, op.clone()));
        self.engine().ask_all(removals.collect()).await?;
        Ok(!tokens.is_empty())
    }

    pub(crate) fn with_local_waiters(&self, key: &Key, mut status: Status) -> Status {
        if let Status::Held { waiters, .. } = &mut status {
            *waiters += self.engine().local_waiters(key);
        }
        status
    }
}
