//! Looking at locks and records, and removing them by force.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::key::Key;
use crate::store::{Answer, Cursor, Finding, Op, Share, Token, slot};
use crate::{Error, Locks, Status};

impl Locks {
    /// What is at `key` now.
    ///
    /// # Errors
    ///
    /// `KeyInUse` if it holds data that is neither a lock nor a record; `InvalidKey`,
    /// `Unavailable` or `Config`.
    pub async fn inspect(&self, key: impl AsRef<str>) -> Result<Status, Error> {
        let full = self.key(key.as_ref())?;
        let finding = self
            .find(&full)
            .await
            .map_err(|error| error.with_key(key.as_ref()))?;
        Ok(self.with_local_waiters(&full, finding.status))
    }

    /// Removes the lock or record at `key`, and says whether there was one.
    ///
    /// A holder in another process runs on until its next renewal shows it the loss, so use this
    /// only when the holder is known to be gone.
    ///
    /// # Errors
    ///
    /// `KeyInUse` for a value that fnlock did not write, which is left alone; `InvalidKey`,
    /// `Unavailable` or `Config`.
    pub async fn force_release(&self, key: impl AsRef<str>) -> Result<bool, Error> {
        let full = self.key(key.as_ref())?;
        self.remove(full)
            .await
            .map_err(|error| error.with_key(key.as_ref()))
    }

    /// fnlock's locks and records whose keys start with `key_prefix`, in order of key.
    ///
    /// It scans every primary a page at a time, so it does not block Redis, and it is not a
    /// snapshot.
    ///
    /// # Errors
    ///
    /// `Unavailable`, or `Config` if the user may not `SCAN`.
    pub async fn list(&self, key_prefix: impl AsRef<str>) -> Result<Vec<(String, Status)>, Error> {
        let prefix: Key = [&self.0.prefix, key_prefix.as_ref()].concat().into();
        let mut listed = BTreeMap::new();
        let mut cursor = Some(Cursor::default());
        while let Some(at) = cursor {
            let Answer::Keys(mut keys, next) =
                self.engine().ask(prefix.clone(), Op::Scan(at)).await?
            else {
                return Err(Error::no_answer());
            };
            cursor = next;
            keys.retain(|key| !slot::is_helper(key));
            let looks = keys
                .iter()
                .map(|key| (key.clone(), Token::nil(), Share::EXCLUSIVE, Op::Inspect));
            for (key, answer) in keys
                .iter()
                .zip(self.engine().ask_all(looks.collect()).await?)
            {
                if let Answer::Found(finding) = answer
                    && !finding.tokens.is_empty()
                {
                    listed.insert(
                        self.unprefixed(key).to_owned(),
                        self.with_local_waiters(key, finding.status),
                    );
                }
            }
        }
        Ok(listed.into_iter().collect())
    }

    /// [`inspect`](Self::inspect) for plain code.
    ///
    /// # Errors
    ///
    /// As for `inspect`.
    pub fn inspect_blocking(&self, key: impl AsRef<str>) -> Result<Status, Error> {
        crate::engine::block_on(self.inspect(key))
    }

    /// [`force_release`](Self::force_release) for plain code.
    ///
    /// # Errors
    ///
    /// As for `force_release`.
    pub fn force_release_blocking(&self, key: impl AsRef<str>) -> Result<bool, Error> {
        crate::engine::block_on(self.force_release(key))
    }

    /// [`list`](Self::list) for plain code.
    ///
    /// # Errors
    ///
    /// As for `list`.
    pub fn list_blocking(
        &self,
        key_prefix: impl AsRef<str>,
    ) -> Result<Vec<(String, Status)>, Error> {
        crate::engine::block_on(self.list(key_prefix))
    }

    async fn find(&self, key: &Key) -> Result<Finding, Error> {
        match self.engine().ask(key.clone(), Op::Inspect).await? {
            Answer::Found(finding) => Ok(*finding),
            Answer::Failed(failure) => Err(failure.error),
            _ => Err(Error::no_answer()),
        }
    }

    /// Releases the tokens that it saw, so a request that arrives late cannot hit a later holder.
    async fn remove(&self, key: Key) -> Result<bool, Error> {
        let Finding {
            status,
            share,
            tokens,
        } = self.find(&key).await?;
        let op = match status {
            Status::Free => return Ok(false),
            _ if tokens.is_empty() => return Err(Error::strangers_value()),
            Status::Held { .. } => Op::Release {
                keep: Duration::ZERO,
                successor: false,
            },
            Status::Done { .. } => Op::Forget,
        };
        self.engine().revoke(&tokens);
        let removals = tokens
            .into_iter()
            .map(|token| (key.clone(), token, share, op.clone()));
        self.engine().ask_all(removals.collect()).await?;
        Ok(true)
    }

    fn with_local_waiters(&self, key: &Key, mut status: Status) -> Status {
        if let Status::Held { waiters, .. } = &mut status {
            *waiters += self.engine().local_waiters(key);
        }
        status
    }
}
