//! Finding out whether a lock could be granted now.

use futures_util::future::try_join_all;

use crate::clock::Time;
use crate::engine::{block_on, random_token};
use crate::key::Key;
use crate::slot;
use crate::store::{Answer, Op};
use crate::{Error, Health, Locks};

impl Locks {
    /// Takes and releases a lock on every primary, and reports which protections are on. It suits
    /// a readiness probe. The key is `<prefix>fnlock:check:` and a random ending.
    ///
    /// # Errors
    ///
    /// Whatever a lock would give now: `Unavailable` for a server that is down, full or short of a
    /// replica, and `Config` for one that is unsafe or denies a command.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future releases what it has taken.
    pub async fn check(&self) -> Result<Health, Error> {
        let engine = self.engine();
        let prefix = Key::from(self.0.prefix.as_str());
        let describe = async || match engine.ask(prefix.clone(), Op::Describe).await? {
            Answer::Described(health, slots) => Ok((*health, slots)),
            _ => Err(Error::no_answer()),
        };
        engine
            .ask(prefix.clone(), Op::Check { listen: false })
            .await?;
        let (_, slots) = describe().await?;
        let stem = format!("{prefix}fnlock:check:{}:", random_token()?.simple());
        let try_in = async |slot| {
            let key = Key::from(slot::key_in(slot, &stem));
            let lock = self.lock(self.unprefixed(&key)).label("fnlock:check");
            lock.await?.release().await?;
            let asked = Time::now();
            engine.ask(key, Op::Check { listen: true }).await?;
            Ok::<_, Error>(Time::now() - asked)
        };
        let round_trips = try_join_all(slots.into_iter().map(try_in)).await?;
        let (mut health, _) = describe().await?;
        health.round_trip = round_trips.into_iter().max().unwrap_or_default();
        Ok(health)
    }

    /// [`check`](Self::check) for plain code.
    ///
    /// # Errors
    ///
    /// As for `check`.
    pub fn check_blocking(&self) -> Result<Health, Error> {
        block_on(self.check())
    }
}
