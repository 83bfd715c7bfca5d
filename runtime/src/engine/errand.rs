//! Work for the engine's thread that belongs to no claim, such as an operator's look at a key.

use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use super::claim::RETRY;
use super::{Engine, Shared};
use crate::Error;
use crate::key::Key;
use crate::store::{Answer, Op, Request, Share, Token};

const FLUSH_POLL: Duration = Duration::from_millis(2);

impl Engine {
    /// Asks the store about each key side by side, trying again until the time limit.
    pub(crate) async fn ask_all(
        &self,
        errands: Vec<(Key, Token, Share, Op)>,
    ) -> Result<Vec<Answer>, Error> {
        let shared = self.shared.clone();
        self.on_thread(async move {
            let requests = errands.into_iter().map(|(key, token, share, op)| {
                shared.ask(Request {
                    id: shared.next_id(),
                    key,
                    token,
                    share,
                    op,
                })
            });
            try_join_all(requests).await
        })
        .await?
    }

    pub(crate) async fn ask(&self, key: Key, op: Op) -> Result<Answer, Error> {
        let mut answers = self
            .ask_all(vec![(key, Token::nil(), Share::EXCLUSIVE, op)])
            .await?;
        answers.pop().ok_or_else(Error::no_answer)
    }

    /// Waits for the releases and records that are pending now. Says whether they all got through.
    pub(crate) async fn flush(&self) -> bool {
        self.recheck();
        let shared = self.shared.clone();
        let before = shared.next_id();
        let flushed = self.on_thread(async move {
            let drained = async {
                while shared.change(|state, _| state.machine.is_closing_before(before)) {
                    sleep(FLUSH_POLL).await;
                }
            };
            timeout(shared.timeout, drained).await.is_ok()
        });
        flushed.await.unwrap_or(true)
    }

    /// The caller may have no timers, or no runtime at all.
    async fn on_thread<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, result) = oneshot::channel();
        self.check()?
            .spawn(async move { _ = sender.send(work.await) });
        result.await.map_err(|_| Error::no_answer())
    }
}

impl Shared {
    /// A refusal that concerns the key is an answer; one that concerns the store is an error.
    async fn ask(&self, request: Request) -> Result<Answer, Error> {
        let mut last_error = None;
        let attempts = async {
            loop {
                let (sender, answer) = oneshot::channel();
                self.change(|state, _| {
                    state.errands.insert(request.id, sender);
                    state.machine.effects.requests.push(request.clone());
                });
                match answer.await.map_err(|_| Error::no_answer())? {
                    Answer::Failed(failure) if failure.transient => {
                        last_error = Some(failure.error)
                    }
                    Answer::Failed(failure)
                        if failure.error.kind() != crate::ErrorKind::KeyInUse =>
                    {
                        return Err(failure.error);
                    }
                    answer => return Ok(answer),
                }
                sleep(RETRY).await;
            }
        };
        let outcome = timeout(self.timeout, attempts).await;
        outcome.unwrap_or_else(|_| Err(last_error.unwrap_or_else(Error::no_answer)))
    }
}
