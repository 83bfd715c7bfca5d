//! Under Sentinel, whether a write counts although some replica lacks it.
//!
//! Sentinel promotes a replica without telling the primary, and the other replicas go on confirming
//! writes that will be thrown away. The only sign is that one replica stops confirming. So when one
//! does, the Sentinels are asked whether it is taking over or has merely gone.

use std::time::Duration;

use super::dial::Address;
use super::router::Router;
use crate::clock::Time;

/// After this long without a write, a replica may have come back and been promoted unseen.
const IDLE: Duration = Duration::from_secs(2);

/// A promotion that was reported is believed for this long, so a slow Sentinel cannot undo it.
const DOUBT: Duration = Duration::from_secs(1);

pub(super) struct RollCall {
    /// The replicas that have been keeping up.
    expected: u32,
    passed_at: Time,
    doubted_until: Time,
}

impl RollCall {
    pub(super) fn new(router: &Router) -> Option<Self> {
        router.known_replicas().map(|expected| Self {
            expected,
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
        let is_complete = confirmed >= self.expected
            && (now - self.passed_at < IDLE || Some(confirmed) >= router.known_replicas());
        if !is_complete {
            if now < self.doubted_until {
                return false;
            }
            if !router.is_still_primary(primary).await {
                self.doubted_until = Time::now() + DOUBT;
                return false;
            }
        }
        (self.expected, self.passed_at) = (confirmed, now);
        true
    }
}
