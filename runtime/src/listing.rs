//! Finding locks and records by the start of their keys.

use std::collections::BTreeMap;
use std::pin::Pin;

use crate::engine::block_on;
use crate::key::Key;
use crate::slot;
use crate::store::{Answer, Cursor, Look, Op, Share, Token};
use crate::{Error, Locks, Status};

/// A search for locks and records, from [`Locks::list`].
///
/// Await it for all of them, in order of key. For any number in bounded memory, call
/// [`next_page`](Self::next_page) until it gives `None`.
///
/// ```
/// # fnlock::__private::block_on(async {
/// # let locks = fnlock::Locks::memory();
/// let mut listing = locks.list("order:").only_locks();
/// while let Some(page) = listing.next_page().await? {
///     println!("{page:?}, after {} keys", listing.scanned());
/// }
/// # Ok::<(), fnlock::Error>(()) }).unwrap();
/// ```
///
/// # Cancel safety
///
/// It changes nothing, so it can be dropped at any time.
#[derive(Clone, Debug)]
#[must_use = "a listing does nothing until it is awaited or asked for a page"]
pub struct Listing {
    locks: Locks,
    prefix: Key,
    look: Look,
    cursor: Option<Cursor>,
    scanned: u64,
}

impl Locks {
    /// Describes a search for fnlock's locks and records whose keys start with `key_prefix`.
    ///
    /// It scans every primary a page at a time, so it does not block Redis, and it is not a
    /// snapshot. It reads no record's body.
    pub fn list(&self, key_prefix: impl AsRef<str>) -> Listing {
        Listing {
            locks: self.clone(),
            prefix: [&self.0.prefix, key_prefix.as_ref()].concat().into(),
            look: Look::Any,
            cursor: Some(Cursor::default()),
            scanned: 0,
        }
    }

    /// All of [`list`](Self::list), for plain code.
    ///
    /// # Errors
    ///
    /// As for [`Listing::next_page`].
    pub fn list_blocking(
        &self,
        key_prefix: impl AsRef<str>,
    ) -> Result<Vec<(String, Status)>, Error> {
        self.list(key_prefix).blocking()
    }
}

impl Listing {
    /// Finds only what is held: locks, and idempotent runs in progress.
    pub fn only_locks(mut self) -> Self {
        self.look = Look::Locks;
        self
    }

    /// Finds only the records of finished runs.
    pub fn only_records(mut self) -> Self {
        self.look = Look::Records;
        self
    }

    /// How many keys under the prefix it has looked at so far.
    #[must_use]
    pub fn scanned(&self) -> u64 {
        self.scanned
    }

    /// What is among the next thousand keys or so, which may be nothing; `None` at the end. Pages
    /// come in no order, and Redis may give a key twice while it resizes its table.
    ///
    /// # Errors
    ///
    /// `Unavailable`, or `Config` if the user may not `SCAN`. The next call tries that page again.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing: the next call gives that page.
    pub async fn next_page(&mut self) -> Result<Option<Vec<(String, Status)>>, Error> {
        let (locks, Some(cursor)) = (&self.locks, self.cursor) else {
            return Ok(None);
        };
        let scan = locks.engine().ask(self.prefix.clone(), Op::Scan(cursor));
        let Answer::Keys(mut keys, next) = scan.await? else {
            return Err(Error::no_answer());
        };
        keys.retain(|key| !slot::is_helper(key));
        let op = Op::Inspect(self.look);
        let looks = keys
            .iter()
            .map(|key| (key.clone(), Token::nil(), Share::EXCLUSIVE, op.clone()));
        let answers = locks.engine().ask_all(looks.collect()).await?;
        let mut page = Vec::new();
        for (key, answer) in keys.iter().zip(answers) {
            if let Answer::Found(finding) = answer
                && !finding.tokens.is_empty()
                && self.look.admits(&finding.status)
            {
                let status = locks.with_local_waiters(key, finding.status);
                page.push((locks.unprefixed(key).to_owned(), status));
            }
        }
        page.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        self.cursor = next;
        self.scanned += keys.len() as u64;
        Ok(Some(page))
    }

    /// [`next_page`](Self::next_page) for plain code.
    ///
    /// # Errors
    ///
    /// As for `next_page`.
    pub fn next_page_blocking(&mut self) -> Result<Option<Vec<(String, Status)>>, Error> {
        block_on(self.next_page())
    }

    /// All that it finds, in order of key, for plain code.
    ///
    /// # Errors
    ///
    /// As for [`next_page`](Self::next_page).
    pub fn blocking(self) -> Result<Vec<(String, Status)>, Error> {
        block_on(self.into_future())
    }
}

impl IntoFuture for Listing {
    type Output = Result<Vec<(String, Status)>, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(mut self) -> Self::IntoFuture {
        Box::pin(async move {
            let mut listed = BTreeMap::new();
            while let Some(page) = self.next_page().await? {
                listed.extend(page);
            }
            Ok(listed.into_iter().collect())
        })
    }
}
