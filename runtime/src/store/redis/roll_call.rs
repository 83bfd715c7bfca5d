//! Under Sentinel, whether a write counts although some replica lacks it.
//!
//! Sentinel promotes a replica without telling the primary, and the other replicas go on confirming
//! writes that will be thrown away. The only sign is that one replica stops confirming. So while one
//! is missing, the Sentinels are asked whether it is taking over or has merely gone.

use std::time::Duration;

use tokio::time::sleep;

use super::dial::Address;
use super::discovery::Successors;
use super::router::Router;
use crate::clock::Time;

/// After this long without a write, a replica may have come back and been promoted unseen.
const IDLE: Duration = Duration::from_secs(2);

/// A promotion that was reported is believed for this long, so a slow Sentinel cannot undo it.
const DOUBT: Duration = Duration::from_secs(1);

/// Each question opens connections, so they are at least this far apart.
const SPACING: Duration = Duration::from_millis(10);

pub(super) struct RollCall {
    /// The replicas that have been keeping up.
    expected: u32,
    passed_at: Time,
    asked_at: Time,
    doubted_until: Time,
}

impl RollCall {
    pub(super) fn new(router: &Router) -> Option<Self> {
        router.successors().map(|successors| Self {
            expected: successors.live,
            asked_at: Time::ZERO,
            passed_at: Time::ZERO,
            doubted_until: Time::ZERO,
        })
    }

    /// How many replicas to wait for, given that `seen` have just been seen keeping up.
    pub(super) fn expect(&mut self, seen: u32) -> u32 {
        self.expected = self.expected.max(seen);
        self.expected
    }

    /// Whether a write that `confirmed` replicas of `primary` have is safe from a promotion.
    pub(super) async fn passes(
        &mut self,
        confirmed: u32,
        primary: &Address,
        router: &Router,
    ) -> bool {
        let now = Time::now();
        let Successors { known, live } = router.successors().unwrap_or_default();
        // One that has merely fallen behind can still be promoted, so it counts until it is down.
        let candidates = if now - self.passed_at < IDLE {
            live
        } else {
            known
        };
        let is_complete = confirmed >= candidates.max(self.expected);
        if !is_complete {
            if now < self.doubted_until {
                return false;
            }
            let pause = self.asked_at + SPACING - now;
            if !pause.is_zero() {
                sleep(pause).await;
            }
            self.asked_at = Time::now();
            if !router.is_still_primary(primary).await {
                self.doubted_until = Time::now() + DOUBT;
                return false;
            }
        }
        (self.expected, self.passed_at) = (confirmed, now);
        true
    }
}
